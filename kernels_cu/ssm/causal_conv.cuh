// output[b, c, t] = bias[c] + sum over k of weight[c, k] * x[b, c, t + k - Lead], and then SiLU,
// where Lead = Width - 1. Before the start of x comes `history`, of Lead steps.
#pragma once

#include "sequence.cuh"

namespace bc {

constexpr int kConvThreads = 256;

template <class T, class Weight, int Width, bool Silu>
struct CausalConv {
  using Element = T;
  using Real = Wide<T>;
  static constexpr int kWidth = Width;
  static constexpr bool kSilu = Silu;
  Strided<const T, 3> x, history;  // history and bias may be null
  const Weight *weight, *bias;

  struct Filter {
    Real weights[Width], bias;

    BC_INLINE Real sum(const Real* window) const {
      Real total = bias;
      BC_UNROLL for (int k = 0; k < Width; ++k) total += weights[k] * window[k];
      return total;
    }
    BC_INLINE Real operator()(const Real* window) const {
      const Real total = sum(window);
      return Silu ? total * logistic<T>(total) : total;
    }
    // Of SiLU.
    BC_INLINE Real slope(const Real* window) const {
      const Real total = sum(window), open = logistic<T>(total);
      return open * (1 + total * (1 - open));
    }
  };
  // Of the channels from a multiple of Count on, in a few wide loads.
  template <int Count>
  BC_INLINE Array<Filter, Count> filters(i64 channel) const {
    Pack<Weight, Count> packs[Width], biases = splat<Count>(convert<Weight>(0));
    BC_UNROLL for (int k = 0; k < Width; ++k) packs[k] =
        load<Count>(weight + channel * Width + k * Count);
    if (bias) biases = load<Count>(bias + channel);
    Array<Filter, Count> made;
    BC_UNROLL for (int n = 0; n < Count * Width; ++n) {
      made[n / Width].weights[n % Width] = convert<Real>(packs[n / Count][n % Count]);
    }
    BC_UNROLL for (int c = 0; c < Count; ++c) made[c].bias = convert<Real>(biases[c]);
    return made;
  }

  // The input at a step before 0.
  BC_INLINE T earlier(i64 slot, i64 channel, i64 t) const {
    T input = convert<T>(Slots::absent(slot));
    if (history.data && slot >= 0) input = *history.at(slot, channel, t + Width - 1);
    return input;
  }
};

}  // namespace bc
