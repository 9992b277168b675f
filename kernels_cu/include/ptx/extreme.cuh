// Extremes in which NaN wins, in one instruction where comparing and selecting takes three.
#pragma once

#include <base.cuh>

namespace bc::ptx {

BC_INLINE f32 max_nan(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

BC_INLINE f32 min_nan(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

}  // namespace bc::ptx
