// The elementary functions of a complex number. Branch cuts and special values are C's, and the
// sign of a zero picks the side. The inverse functions follow Kahan, "Branch Cuts for Complex
// Elementary Functions".
#pragma once

#include <functions/elementary.cuh>

namespace bc {

namespace analytic {

constexpr f64 kLn2 = 0.6931471805599453, kLn10 = 2.302585092994046, kHalfPi = 1.5707963267948966;

// Beyond this magnitude, 1 is lost beside z.
template <class T>
BC_INLINE bool is_huge(Complex<T> z) {
  return fmax(fabs(z.re), fabs(z.im)) > T(0x1p56);
}

// Beyond this magnitude, exp(-|x|) is lost beside exp(|x|).
constexpr int kOneSided = 20;

template <class T>
BC_INLINE Complex<T> times_i(Complex<T> z) {
  return {-z.im, z.re};
}

template <class T>
BC_INLINE Complex<T> over_i(Complex<T> z) {
  return {z.im, -z.re};
}

// exp(x) * factor, which may be finite where exp(x) is not.
template <class T>
BC_INLINE T exp_times(T x, T factor) {
  if (factor == 0) return factor;
  return x < kOneSided ? exp(x) * factor : exp(x / 2) * factor * exp(x / 2);
}

template <class T>
BC_INLINE T log_abs(Complex<T> z) {
  T large = maximum(fabs(z.re), fabs(z.im)), small = minimum(fabs(z.re), fabs(z.im));
  if (large > T(0.5) && large < 2) return log1p(fma(small, small, (large - 1) * (large + 1))) / 2;
  if (is_huge(z)) return log(hypot(z.re / 2, z.im / 2)) + T(kLn2);
  // A subnormal hypot has few digits.
  if (large < T(0x1p-100)) return log(hypot(z.re * T(0x1p64), z.im * T(0x1p64))) - T(64 * kLn2);
  return log(hypot(z.re, z.im));
}

// {cosh(x) * even, sinh(x) * odd}
template <class T>
BC_INLINE Complex<T> hyperbolic(T x, T even, T odd) {
  if (fabs(x) < kOneSided) return {cosh(x) * even, x == 0 && isnan(odd) ? x : sinh(x) * odd};
  return {exp_times(fabs(x), even / 2), exp_times(fabs(x), copysign(T(0.5), x) * odd)};
}

}  // namespace analytic

template <class T>
BC_INLINE Complex<T> exp(Complex<T> z) {
  if (isinf(z.re) && !isfinite(z.im))
    return z.re < 0 ? Complex<T>(0) : Complex<T>(z.re, z.im - z.im);
  return {analytic::exp_times(z.re, cos(z.im)), analytic::exp_times(z.re, sin(z.im))};
}

template <class T>
BC_INLINE Complex<T> exp2(Complex<T> z) {
  return exp(Complex<T>(z.re * T(analytic::kLn2), z.im * T(analytic::kLn2)));
}

template <class T>
BC_INLINE Complex<T> expm1(Complex<T> z) {
  if (!(fabs(z.re) < 1)) return exp(z) - Complex<T>(1);
  T half = sin(z.im / 2);  // the sum below is +0 at -0, as the array API asks
  return {expm1(z.re) * cos(z.im) + (0 - 2 * half * half), exp(z.re) * sin(z.im)};
}

template <class T>
BC_INLINE Complex<T> log(Complex<T> z) {
  return {analytic::log_abs(z), atan2(z.im, z.re)};
}

template <class T>
BC_INLINE Complex<T> log2(Complex<T> z) {
  z = log(z);
  return {z.re * T(1 / analytic::kLn2), z.im * T(1 / analytic::kLn2)};
}

template <class T>
BC_INLINE Complex<T> log10(Complex<T> z) {
  z = log(z);
  return {z.re * T(1 / analytic::kLn10), z.im * T(1 / analytic::kLn10)};
}

template <class T>
BC_INLINE Complex<T> log1p(Complex<T> z) {
  if (!(fabs(z.re) + fabs(z.im) < T(0.5))) return log(Complex<T>(1 + z.re, z.im));
  return {log1p(fma(z.im, z.im, z.re * (2 + z.re))) / 2, atan2(z.im, 1 + z.re)};
}

template <class T>
BC_INLINE Complex<T> logaddexp(Complex<T> a, Complex<T> b) {
  Complex<T> high = a.re < b.re ? b : a, low = a.re < b.re ? a : b;
  return high + log1p(exp(high == low ? Complex<T>(0) : low - high));
}

// In f64, because exp turns the absolute error of y * log(x) into a relative one.
template <class T>
BC_INLINE Complex<T> pow(Complex<T> x, auto y) {
  c128 exponent = convert<c128>(y);
  if (!exponent) return Complex<T>(1);
  if (!x && exponent.re > 0) return Complex<T>(0);
  return convert<Complex<T>>(exp(exponent * log(convert<c128>(x))));
}

template <class T>
BC_INLINE Complex<T> cosh(Complex<T> z) {
  if (isinf(z.re) && !isfinite(z.im)) return {fabs(z.re), z.im - z.im};
  return analytic::hyperbolic(z.re, cos(z.im), sin(z.im));
}

template <class T>
BC_INLINE Complex<T> sinh(Complex<T> z) {
  if (isinf(z.re) && !isfinite(z.im)) return {z.re, z.im - z.im};
  Complex<T> swapped = analytic::hyperbolic(z.re, sin(z.im), cos(z.im));
  return {swapped.im, swapped.re};
}

template <class T>
BC_INLINE Complex<T> tanh(Complex<T> z) {
  if (fabs(z.re) > analytic::kOneSided && (isfinite(z.im) || isinf(z.re))) {
    T decay = exp(-2 * fabs(z.re));
    return {copysign(T(1), z.re), isinf(z.re) ? 0 : 4 * sin(z.im) * cos(z.im) * decay};
  }
  T t = tan(z.im), s = sinh(z.re), secant2 = 1 + t * t, divisor = 1 + secant2 * s * s;
  return {s == 0 ? s : secant2 * sqrt(1 + s * s) * s / divisor, t == 0 ? t : t / divisor};
}

template <class T>
BC_INLINE Complex<T> asin(Complex<T> z) {
  if (z.re == 0 && isnan(z.im)) return z;
  if (analytic::is_huge(z))
    return {atan2(z.re, fabs(z.im)), copysign(analytic::log_abs(z) + T(analytic::kLn2), z.im)};
  Complex<T> a = sqrt(Complex<T>(1 - z.re, -z.im)), b = sqrt(Complex<T>(1 + z.re, z.im));
  return {atan2(z.re, a.re * b.re - a.im * b.im), asinh(a.re * b.im - a.im * b.re)};
}

template <class T>
BC_INLINE Complex<T> acos(Complex<T> z) {
  if (z.re == 0 && isnan(z.im)) return {T(analytic::kHalfPi), z.im};
  if (analytic::is_huge(z)) return {atan2(fabs(z.im), z.re), -asin(z).im};
  Complex<T> a = sqrt(Complex<T>(1 - z.re, -z.im)), b = sqrt(Complex<T>(1 + z.re, z.im));
  return {2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}

template <class T>
BC_INLINE Complex<T> acosh(Complex<T> z) {
  Complex<T> angle = acos(z);
  return {fabs(angle.im), copysign(angle.re, z.im)};
}

template <class T>
BC_INLINE Complex<T> atanh(Complex<T> z) {
  if (isnan(z.im)) return {z.re == 0 || isinf(z.re) ? copysign(T(0), z.re) : z.im, z.im};
  if (isnan(z.re) && isfinite(z.im)) return {z.re, z.re};
  if (analytic::is_huge(z))
    return {isinf(z) ? 0 : z.re / abs(z) / abs(z), copysign(T(analytic::kHalfPi), z.im)};
  T x = fabs(z.re), y = z.im;
  T growth = x == 1 ? 2 * (log(hypot(T(2), y)) - log(fabs(y)))  // y * y may underflow
                    : log1p(4 * x / ((1 - x) * (1 - x) + y * y));
  return {copysign(growth / 4, z.re), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

template <class T>
BC_INLINE Complex<T> cos(Complex<T> z) {
  return cosh(analytic::times_i(z));
}

// f(z) = g(i z) / i
#define BC_ROTATED(f, g)                              \
  template <class T>                                  \
  BC_INLINE Complex<T> f(Complex<T> z) {              \
    return analytic::over_i(g(analytic::times_i(z))); \
  }
BC_ROTATED(sin, sinh)
BC_ROTATED(tan, tanh)
BC_ROTATED(asinh, asin)
BC_ROTATED(atan, atanh)

}  // namespace bc
