// The error and gamma functions, and their kin.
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

namespace polygamma {

constexpr f64 kPi = 3.141592653589793;

// From here on, seven terms of the series in Bernoulli numbers are exact to the last place.
template <class T>
constexpr T kAsymptotic = kSame<T, f32> ? 4 : 12;

}  // namespace polygamma

// Reflected to x > 0, then moved up two steps at a time until the series holds.
template <class T>
BC_INLINE T digamma(T x) {
  constexpr T kPi = polygamma::kPi;
  if (x == 0) return -1 / x;
  T sum = 0;
  if (x < 0) {
    if (x == rint(x)) return highest<T>() * 0;
    sum = -kPi / tan(kPi * (x - rint(x))), x = 1 - x;
  }
  for (; x < polygamma::kAsymptotic<T>; x += 2) sum -= (2 * x + 1) / (x * (x + 1));
  T r = 1 / x;
  T series =
      polynomial(r * r, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12);
  return sum + (log(x) - r * (T(0.5) + r * series));
}

template <class T>
BC_INLINE T trigamma(T x) {
  constexpr T kPi = polygamma::kPi;
  T y = x < 0 ? 1 - x : x, sum = 0;
  for (; y < polygamma::kAsymptotic<T>; ++y) sum += 1 / (y * y);
  T r = 1 / y;
  T series = polynomial(r * r, 1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6);
  sum += r * (1 + r * (T(0.5) + r * series));
  if (!(x < 0)) return sum;
  T cosecant = kPi / sin(kPi * (x - rint(x)));
  return cosecant * cosecant - sum;
}

template <class T>
BC_INLINE T tetragamma(T x) {
  constexpr T kPi = polygamma::kPi;
  T y = x < 0 ? 1 - x : x, sum = 0;
  for (; y < polygamma::kAsymptotic<T>; ++y) sum -= 2 / (y * y * y);
  T r = 1 / y;
  T series = polynomial(r * r, 1. / 2, -1. / 6, 1. / 6, -3. / 10, 5. / 6, -691. / 210, 35. / 2);
  sum -= r * r * (1 + r * (1 + r * series));
  if (!(x < 0)) return sum;
  T angle = kPi * (x - rint(x)), cosecant = kPi / sin(angle);
  return sum - 2 * cos(angle) * cosecant * cosecant * cosecant;
}

}  // namespace bc
