// The gradients of causal_conv.cu. A thread walks one chunk of a sequence, for a pack of channels.
// Step t's gradient adds to those of inputs t - Lead to t, and completes the first of them. So a
// walk goes Lead steps past its chunk, and a sequence's first completes the gradient of its
// history.
#include "causal_conv.cuh"

namespace bc {

constexpr int kConvChunk = 64;

// All are [row or sequence, channel, step]. Those of the states may be null.
template <class T>
struct ConvGradients {
  Strided<const T, 3> output, state;
  Strided<T, 3> x, history;
};

// `terms` [chunk, Width + 1, channel] sum to the gradients of the weights and of the bias.
template <class Conv, int Channels>
__global__ void __launch_bounds__(kConvThreads)
    causal_conv_backward(Conv s, Sequences sequences, Shape<i64, 2> threads,
                         ConvGradients<typename Conv::Element> d, typename Conv::Real* terms) {
  using T = typename Conv::Element;
  using Real = typename Conv::Real;
  using Reals = Pack<Real, Channels>;
  constexpr int kWidth = Conv::kWidth, kLead = kWidth - 1, kAhead = 4;
  const i64 thread = i64(blockIdx.x) * kConvThreads + threadIdx.x;
  if (thread >= threads.count) return;
  i64 at[2];
  threads.split(thread, at);
  const i64 channel = at[0] * Channels;
  const i32 sequence = sequences.with_chunk(at[1], kConvChunk);
  const auto run = sequences.of(sequence, kConvChunk);
  const i32 length = run.end - run.first, begin = (at[1] - run.first_chunk) * kConvChunk;
  const i32 end = minimum(begin + kConvChunk, length);

  Reals d_weights[kWidth + 1]{};
  if (begin == 0 || (begin > 0 && begin < length)) {
    auto read = [&](const Strided<const T, 3>& from, i32 t) {
      return u32(t) < u32(length) ? load<Channels>(from.at(run.row, channel, run.first + t))
                                  : splat<Channels>(convert<T>(0));
    };
    const auto filters = s.template filters<Channels>(channel);
    Real window[Channels][kWidth], pending[Channels][kWidth]{};
    BC_UNROLL for (int k = 0; k < kLead; ++k) {
      const i32 t = begin - kLead + k;
      const auto x = read(s.x, t);
      BC_UNROLL for (int c = 0; c < Channels; ++c) {
        window[c][k] = widen(t < 0 ? s.earlier(sequence, channel + c, t) : x[c]);
      }
    }

    auto complete = [&](i32 t, Reals sums) {
      if (d.state.data && t >= length - kLead) {
        BC_UNROLL for (int c = 0; c < Channels; ++c) {
          sums[c] += widen(*d.state.at(sequence, channel + c, t - length + kLead));
        }
      }
      if (t >= begin) {
        store(d.x.at(run.row, channel, run.first + t), convert_pack<T>(sums));
      } else if (!begin && d.history.data) {
        BC_UNROLL for (int c = 0; c < Channels; ++c) {
          *d.history.at(sequence, channel + c, t + kLead) = convert<T>(sums[c]);
        }
      }
    };
    for (i32 first = begin; first < end + kLead; first += kAhead) {
      Pack<T, Channels> x[kAhead], grad[kAhead];  // first, since no load may pass a store
      BC_UNROLL for (int i = 0; i < kAhead; ++i) {
        x[i] = read(s.x, first + i), grad[i] = read(d.output, first + i);
      }
      // Sums that stay float32 are made in two levels, which halves their rounding error.
      Reals lately[kWidth + 1]{};
      auto& d_filter = kHalf<T> ? d_weights : lately;
      BC_UNROLL for (int i = 0; i < kAhead; ++i) {
        const i32 t = first + i;
        Reals sums;
        BC_UNROLL for (int c = 0; c < Channels; ++c) {
          window[c][kLead] = convert_element<Real>(x[i], c);
          Real g = convert_element<Real>(grad[i], c);
          if (Conv::kSilu && t < length) g *= filters[c].slope(window[c]);
          BC_UNROLL for (int k = 0; k < kWidth; ++k) {
            if (t < end) d_filter[k][c] += g * window[c][k];
            pending[c][k] += g * filters[c].weights[k];
          }
          if (t < end) d_filter[kWidth][c] += g;
          sums[c] = pending[c][0];
          BC_UNROLL for (int k = 0; k < kLead; ++k) {
            window[c][k] = window[c][k + 1], pending[c][k] = pending[c][k + 1];
          }
          pending[c][kLead] = 0;
        }
        if (t - kLead < end) complete(t - kLead, sums);
      }
      BC_UNROLL for (int k = 0; k <= kWidth && !kHalf<T>; ++k) {
        BC_UNROLL for (int c = 0; c < Channels; ++c) d_weights[k][c] += lately[k][c];
      }
    }
  }
  const i64 channels = threads.axes[0].size * Channels;
  BC_UNROLL for (int k = 0; k <= kWidth; ++k) {
    store(terms + (at[1] * (kWidth + 1) + k) * channels + channel, d_weights[k]);
  }
}

}  // namespace bc
