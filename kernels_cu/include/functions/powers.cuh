// Powers whose exponent is the same for every element.
#pragma once

#include <functions/arithmetic.cuh>

namespace bc {

// A constant `n` leaves only the multiplications.
template <class T>
BC_INLINE T integer_pow(T x, i64 n) {
  T power = natural_power(x, n < 0 ? -n : n);
  return n < 0 ? T(T(1) / power) : power;
}

// pow takes some 70 instructions, and a branch that no warp diverges on takes two.
template <class T>
BC_INLINE T uniform_pow(T x, T y) {
  if (y == 2) return x * x;
  if (y == 1) return x;
  if (y == 3) return x * x * x;
  if (y == T(0.5)) return sqrt(x);
  if (y == T(-0.5)) return rsqrt(x);
  if (y == -1) return 1 / x;
  if (y == -2) return 1 / (x * x);
  return pow(x, y);
}

}  // namespace bc
