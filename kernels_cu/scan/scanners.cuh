// What a scan carries. Each has a NumPy twin in baracuda_core/schedules/scanners.py.
// It is constructed from the results of the formula for one element, which are mostly its members.
//   identity()              the state of nothing
//   merge(earlier, later)   associative
//   result()                a tuple of the members
// Sum and Prod, of reducers.cuh, and WideProduct are scanners as they stand.
#pragma once

#include <reducers.cuh>

namespace bc {

// The greatest or least value and its last position. NaN beats every number.
template <bool Greatest, class T, class Index>
struct Record {
  T value;
  Index index;
  // Any later element beats the identity, or ties with it.
  static BC_INLINE Record identity() { return {Greatest ? lowest<T>() : highest<T>(), 0}; }
  static BC_INLINE Record merge(Record a, Record b) {
    return isnan(b.value) || (Greatest ? b.value >= a.value : b.value <= a.value) ? b : a;
  }
  BC_INLINE auto result() const { return tuple(value, index); }
};
template <class T, class Index>
using RecordHigh = Record<true, T, Index>;
template <class T, class Index>
using RecordLow = Record<false, T, Index>;

// A sum of terms weight * exp(peak), kept relative to the greatest peak.
template <class T, class Index>
struct ScaledSum {
  using Real = decltype(real(T()));
  Real peak;
  T weight;
  static BC_INLINE ScaledSum identity() { return {lowest<Real>(), T(0)}; }
  static BC_INLINE ScaledSum merge(ScaledSum a, ScaledSum b) {
    ScaledSum high = a.peak >= b.peak ? a : b, low = a.peak >= b.peak ? b : a;
    Real gap = low.peak == high.peak ? 0 : low.peak - high.peak;  // equal infinities have no gap
    return {high.peak, high.weight + low.weight * exp_approx(gap)};
  }
  BC_INLINE auto result() const { return tuple(peak, weight); }
};

// The map s -> factor * s + term; composing them solves a linear recurrence.
template <class T, class Index>
struct Affine {
  T factor, term;
  static BC_INLINE Affine identity() { return {T(1), T(0)}; }
  static BC_INLINE Affine merge(Affine a, Affine b) {
    return {a.factor * b.factor, (a.term == T(0) ? a.term : b.factor * a.term) + b.term};
  }
  BC_INLINE auto result() const { return tuple(factor, term); }
};

// Affine in WideProduct's numbers. An element (x, g) is the map s -> x * (s + g).
template <class T, class Index>
struct WideAffine {
  using Number = WideProduct<T, Index>;
  Number factor, term;

  WideAffine() = default;
  BC_INLINE WideAffine(Number factor, Number term) : factor(factor), term(term) {}
  BC_INLINE WideAffine(T x, T g) : factor(x), term(Number::merge(factor, Number(g))) {}
  static BC_INLINE WideAffine identity() { return {T(1), T(0)}; }
  static BC_INLINE WideAffine merge(WideAffine a, WideAffine b) {
    const Number carried = a.term.mantissa == T(0) ? a.term : Number::merge(b.factor, a.term);
    return {Number::merge(a.factor, b.factor), Number::sum(carried, b.term)};
  }
  BC_INLINE auto result() const {
    return tuple(factor.mantissa, factor.exponent, term.mantissa, term.exponent);
  }
};

// A sum that starts again where the key changes. Keys are not negative, and each forms one run.
template <class T, class Index>
struct RunSum {
  Index key;
  T total;
  static BC_INLINE RunSum identity() { return {-1, T(0)}; }
  static BC_INLINE RunSum merge(RunSum a, RunSum b) {
    return b.key < 0 ? a : RunSum{b.key, a.key == b.key ? T(a.total + b.total) : b.total};
  }
  BC_INLINE auto result() const { return tuple(key, total); }
};

}  // namespace bc
