// Single instructions of the special function unit, good to about 2 ulp. Subnormals flush to zero.
#pragma once

#include <base.cuh>

namespace bc::ptx {

BC_INLINE f32 exp2_approx(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// For x in [0.5, 2] the error is absolute: about 2^-22.
BC_INLINE f32 log2_approx(f32 x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// PTX bounds its relative error by 2^-11. On an H200 it is below 2^-16.
BC_INLINE f32 tanh_approx(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

BC_INLINE f32 reciprocal_approx(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace bc::ptx
