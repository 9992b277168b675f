// Functions whose point is the floating-point format.
#pragma once

#include <functions/elementary.cuh>

namespace bc {

BC_LIBM_2(nextafter)

template <class T>
  requires kHalf<T>
BC_INLINE T nextafter(T from, T towards) {
  f32 x = from.wide(), y = towards.wide();
  if (isnan(x)) return from;
  if (isnan(y) || x == y) return towards;
  if (x == 0) return {u16((towards.bits & 0x8000) | 1)};
  return {u16(from.bits + ((x < y) == (x > 0) ? 1 : -1))};
}

// a + b, or if that is inexact the neighbour whose last bit is set. Rounding it to a narrower
// format then gives what rounding the exact sum would.
template <class T>
BC_INLINE T add_to_odd(T a, T b) {
  T sum = a + b, of_b = sum - a, error = (a - (sum - of_b)) + (b - of_b);
  auto bits = bit_cast<Word<sizeof(T)>>(sum);
  if (fabs(error) > 0) bits = (bits - opposite_signs(error, sum)) | 1;
  return bit_cast<T>(bits);
}

// x * 2^exponent, even where 2^exponent alone is out of range.
template <class T>
BC_INLINE T ldexp(T x, T exponent) {
  constexpr T kBeyondAny = 4096;
  T whole = trunc(exponent);
  x *= exp2(isinf(exponent) ? exponent : exponent - whole);
  int steps = fmin(fmax(whole, -kBeyondAny), kBeyondAny);
  if constexpr (kSame<T, f32>)
    return ::ldexpf(x, steps);
  else
    return ::ldexp(x, steps);
}

}  // namespace bc
