// The upper half of a 128-bit product.
#pragma once

#include <base.cuh>

namespace bc::ptx {

BC_INLINE u64 high_product(u64 a, u64 b) {
  asm("mul.hi.u64 %0, %0, %1;" : "+l"(a) : "l"(b));
  return a;
}

}  // namespace bc::ptx
