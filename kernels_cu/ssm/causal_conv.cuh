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
  Strided<const Weight, 2> weight;
  Strided<const Weight, 1> bias;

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
  BC_INLINE Filter filter(i64 channel) const {
    Filter made;
    BC_UNROLL for (int k = 0; k < Width; ++k) made.weights[k] =
        convert<Real>(*weight.at(channel, k));
    made.bias = bias.data ? convert<Real>(*bias.at(channel)) : 0;
    return made;
  }

  // The input at a step before 0.
  BC_INLINE T earlier(i64 slot, i64 channel, i64 t) const {
    if (history.data && slot >= 0) return *history.at(slot, channel, t + Width - 1);
    return convert<T>(Slots::absent(slot));
  }
};

}  // namespace bc
