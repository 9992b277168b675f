// The online softmax of prefill and decode, over the rows of a warp's accumulator.
#pragma once

#include <collective.cuh>
#include <functions/precision.cuh>
#include <math.cuh>

namespace bc {

// Below this, a float32 score or log-sum-exp is rounded by less than a 16-bit weight is.
constexpr f32 kLargeScore = 1024;

// exp(scale * x - offset), where scale > 0. Fused takes one multiply-add. But where the two terms
// are equal that leaves the product's rounding error, which overflows exp for a score of 1e10. So
// it serves only weights that are rounded to 16 bits, and offsets that are not large.
template <bool Fused, class C>
BC_INLINE C softmax_weight(C x, C scale, C offset) {
  if constexpr (Fused) return ptx::exp2_approx(::fmaf(x, scale * kLog2E, offset * -kLog2E));
  return exp_approx(rounded_product(x, scale) - offset);
}

// What stands for a peak or a log-sum-exp in softmax_weight: a row with no key has weights of 0.
template <class C>
BC_INLINE C softmax_offset(C peak) {
  return peak == lowest<C>() ? 0 : peak;
}

// T is the type that the weights are rounded to. The four lanes of a row share its peak, and each
// has its own part of the total.
template <class T, int Slots = 2>
struct OnlineSoftmax {
  using C = Wide<T>;
  using PerRow = Array<C, Slots>;
  // A peak is raised only once a score exceeds it by this, so the sums are seldom rescaled.
  static constexpr C kSlack = kHalf<T> ? 4 : 0;
  PerRow peak, total;

  BC_INLINE OnlineSoftmax() {
    BC_UNROLL for (int r = 0; r < Slots; ++r) peak[r] = lowest<C>(), total[r] = 0;
  }

  // Turns scores, still to be multiplied by `scale`, into weights. It returns what the sums of the
  // earlier weights must be multiplied by.
  template <class S>
  BC_INLINE PerRow absorb(S& s, C scale) {
    PerRow offset, shrink;
    C size = 0;
    BC_UNROLL for (int r = 0; r < Slots; ++r) {
      C most[2] = {s.at(r, 0, 0), s.at(r, 0, 1)};
      BC_UNROLL for (int n = 2; n < 2 * S::kPairs; ++n) {
        most[n % 2] = fmax(most[n % 2], s.at(r, n / 2, n % 2));
      }
      const C top = warp_reduce(fmax(most[0], most[1]), [](C x, C y) { return fmax(x, y); }, 4);
      const C before = peak[r], scaled = rounded_product(top, scale);
      peak[r] = scaled - before > kSlack ? scaled : before;
      offset[r] = softmax_offset(peak[r]);
      shrink[r] = exp_approx(before - offset[r]);
      total[r] *= shrink[r];
      size = fmax(size, fabs(offset[r]));
    }
    // Large scores give up their offset first, which leaves the multiply-add nothing to round.
    if (kHalf<T> && __any_sync(kAllLanes, size > kLargeScore)) {
      const C unscale = ptx::reciprocal_approx(scale);
      S::each([&](int r, int n, int i) {
        s.at(r, n, i) = (rounded_product(s.at(r, n, i), scale) - offset[r]) * unscale;
      });
      offset = {};
    }
    S::each([&](int r, int n, int i) {
      total[r] += s.at(r, n, i) = softmax_weight<kHalf<T>>(s.at(r, n, i), scale, offset[r]);
    });
    return shrink;
  }

  template <class S>
  static BC_INLINE void rescale(S& sums, const PerRow& shrink) {
    bool changes = false;
    BC_UNROLL for (C by : shrink.items) changes |= by != 1;
    if (__any_sync(kAllLanes, changes))
      S::each([&](int r, int n, int i) { sums.at(r, n, i) *= shrink[r]; });
  }

  // The output is `factor` times the sums. The mass is the sum of exp(score - lse). That is 1 but
  // for the rounding of lse, which beside a huge score loses all of log(sum).
  struct Result {
    C factor, lse, mass;
  };

  // By the whole warp. A sink is one more score, whose value is zero. A row with neither keys nor
  // a sink gives zeros, and a log-sum-exp of -inf.
  BC_INLINE Result finish(int r, C sink = lowest<C>()) const {
    const C top = fmax(peak[r], sink), offset = softmax_offset(top);
    const C share = exp_approx(peak[r] - offset);
    const C sum = warp_reduce(total[r], Plus(), 4) * share + exp_approx(sink - offset);
    const C lse = top + (kHalf<T> ? ptx::log2_approx(sum) * (1 / kLog2E) : log(sum));
    const C factor = kHalf<T> ? share * ptx::reciprocal_approx(sum) : share / sum;
    return {sum == 0 ? 0 : factor, lse, sum == 0 ? 0 : sum * exp_approx(top - lse)};
  }
};

}  // namespace bc
