// What a reduction keeps. Each has a NumPy twin in baracuda_core/ir/reducers.py.
//   identity()              the state of nothing
//   add(values, first)      takes in a pack whose first element has position `first`; a thread
//                           meets positions in rising order
//   merge(a, b)             commutative
//   across(state, lanes)    optional: the merge of a group of a warp's lanes, for each of them
//   result()                a tuple of named fields
#pragma once

#include <collective.cuh>
#include <math.cuh>
#include <pack.cuh>
#include <wide_product.cuh>

namespace bc {

// One value, combined by a commutative Monoid.
template <class Monoid, class T>
struct Fold {
  T total;
  static BC_INLINE Fold identity() { return {Monoid::template unit<T>()}; }
  template <int N>
  BC_INLINE void add(Pack<T, N> values, auto) {
    // Pairwise within the pack: less rounding, and a shorter chain of dependent operations.
    BC_UNROLL for (int half = N / 2; half; half /= 2) {
      BC_UNROLL for (int i = 0; i < half; ++i) values[i] = Monoid::of(values[i], values[i + half]);
    }
    total = Monoid::of(total, values[0]);
  }
  static BC_INLINE Fold merge(Fold a, Fold b) { return {T(Monoid::of(a.total, b.total))}; }
  BC_INLINE auto result() const { return tuple(total); }
};

#define BC_FOLD(Name, neutral, combined)                          \
  struct Name##Monoid {                                           \
    template <class T>                                            \
    static BC_INLINE T unit() {                                   \
      return neutral;                                             \
    }                                                             \
    static BC_INLINE auto of(auto a, auto b) { return combined; } \
  };                                                              \
  template <class T, class Index = i32>                           \
  using Name = Fold<Name##Monoid, T>;

BC_FOLD(Sum, T(0), a + b)
BC_FOLD(Prod, T(1), (a * b))
BC_FOLD(Amax, lowest<T>(), maximum(a, b))
BC_FOLD(Amin, highest<T>(), minimum(a, b))

// A product of floats, as fraction * 2^exponent, which does not depend on which factors meet first.
// Factors are multiplied plainly for as long as the fraction stays a normal number, or zero.
template <class T, class Index = i32>
struct ScaledProd {
  using Number = WideProduct<T>;
  using Real = typename Number::Real;
  T fraction;
  i32 exponent;
  static BC_INLINE ScaledProd identity() { return {T(1), 0}; }
  static BC_INLINE ScaledProd of(Number x) { return {x.mantissa, x.exponent}; }
  BC_INLINE Number number() const { return Number(fraction, exponent); }
  template <int N>
  BC_INLINE void add(Pack<T, N> values, auto) {
    T product = fraction;
    Real least = highest<Real>();
    BC_UNROLL for (int i = 0; i < N; ++i) {
      product = product * values[i];
      least = fmin(least, Number::size_of(product));
    }
    const bool kept = least >= Number::power(1 - Number::kBias) || fraction == T(0);
    if (kept && Number::size_of(product) < highest<Real>()) {
      fraction = product;
      // A pack has the time to move back to 1, and so seldom leaves the range.
      if (N > 1) *this = of(number());
      return;
    }
    Number total = number();
    BC_UNROLL for (int i = 0; i < N; ++i) total = total * Number(values[i]);
    *this = of(total);
  }
  static BC_INLINE ScaledProd merge(ScaledProd a, ScaledProd b) {
    return of(a.number() * b.number());
  }
  BC_INLINE auto result() const { return tuple(T(number())); }
};

// count, mean and m2 = sum(|x - mean|^2), by Welford's update a pack at a time. The mean is kept as
// an offset from a pivot among the values: on its own, a large mean would round its updates away.
template <class T, class Index = i32, bool SkipsNan = false>
struct Moments {
  using Real = decltype(real(T()));
  T pivot, offset;
  Real count, m2;
  static BC_INLINE Moments identity() { return {T(0), T(0), 0, 0}; }
  static BC_INLINE Real inner(T a, T b) { return real(conj(a) * b); }
  static BC_INLINE f32 inverse(f32 n) { return ptx::reciprocal_approx(n); }
  static BC_INLINE f64 inverse(f64 n) { return 1 / n; }
  template <int N>
  BC_INLINE void add(Pack<T, N> values, Index = 0) {
    const auto counts = [&](int i) { return !SkipsNan || !isnan(values[i]); };
    const auto deviation = [&](int i) { return counts(i) ? T(values[i] - pivot - offset) : T(0); };
    int counted = 0;
    BC_UNROLL for (int i = N - 1; i >= 0; --i) {
      if (count == 0 && counts(i)) pivot = values[i];
      counted += counts(i);
    }
    if (!counted) return;
    T sum = deviation(0);
    Real squares = inner(sum, sum);
    BC_UNROLL for (int i = 1; i < N; ++i) {
      sum = sum + deviation(i);
      squares += inner(deviation(i), deviation(i));
    }
    count += counted;
    T step = sum * inverse(count);
    offset = offset + step;
    m2 += squares - inner(sum, step);
  }
  // Chan's formula. Choosing the side by its pivot gives both partners of a shuffle the same bits.
  static BC_INLINE Moments merge(Moments a, Moments b) {
    bool ordered = a.count != b.count   ? a.count > b.count
                   : a.pivot != b.pivot ? real(a.pivot) < real(b.pivot)
                                        : real(a.offset) < real(b.offset);
    Moments base = ordered ? a : b, other = ordered ? b : a;
    if (other.count == 0) return base;
    Real count = a.count + b.count;
    T gap = (other.pivot - base.pivot) + (other.offset - base.offset);
    T step = gap * (other.count * inverse(count));
    return {base.pivot, base.offset + step, count, a.m2 + b.m2 + inner(gap, step) * base.count};
  }
  // The corrected two-pass formula: plain sums, which cost a third as much as a tree of merges.
  static BC_INLINE Moments across(Moments own, int lanes) {
    if (lanes == 1) return own;
    const auto sum = [=](auto term) { return warp_reduce(term, Plus(), lanes); };
    const auto gap_to = [=](T point) { return T(own.pivot - point + own.offset); };
    const Real count = sum(own.count), share = inverse(fmax(count, Real(1)));
    const T first = shuffle(own.pivot, threadIdx.x % kWarp & -lanes);
    const T pivot = first + sum(T(gap_to(first) * own.count)) * share;
    const T gap = gap_to(pivot), weighted = gap * own.count, excess = sum(weighted);
    const T offset = excess * share;
    return {pivot, offset, count, sum(own.m2 + inner(gap, weighted)) - inner(excess, offset)};
  }
  BC_INLINE auto result() const { return tuple(count, T(pivot + offset), m2); }
};
template <class T, class Index = i32>
using NanMoments = Moments<T, Index, true>;

// The greatest or least value and its first position. NaN beats every number, and with LastNan, an
// earlier NaN too.
template <bool Greatest, class T, class Index, bool LastNan = false>
struct Extremum {
  T value;
  Index index;
  static BC_INLINE bool beats(T a, T b) { return !(Greatest ? a <= b : a >= b) && !isnan(b); }
  // If nothing beats the identity, every element equals it, and position 0 is right.
  static BC_INLINE Extremum identity() { return {Greatest ? lowest<T>() : highest<T>(), 0}; }
  template <int N>
  BC_INLINE void add(Pack<T, N> values, Index first) {
    BC_UNROLL for (int i = 0; i < N; ++i) {
      if (beats(values[i], value) || (LastNan && isnan(values[i]))) *this = {values[i], first + i};
    }
  }
  static BC_INLINE Extremum merge(Extremum a, Extremum b) {
    const bool on_tie = (a.index < b.index) != (LastNan && isnan(a.value));
    return beats(a.value, b.value) || (!beats(b.value, a.value) && on_tie) ? a : b;
  }
  BC_INLINE auto result() const { return tuple(value, index); }
};
template <class T, class Index>
using Max = Extremum<true, T, Index>;
template <class T, class Index>
using Min = Extremum<false, T, Index>;
template <class T, class Index>
using PoolingMax = Extremum<true, T, Index, true>;

// total = sum(exp(x - peak)), in one pass. NaN among the values makes the total NaN. So does +inf,
// as softmax wants, unless it Saturates: the total is then +inf, as logsumexp wants.
template <class T, class Index = i32, bool Saturates = false>
struct SumExp {
  T peak, total;
  static BC_INLINE SumExp identity() { return {lowest<T>(), 0}; }
  // With -inf as the shift, -inf - -inf would be NaN where the term should be 0.
  static BC_INLINE T shift(T peak) {
    return (Saturates ? -fabs(peak) : peak) == lowest<T>() ? 0 : peak;
  }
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
template <class T, class Index = i32>
using SaturatingSumExp = SumExp<T, Index, true>;

template <int K, class Terms, int N>
BC_INLINE void add_terms(auto& reducer, const Array<Terms, N>& terms, auto at) {
  Pack<decltype(get<K>(terms[0])), N> pack;
  BC_UNROLL for (int i = 0; i < N; ++i) pack[i] = get<K>(terms[i]);
  reducer.add(pack, at);
}

template <class T, class... Ts>
BC_INLINE Tuple<T, Ts...> prepended(T first, Tuple<Ts...> rest) {
  return {first, rest};
}

// Reducers that share a pass and its barriers. `add` takes an array of tuples, which hold a term
// for each from place K on, and `result` gives a tuple of their results.
template <class First, class... Rest>
struct Joint {
  First first;
  Joint<Rest...> rest;
  static BC_INLINE Joint identity() { return {First::identity(), Joint<Rest...>::identity()}; }
  template <int K = 0>
  BC_INLINE void add(const auto& terms, auto at) {
    add_terms<K>(first, terms, at);
    rest.template add<K + 1>(terms, at);
  }
  static BC_INLINE Joint merge(Joint a, Joint b) {
    return {First::merge(a.first, b.first), Joint<Rest...>::merge(a.rest, b.rest)};
  }
  BC_INLINE auto result() const { return prepended(first.result(), rest.result()); }
};

template <class Only>
struct Joint<Only> {
  Only first;
  static BC_INLINE Joint identity() { return {Only::identity()}; }
  template <int K = 0>
  BC_INLINE void add(const auto& terms, auto at) {
    add_terms<K>(first, terms, at);
  }
  static BC_INLINE Joint merge(Joint a, Joint b) { return {Only::merge(a.first, b.first)}; }
  static BC_INLINE Joint across(Joint own, int lanes)
    requires requires { Only::across(own.first, lanes); }
  {
    return {Only::across(own.first, lanes)};
  }
  BC_INLINE auto result() const { return tuple(first.result()); }
};

template <class Reducer>
struct Merge {
  BC_INLINE Reducer operator()(Reducer a, Reducer b) const { return Reducer::merge(a, b); }
  BC_INLINE Reducer across(Reducer own, int lanes) const
    requires requires { Reducer::across(own, lanes); }
  {
    return Reducer::across(own, lanes);
  }
};

}  // namespace bc
