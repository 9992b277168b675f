// output[b, c, t] = bias[c] + sum over k of weight[c, k] * x[b, c, t + k - Lead]. Before the start
// of x comes `history`, of Lead steps, or zeros; after its end, zeros. A thread takes Channels x
// Steps. Packs run across channels if there are several, and else, if Steps are too, along time.
#include "sequence.cuh"

namespace bc {

constexpr int kConvThreads = 256;

template <class T, class Weight, class Out, int Width, int Lead, int Channels, int Steps, bool Silu,
          bool ChannelsLast, class Index>
__global__ void __launch_bounds__(kConvThreads)
    causal_conv(Shape<Index, 3> tiles, i64 length, i64 output_length, Strided<const T, 3> x,
                Strided<const T, 3> history, Strided<const Weight, 2> weight,
                Strided<const Weight, 1> bias, Strided<Out, 3> output, Strided<T, 3> state) {
  using C = Wide<T>;
  const Index thread = Index(blockIdx.x) * kConvThreads + threadIdx.x;
  if (thread >= tiles.count) return;
  Index at[3];
  tiles.split(thread, at);
  const Index batch = at[2], channel = at[!ChannelsLast] * Channels,
              first = at[ChannelsLast] * Steps;

  const T* line = x.at(batch, channel);
  auto step = [&](i64 t) {
    auto pack = splat<Channels>(convert<T>(0));
    if (u64(t) < length) pack = load<Channels>(line + t * x.strides[2]);
    if (t < 0 && history.data) {
      BC_UNROLL for (int c = 0; c < Channels; ++c) pack[c] =
          *history.at(batch, channel + c, t + Lead);
    }
    return pack;
  };

  Pack<T, Channels> window[Steps + Width - 1];
  BC_UNROLL for (int i = 0; i < Steps + Width - 1; ++i) {
    if (ChannelsLast || Steps == 1 || i < Lead || i >= Lead + Steps)
      window[i] = step(first + i - Lead);
  }
  if constexpr (!ChannelsLast && Steps > 1) {
    const Pack<T, Steps> own = load<Steps>(line + first);
    BC_UNROLL for (int i = 0; i < Steps; ++i) window[Lead + i][0] = own[i];
  }

  Pack<C, Channels> results[Steps];
  BC_UNROLL for (int c = 0; c < Channels; ++c) {
    C weights[Width];
    BC_UNROLL for (int k = 0; k < Width; ++k) weights[k] = convert<C>(*weight.at(channel + c, k));
    const C offset = bias.data ? convert<C>(*bias.at(channel + c)) : 0;
    BC_UNROLL for (int i = 0; i < Steps; ++i) {
      C sum = offset;
      BC_UNROLL for (int k = 0; k < Width; ++k) sum += weights[k] * widen(window[i + k][c]);
      results[i][c] = Silu ? sum * logistic<Out>(sum) : sum;
    }
  }

  Out* to = output.at(batch, channel, first);
  if constexpr (ChannelsLast) {
    BC_UNROLL for (int i = 0; i < Steps; ++i) {
      if (first + i < output_length)
        store(to + i * output.strides[2], convert_pack<Out>(results[i]));
    }
  } else {
    store(to, convert_pack<Out>(bit_cast<Pack<C, Steps>>(results)));
  }

  if (!state.data || first) return;
  for (int k = 0; k < Lead; ++k) {
    const Pack<T, Channels> kept = step(length - Lead + k);
    BC_UNROLL for (int c = 0; c < Channels; ++c) * state.at(batch, channel + c, k) = kept[c];
  }
}

}  // namespace bc
