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

// x = mantissa_of(x) * 2^exponent_of(x)
BC_INLINE f32 frexp(f32 x, int* exponent) { return ::frexpf(x, exponent); }
BC_INLINE f64 frexp(f64 x, int* exponent) { return ::frexp(x, exponent); }

BC_INLINE auto mantissa_of(auto x) {
  int exponent;
  return frexp(x, &exponent);
}

BC_INLINE int exponent_of(auto x) {
  int exponent;
  frexp(x, &exponent);
  return exponent;
}

// The mantissa is rounded to nearest even. A narrower exponent has no subnormals.
template <class T>
BC_INLINE T reduce_precision(T x, i64 exponent_bits, i64 mantissa_bits) {
  using Bits = Word<sizeof(T)>;
  constexpr int kMantissa = kSame<T, f64> ? 52 : kSame<T, f32> ? 23 : kSame<T, f16> ? 10 : 7;
  constexpr int kExponent = 8 * sizeof(T) - 1 - kMantissa, kBias = (1 << (kExponent - 1)) - 1;
  constexpr Bits kInfinity = Bits(2 * kBias + 1) << kMantissa;
  const Bits sign = bit_cast<Bits>(x) & Bits(1) << (kExponent + kMantissa);
  Bits size = bit_cast<Bits>(x) ^ sign;
  if (size > kInfinity) return x;
  if (mantissa_bits < kMantissa) {
    const int dropped = kMantissa - mantissa_bits;
    size += (Bits(1) << (dropped - 1)) - 1 + (size >> dropped & 1);
    size = size >> dropped << dropped;
  }
  if (exponent_bits < kExponent) {
    const int bias = (1 << (exponent_bits - 1)) - 1, exponent = int(size >> kMantissa) - kBias;
    size = exponent > bias ? kInfinity : exponent <= -bias ? 0 : size;
  }
  return bit_cast<T>(Bits(sign | size));
}

}  // namespace bc
