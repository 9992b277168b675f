// The functions that formulas may call. Each has a NumPy twin in
// baracuda_core/ir/functions/. All are accurate to a few ulp; an approximation says so in
// its name.
#pragma once

#include <dtypes.cuh>
#include <ptx/approx.cuh>
#include <ptx/extreme.cuh>

namespace bc {

#define BC_LIBM_1(name)                              \
  BC_INLINE f32 name(f32 x) { return ::name##f(x); } \
  BC_INLINE f64 name(f64 x) { return ::name(x); }

#define BC_LIBM_2(name)                                        \
  BC_INLINE f32 name(f32 x, f32 y) { return ::name##f(x, y); } \
  BC_INLINE f64 name(f64 x, f64 y) { return ::name(x, y); }

BC_LIBM_2(copysign)
BC_LIBM_2(fmax)  // NaN loses
BC_LIBM_2(hypot)
BC_LIBM_1(fabs)
BC_LIBM_1(exp)
BC_LIBM_1(log)
BC_LIBM_1(sqrt)
BC_LIBM_1(rsqrt)

// The larger part comes from a sum and the smaller from a quotient, so nothing cancels.
template <class T>
BC_INLINE Complex<T> sqrt(Complex<T> z) {
  if (fabs(z.im) == highest<T>()) return {highest<T>(), z.im};
  // Scaling keeps the sum from overflowing, and a subnormal from losing its digits.
  T scale = fmax(fabs(z.re), fabs(z.im)) > 1 ? 0.5 : 0x1p32, re = z.re * scale * scale;
  T larger = sqrt((hypot(re, z.im * scale * scale) + fabs(re)) / 2) / scale;
  T smaller = larger ? z.im / (2 * larger) : z.im;
  return z.re >= 0 ? Complex<T>(larger, smaller)
                   : Complex<T>(fabs(smaller), copysign(larger, z.im));
}

template <class T>
BC_INLINE Complex<T> rsqrt(Complex<T> z) {
  return Complex<T>(1) / sqrt(z);
}

constexpr f32 kLog2E = 1.4426950408889634f;

// The relative error grows as |x| * 2^-24: fit for softmax, where large |x| gives results near 0.
BC_INLINE f32 exp_approx(f32 x) { return ptx::exp2_approx(x * kLog2E); }
BC_INLINE f64 exp_approx(f64 x) { return exp(x); }

template <class T>
BC_INLINE bool isnan(T x) {
  return x != x;
}

template <class T>
BC_INLINE auto real(T x) {
  if constexpr (kComplex<T>)
    return x.re;
  else
    return x;
}

template <class T>
BC_INLINE T conj(T x) {
  if constexpr (kComplex<T>) x.im = -x.im;
  return x;
}

// NaN wins in both.
BC_INLINE f32 maximum(f32 a, f32 b) { return ptx::max_nan(a, b); }
BC_INLINE f32 minimum(f32 a, f32 b) { return ptx::min_nan(a, b); }

template <class A, class B>
BC_INLINE auto maximum(A a, B b) {
  return a > b || isnan(a) ? a : b;
}

template <class A, class B>
BC_INLINE auto minimum(A a, B b) {
  return a < b || isnan(a) ? a : b;
}

// a / b, given r = 1 / b: Markstein's correction of a * r, at half the cost of a division. A
// residue that is NaN stands for a quotient that is 0, infinite or NaN already.
BC_INLINE f32 divide_with(f32 a, f32 b, f32 r) {
  const f32 quotient = a * r, residue = ::fmaf(-quotient, b, a);
  return fabs(residue) > 0 ? ::fmaf(residue, r, quotient) : quotient;
}

template <class T>
BC_INLINE T sigmoid(T x) {
  return T(1) / (T(1) + exp(-x));
}

// The top 24 bits as a number in [0, 1).
BC_INLINE f32 unit_interval(u32 bits) { return (bits >> 8) * 0x1p-24f; }

}  // namespace bc
