// Orthogonal polynomials. The degree n is truncated, and a negative one gives 0.
#pragma once

#include <functions/elementary.cuh>

namespace bc {

// p(n), where p(0) = 1, p(1) = first and (1 + e k) p(k + 1) = (a + b k) p(k) - (c + d k) p(k - 1).
template <class T>
BC_INLINE T recurrence(T n, T first, T a, T b, T c, T d, T e) {
  constexpr T kHighestDegree = 1 << 20;
  if (!(n >= 1)) return n > -1;
  if (n > kHighestDegree) return highest<T>() * 0;
  T before = 1, p = first;
  // The coefficients that are constant zeros then cost nothing.
  for (T k = 1; k + 1 <= n; ++k) {
    const T next = (b == 0 ? a : a + b * k) * p - (d == 0 ? c : c + d * k) * before;
    before = p, p = e == 0 ? next : next / (1 + e * k);
  }
  return p;
}

// T(n) + c U(n - 1): each of the four kinds has p(1) = x + c. High degrees take the closed form, at
// |x|, whose angle is accurate at both ends of the interval.
template <class T>
BC_INLINE T chebyshev(T x, T n, T c) {
  if (!(n > 12 && fabs(x) <= 1)) return recurrence(n, x + c, 2 * x, T(0), T(1), T(0), T(0));
  n = trunc(n);
  const T angle = n * acos(fabs(x)), sine = sqrt((1 - x) * (1 + x));
  const T p = cos(angle) + (c == 0 ? 0 : (x < 0 ? -c : c) * (sine == 0 ? n : sin(angle) / sine));
  return x < 0 && rint(n / 2) != n / 2 ? -p : p;
}

}  // namespace bc
