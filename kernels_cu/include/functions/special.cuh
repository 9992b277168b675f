// The special functions that CUDA has, and approximations for 16-bit results.
#pragma once

#include <functions/elementary.cuh>

namespace bc {

BC_LIBM_1(erf)
BC_LIBM_1(erfc)
BC_LIBM_1(erfcx)
BC_LIBM_1(erfinv)
BC_LIBM_1(normcdfinv)
BC_LIBM_1(sinpi)
BC_LIBM_1(lgamma)

// c0 + c1 * x + c2 * x^2 + ...
template <class T>
BC_INLINE T polynomial(T x, f64 c0, auto... higher) {
  if constexpr (sizeof...(higher) == 0)
    return T(c0);
  else
    return fma(polynomial(x, higher...), x, T(c0));
}

template <class T>
BC_INLINE T normal_cdf(T x) {
  return erfc(x * T(-0.7071067811865476)) / 2;
}

// The logarithm of the tail is nearly a parabola, so one polynomial serves every x. It is a
// weighted minimax fit: the relative error is under 2e-5 for |x| < 4, and under 2e-4 for |x| < 6.
BC_INLINE f32 normal_cdf_approx(f32 x) {
  f32 t = fmin(fabs(x), 14.f);  // where the tail has underflowed
  f32 tail =
      ptx::exp2_approx(polynomial(t, -1, -1.15121562, -0.458525249, -0.053939548, 0.00853254475,
                                  -0.000952980176, 6.86384923e-05, -2.79751809e-06, 4.8244348e-08));
  return x < 0 ? tail : 1 - tail;
}
BC_INLINE f64 normal_cdf_approx(f64 x) { return normal_cdf(x); }

// Four instructions, with the relative error of exp_approx.
BC_INLINE f32 sigmoid_approx(f32 x) { return ptx::reciprocal_approx(1 + exp_approx(-x)); }
BC_INLINE f64 sigmoid_approx(f64 x) { return sigmoid(x); }

// One instruction, for results that are rounded to 16 bits.
BC_INLINE f32 tanh_approx(f32 x) { return ptx::tanh_approx(x); }
BC_INLINE f32 reciprocal_approx(f32 x) { return ptx::reciprocal_approx(x); }

}  // namespace bc
