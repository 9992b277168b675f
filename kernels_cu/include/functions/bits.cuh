// Shifts, bit counts and common divisors of integers. A shift by a negative count, or by the width
// or more, moves every bit out.
#pragma once

#include <base.cuh>

namespace bc {

template <class T>
BC_INLINE T shift_left(T x, auto count) {
  return u64(count) < 8 * sizeof(T) ? T(Word<sizeof(T)>(x) << count) : T(0);
}

template <class T>
BC_INLINE T shift_right(T x, auto count) {
  return u64(count) < 8 * sizeof(T) ? T(x >> count) : T(x < T(0) ? -1 : 0);
}

template <class T>
BC_INLINE T shift_right_logical(T x, auto count) {
  return shift_right(Word<sizeof(T)>(x), count);
}

template <class T>
BC_INLINE T population_count(T x) {
  return sizeof(T) == 8 ? __popcll(x) : __popc(Word<sizeof(T)>(x));
}

template <class T>
BC_INLINE T clz(T x) {
  return sizeof(T) == 8 ? __clzll(x) : __clz(Word<sizeof(T)>(x)) - (32 - 8 * int(sizeof(T)));
}

// Euclid's algorithm, on magnitudes that hold the lowest integer too.
template <class T>
BC_INLINE T gcd(T x, T y) {
  using Magnitude = Word<sizeof(T)>;
  Magnitude a = x < 0 ? 0 - Magnitude(x) : x, b = y < 0 ? 0 - Magnitude(y) : y;
  while (b) {
    const Magnitude rest = a % b;
    a = b, b = rest;
  }
  return a;
}

}  // namespace bc
