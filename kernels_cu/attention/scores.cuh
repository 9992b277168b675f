// The arithmetic between attention's products, on a warp's accumulators. Every kernel goes through
// these, and so finds the same bits for a score.
#pragma once

#include <ptx/roles.cuh>

#include "problem.cuh"

namespace bc {

// Where an accumulator starts. Its rows are queries or, if Transposed, keys.
template <bool Transposed>
struct Corner {
  i32 row, column;
};

// Calls visit(slot, n, i, pair, seen) for each value of an S. If not Masked, all are seen. A pair
// past the tensors' ends is moved inside them, so that mods may index with it.
template <class S, bool Masked, bool Transposed, class Head>
BC_INLINE void each_pair(const Head& head, Corner<Transposed> corner, auto visit) {
  const auto& a = head.all;
  const int first = corner.column + S::pair_column(0);
  // A bit for each of the lane's columns in a row's band: one instruction makes 7 of them
  // predicates.
  auto before = [&](int end) {
    const int reach = maximum(end - first, 0), count = reach / 8 * 2 + minimum(reach % 8, 2);
    return (u64(1) << minimum(count, 2 * S::kPairs)) - 1;
  };
  static_assert(S::kPairs < 32);
  u64 bands[S::kSlots];
  BC_UNROLL for (int slot = 0; slot < S::kSlots; ++slot) {
    const auto band = head.template band_of<Transposed>(corner.row + S::slot_row(slot), 1);
    bands[slot] = before(band.end) & ~before(band.first);
  }
  S::each([&](int slot, int n, int i) {
    const int row = corner.row + S::slot_row(slot), column = 8 * n + i;
    Pair at{head.batch, head.head, Transposed ? first + column : row,
            Transposed ? row : first + column, head.shift};
    bool seen = true;
    if constexpr (Masked) {
      at.query = minimum(at.query, a.queries.rows - 1), at.key = minimum(at.key, a.keys.rows - 1);
      seen = u32(bands[slot] >> n / 16 * 32) & 1u << (2 * n + i) % 32;
      if constexpr (decltype(a.mods)::kMasks) seen &= a.mods.keeps(at);
    }
    visit(slot, n, i, at, seen);
  });
}

template <class A, class C>
BC_INLINE C score_of(const A& a, C product, const Pair& at, bool seen) {
  if constexpr (A::Variant::kScores) product = a.mods.score(rounded_product(product, a.scale), at);
  return seen ? product : lowest<C>();
}

// Turns products into the weights that meet the values, and returns what the earlier sums of those
// must be multiplied by. Unless it is `masked`, every pair is seen.
template <class S, class Softmax>
BC_INLINE auto to_weights(const auto& head, S& s, Corner<false> corner, bool masked,
                          Softmax& softmax) {
  auto score = [&](int slot, int n, int i, const Pair& at, bool seen) {
    s.at(slot, n, i) = score_of(head.all, s.at(slot, n, i), at, seen);
  };
  masked ? each_pair<S, true>(head, corner, score) : each_pair<S, false>(head, corner, score);
  const auto shrink = softmax.absorb(s, head.all.pending_scale());
  each_pair<S, false>(head, corner, [&](int slot, int n, int i, const Pair& at, bool) {
    s.at(slot, n, i) *= head.keep(at);
  });
  return shrink;
}

// What a forward pass leaves. Any of them may be null.
template <class A>
struct Results {
  Rows<typename A::Element> output;
  Rows<typename A::C> lse, masses;

  // Writes the statistics of a warp's rows, and returns the factors of their sums.
  template <class Softmax>
  BC_INLINE auto close(const typename A::Head& head, int first_row, const Softmax& softmax) const {
    const auto sink = head.sink(), v_scale = *head.all.v_scale;
    typename Softmax::PerRow factors;
    typename Softmax::Result own{};  // of the slot that has this lane's number in its row
    constexpr int kSlots = sizeof factors / sizeof sink;
    BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const auto row = softmax.finish(slot, sink);
      factors[slot] = row.factor * v_scale;
      if (slot == threadIdx.x % 4) own = row;
    }
    const int i = first_row + threadIdx.x % 4 * 8 + threadIdx.x % kWarp / 4;
    if (threadIdx.x % 4 < kSlots && i < head.queries.length) {
      if (lse.data) *head.query_row(lse, i) = own.lse;
      if (masses.data) *head.query_row(masses, i) = own.mass;
    }
    ptx::reconverge();
    return factors;
  }
};

// Of a query: softmax_offset(lse), and delta = sum(dy * y) - d lse.
template <class C>
struct alignas(2 * sizeof(C)) Statistics {
  C lse, delta;
};

// With p = exp(score - lse) / mass, a score's cotangent is p * (keep * dy v^T - delta). This turns
// products into p * keep, and dy v^T into the cotangents of the scaled products.
//
// statistics(slot, n, i) gives a Statistics. normalised(weight, slot, n, i) divides by the mass,
// and is left out unless an lse is `large`. Transposed tiles add to the gradients of the mods'
// tensors. then() ends each branch, so that what it rounds frees registers within the branch.
template <class S, bool Transposed, class Head>
BC_INLINE void to_gradients(const Head& head, S& p, S& ds, Corner<Transposed> corner, bool masked,
                            bool large, auto statistics, auto normalised, auto then) {
  const auto& a = head.all;
  using Variant = decltype(a.mods);
  typename Variant::template Backward<S::kSlots, Transposed> through_mods(a.mods);
  auto pass = [&]<bool Masked, bool Fused>() {
    each_pair<S, Masked>(head, corner, [&](int slot, int n, int i, const Pair& at, bool seen) {
      const auto [lse, delta] = statistics(slot, n, i);
      const auto product = p.at(slot, n, i), keep = head.keep(at);
      auto weight = softmax_weight<Fused>(score_of(a, product, at, seen), a.pending_scale(), lse);
      if constexpr (!Fused) weight = normalised(weight, slot, n, i);
      auto d = weight * (keep * ds.at(slot, n, i) - delta);
      if constexpr (Variant::kScores)
        d = through_mods(rounded_product(product, a.scale), d, at, seen, slot);
      p.at(slot, n, i) = weight * keep, ds.at(slot, n, i) = d;
    });
    then();
  };
  if (large || sizeof *a.q.data != 2)
    pass.template operator()<true, false>();
  else if constexpr (sizeof *a.q.data == 2)
    masked ? pass.template operator()<true, true>() : pass.template operator()<false, true>();
  through_mods.finish();
}

}  // namespace bc
