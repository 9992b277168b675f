// What a reduction keeps. Each has a NumPy twin in baracuda_core/families/reduce/reducers.py.
//   identity()              the state of nothing
//   add(values, first)      takes in a pack whose first element has position `first`; a thread
//                           meets positions in rising order
//   merge(a, b)             commutative
//   result()                a tuple of named fields
#pragma once

#include <math.cuh>
#include <pack.cuh>

namespace bc {

template <class T, class Index>
struct Sum {
  T total;
  static BC_INLINE Sum identity() { return {T(0)}; }
  template <int N>
  BC_INLINE void add(Pack<T, N> values, Index) {
    // Pairwise within the pack: less rounding, and a shorter chain of dependent adds.
    BC_UNROLL for (int half = N / 2; half; half /= 2) {
      BC_UNROLL for (int i = 0; i < half; ++i) values[i] = values[i] + values[i + half];
    }
    total = total + values[0];
  }
  static BC_INLINE Sum merge(Sum a, Sum b) { return {T(a.total + b.total)}; }
  BC_INLINE auto result() const { return tuple(total); }
};

// The greatest or least value and its first position. NaN beats every number.
template <bool Greatest, class T, class Index>
struct Extremum {
  T value;
  Index index;
  static BC_INLINE bool beats(T a, T b) { return !(Greatest ? a <= b : a >= b) && !isnan(b); }
  // If nothing beats the identity, every element equals it, and position 0 is right.
  static BC_INLINE Extremum identity() { return {Greatest ? lowest<T>() : highest<T>(), 0}; }
  template <int N>
  BC_INLINE void add(Pack<T, N> values, Index first) {
    BC_UNROLL for (int i = 0; i < N; ++i) {
      if (beats(values[i], value)) *this = {values[i], first + i};
    }
  }
  static BC_INLINE Extremum merge(Extremum a, Extremum b) {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.index < b.index) ? a : b;
  }
  BC_INLINE auto result() const { return tuple(value, index); }
};
template <class T, class Index>
using Max = Extremum<true, T, Index>;
template <class T, class Index>
using Min = Extremum<false, T, Index>;

// total = sum(exp(x - peak)), in one pass. NaN, or +inf among the values, makes the total NaN.
template <class T, class Index = i32>
struct SumExp {
  T peak, total;
  static BC_INLINE SumExp identity() { return {lowest<T>(), 0}; }
  // With -inf as the shift, -inf - -inf would be NaN where the term should be 0.
  static BC_INLINE T shift(T peak) { return peak == lowest<T>() ? 0 : peak; }
  template <int N>
  BC_INLINE void add(Pack<T, N> values, Index = 0) {
    T before = peak;
    BC_UNROLL for (int i = 0; i < N; ++i) peak = fmax(peak, values[i]);
    T by = shift(peak), fresh = 0;
    BC_UNROLL for (int i = 0; i < N; ++i) fresh += exp_approx(values[i] - by);
    total = total * exp_approx(before - by) + fresh;
  }
  static BC_INLINE SumExp merge(SumExp a, SumExp b) {
    bool ordered = a.peak >= b.peak;
    SumExp high = ordered ? a : b, low = ordered ? b : a;
    return {high.peak, high.total + low.total * exp_approx(low.peak - shift(high.peak))};
  }
  BC_INLINE auto result() const { return tuple(peak, total); }
};

template <class Reducer>
struct Merge {
  BC_INLINE Reducer operator()(Reducer a, Reducer b) const { return Reducer::merge(a, b); }
};

}  // namespace bc
