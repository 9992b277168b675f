// Single instructions of the special function unit. In [-pi, pi] the absolute error is below 2^-20.
#pragma once

#include <base.cuh>

namespace bc::ptx {

BC_INLINE f32 sin_approx(f32 x) {
  asm("sin.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

BC_INLINE f32 cos_approx(f32 x) {
  asm("cos.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace bc::ptx
