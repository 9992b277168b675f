// The derivatives of lgamma, and Hurwitz's zeta function.
#pragma once

#include <functions/special.cuh>

namespace bc {
namespace gammas {

constexpr f64 kPi = 3.141592653589793;

template <class T>
constexpr T kRoundoff = kSame<T, f32> ? 0x1p-24 : 0x1p-53;

// From here on, seven terms of the series in Bernoulli numbers are exact to the last place.
template <class T>
constexpr T kAsymptotic = kSame<T, f32> ? 4 : 12;

// B(2j) / (2j)!, from j = 1.
__device__ const f64 kBernoulli[] = {
    0.08333333333333333,   -0.001388888888888889,  3.306878306878307e-05,  -8.267195767195768e-07,
    2.08767569878681e-08,  -5.284190138687493e-10, 1.3382536530684679e-11, -3.3896802963225827e-13,
    8.586062056277845e-15, -2.174868698558062e-16, 5.5090028283602295e-18, -1.3954464685812522e-19};

// The sum of integral(y) / y over y = q, q + 1, ..., where integral(y) = c y^(1 - s), s > 1 and
// q > 0. Terms are added until the Euler-Maclaurin formula holds for the rest, or that is lost.
template <class T>
BC_INLINE T power_sum(T s, T q, auto integral) {
  constexpr int kTerms = kSame<T, f32> ? 5 : 12;
  T sum = 0;
  for (const T far = (kSame<T, f32> ? 3 : 7) + T(0.7) * s; q < far; ++q) {
    const T term = integral(q) / q;
    sum += term;
    if (!(term > kRoundoff<T> * sum)) return sum;
  }
  const T r = 1 / q;
  T series = 0;
  BC_UNROLL for (int j = kTerms - 1; j >= 0; --j) {
    series = (T(kBernoulli[j]) + series * ((s + (2 * j + 1)) * r)) * ((s + 2 * j) * r);
  }
  return sum + integral(q) * (1 / (s - 1) + r * (T(0.5) + series));
}

// The same for any q. Where q < 0, s is an integer, and the terms before 0 are those from
// ceil(q) - q on, less those from 1 - q on, with the sign of (-1)^s.
template <class T>
BC_INLINE T hurwitz(T s, T q, auto integral) {
  if (q <= 0 && q == floor(q)) return highest<T>();
  const T above = q < 0 ? q - floor(q) : q, below = ceil(q) - q;
  const T sign = rint(s / 2) == s / 2 ? 1 : -1;
  const int first = q < 0 && sign < 0 && above == below ? 2 : 0;  // the two parts cancel
  T sum = 0;
  _Pragma("unroll 1") for (int part = first; part < (q < 0 ? 3 : 1); ++part) {
    if (isinf(sum)) return part == 1 && below < above ? sign * sum : sum;  // the nearer pole wins
    const T start = part == 0 ? above : part == 1 ? below : 1 - q;
    sum += (part == 0 ? 1 : part == 1 ? sign : -sign) * power_sum(s, start, integral);
  }
  return sum;
}

}  // namespace gammas

// Reflected to x > 0, then moved up two steps at a time until the series holds.
template <class T>
BC_INLINE T digamma(T x) {
  constexpr T kPi = gammas::kPi;
  if (x == 0) return -1 / x;
  T sum = 0;
  if (x < 0) {
    if (x == rint(x)) return highest<T>() * 0;
    sum = -kPi / tan(kPi * (x - rint(x))), x = 1 - x;
  }
  for (; x < gammas::kAsymptotic<T>; x += 2) sum -= (2 * x + 1) / (x * (x + 1));
  T r = 1 / x;
  T series =
      polynomial(r * r, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12);
  return sum + (log(x) - r * (T(0.5) + r * series));
}

template <class T>
BC_INLINE T trigamma(T x) {
  constexpr T kPi = gammas::kPi;
  T y = x < 0 ? 1 - x : x, sum = 0;
  for (; y < gammas::kAsymptotic<T>; ++y) sum += 1 / (y * y);
  T r = 1 / y;
  T series = polynomial(r * r, 1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6);
  sum += r * (1 + r * (T(0.5) + r * series));
  if (!(x < 0)) return sum;
  T cosecant = kPi / sin(kPi * (x - rint(x)));
  return cosecant * cosecant - sum;
}

// (-1)^(n + 1) n! zeta(n + 1, x). The factorial is spread over the power, so neither overflows.
template <class T>
BC_INLINE T polygamma(T n, T x) {
  if (n < 2) return n == 0 ? digamma(x) : trigamma(x);
  const T size = gammas::hurwitz(n + 1, x, [n](T y) {
    T r = 1 / y, product = r;
    for (int k = 2; k <= int(n); ++k) product *= k * r;
    return product;
  });
  return int(n) % 2 ? size : -size;
}

// The sum over j < p of the derivative number n of lgamma, at x - j / 2.
template <class T>
BC_INLINE T multigamma(T n, T p, T x) {
  T sum = 0;
  _Pragma("unroll 1") for (int j = int(p) - 1; j >= 0; --j) {
    sum += n == 0 ? lgamma(x - T(0.5) * j) : polygamma(n - 1, x - T(0.5) * j);
  }
  return sum;
}

template <class T>
__noinline__ T zeta(T s, T q) {
  if (s == 1) return highest<T>();
  if (s < 1 || (q < 0 && q != floor(q) && s != floor(s))) return highest<T>() * 0;
  return gammas::hurwitz(s, q, [s](T y) { return pow(y, 1 - s); });
}

}  // namespace bc
