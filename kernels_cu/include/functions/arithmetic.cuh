// Signs, rounding, division and powers, for every kind of number. None traps: an integer divided
// by zero gives 0, and overflow wraps.
#pragma once

#include <math.cuh>

namespace bc {

template <class T>
concept Integer = !kFloat<T> && !kComplex<T>;

BC_LIBM_1(floor)
BC_LIBM_1(ceil)
BC_LIBM_1(trunc)
BC_LIBM_1(rint)
BC_LIBM_2(fmin)  // NaN loses
BC_LIBM_2(fmod)

BC_INLINE f32 fma(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
BC_INLINE f64 fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }

template <class T>
BC_INLINE auto imag(T x) {
  if constexpr (kComplex<T>)
    return x.im;
  else
    return T(0);
}

BC_INLINE auto complex(auto re, auto im) { return Complex<decltype(re + im)>(re, im); }

// Signed overflow is undefined in C++, and the optimiser makes use of that.
template <Integer T>
BC_INLINE T negated(T x) {
  return T(0 - Word<sizeof(T)>(x));
}

template <class T>
BC_INLINE auto abs(T x) {
  if constexpr (kComplex<T>)
    return hypot(x.re, x.im);
  else if constexpr (kFloat<T>)
    return fabs(x);
  else
    return x < T(0) ? negated(x) : x;
}

// 0 for a real NaN, and x / |x| for a complex number.
template <class T>
BC_INLINE T sign(T x) {
  if constexpr (kComplex<T>)
    return x ? T(x.re / abs(x), x.im / abs(x)) : T(0);
  else
    return T((T(0) < x) - (x < T(0)));
}

template <class T>
BC_INLINE bool signbit(T x) {
  if constexpr (kFloat<T>)
    return bit_cast<Word<sizeof(T)>>(x) >> (8 * sizeof(T) - 1);
  else
    return x < T(0);
}

template <class T>
BC_INLINE bool isinf(T x) {
  if constexpr (kComplex<T>)
    return isinf(x.re) || isinf(x.im);
  else
    return kFloat<T> && abs(x) == highest<T>();
}

template <class T>
BC_INLINE bool isfinite(T x) {
  if constexpr (kComplex<T>)
    return isfinite(x.re) && isfinite(x.im);
  else
    return !kFloat<T> || abs(x) < highest<T>();
}

template <class T>
BC_INLINE bool opposite_signs(T a, T b) {
  return (a < 0) != (b < 0);
}

template <class A, class B>
BC_INLINE auto trunc_divide(A a, B b) {
  using T = decltype(a / b);
  if constexpr (kFloat<T>)
    return trunc(a / b);
  else
    return b == 0 ? T(0) : T(-1) < 0 && T(b) == T(-1) ? negated(T(a)) : a / b;
}

template <Integer A, Integer B>
BC_INLINE auto fmod(A a, B b) {
  using T = decltype(a % b);
  return b == 0 || (T(-1) < 0 && T(b) == T(-1)) ? T(0) : a % b;
}

// Python's a % b: it has the sign of b.
template <class A, class B>
BC_INLINE auto remainder(A a, B b) {
  using T = decltype(a / b);
  T rest = fmod(T(a), T(b));
  return rest != 0 && opposite_signs(rest, T(b)) ? rest + b : rest;
}

// Python's a // b. floor(a / b) would be one too high where the quotient rounds up to an integer.
template <class A, class B>
BC_INLINE auto floor_divide(A a, B b) {
  using T = decltype(a / b);
  T rest = fmod(T(a), T(b));
  bool below = rest != 0 && opposite_signs(rest, T(b));
  if constexpr (kFloat<T>) {
    if (b == 0) return a / b;
    T exact = (a - rest) / b - below, whole = floor(exact);
    return exact == 0 ? copysign(T(0), a / b) : whole + (exact - whole > T(0.5));
  } else {
    return T(trunc_divide(a, b) - below);
  }
}

// By squaring.
template <class T>
BC_INLINE T natural_power(T base, u64 exponent) {
  T result = exponent & 1 ? base : T(1);
  while (exponent >>= 1) {
    base = base * base;
    if (exponent & 1) result = result * base;
  }
  return result;
}

BC_INLINE f32 pow(f32 x, f32 y) { return ::powf(x, y); }
BC_INLINE f64 pow(f64 x, f64 y) { return ::pow(x, y); }

// A negative power is truncated: it is 0 unless the base is 1 or -1.
template <Integer A, Integer B>
BC_INLINE auto pow(A base, B exponent) {
  using T = decltype(base * exponent);
  if (exponent < B(0) && abs(base) != A(1)) return T(0);
  return T(natural_power(Word<sizeof(T)>(base), exponent < B(0) ? exponent & 1 : exponent));
}

}  // namespace bc
