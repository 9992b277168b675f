// The forward pass of causal_conv.cuh. `state`, which may be null, takes the last Lead inputs.
#include "causal_conv.cuh"

namespace bc {

// A thread takes Channels x Steps. Packs run across channels if there are several, and else, if
// Steps are too, along time. With a length of 1, the state may be the history.
template <class Conv, int Channels, int Steps, bool ChannelsLast, class Index>
__global__ void __launch_bounds__(kConvThreads, Conv::kWidth <= 4 ? 2 : 1)
    causal_conv(Conv s, Slots slots, Strided<typename Conv::Element, 3> output,
                Strided<typename Conv::Element, 3> state, Shape<Index, 3> tiles, i64 length) {
  using T = typename Conv::Element;
  using Real = typename Conv::Real;
  constexpr int kLead = Conv::kWidth - 1;
  const Index thread = Index(blockIdx.x) * kConvThreads + threadIdx.x;
  if (thread >= tiles.count) return;
  Index at[3];
  tiles.split(thread, at);
  const Index batch = at[2], channel = at[!ChannelsLast] * Channels,
              first = at[ChannelsLast] * Steps;
  const i64 slot = Steps == 1 ? slots.of(batch) : batch;

  // No load has a branch, so all are in flight at once. Steps past the end feed no output.
  const T* line = s.x.at(batch, channel);
  auto clamped = [&](i64 t) {
    return load<Channels>(line + maximum(minimum(t, length - 1), i64(0)) * s.x.strides[2]);
  };
  auto earlier = [&](i64 t) {
    Pack<T, Channels> pack;
    BC_UNROLL for (int c = 0; c < Channels; ++c) pack[c] = s.earlier(slot, channel + c, t);
    return pack;
  };

  Pack<T, Channels> window[Steps + kLead];
  BC_UNROLL for (int i = 0; i < Steps + kLead; ++i) {
    if (ChannelsLast || Steps == 1 || i < kLead) window[i] = clamped(first + i - kLead);
  }
  if constexpr (!ChannelsLast && Steps > 1) {
    const Pack<T, Steps> own = load<Steps>(line + first);
    BC_UNROLL for (int i = 0; i < Steps; ++i) window[kLead + i][0] = own[i];
  }
  if (first < kLead) {
    BC_UNROLL for (int i = 0; i < kLead; ++i) {
      if (first + i < kLead) window[i] = earlier(first + i - kLead);
    }
  }

  const auto filters = s.template filters<Channels>(channel);
  Pack<Real, Channels> results[Steps];
  BC_UNROLL for (int c = 0; c < Channels; ++c) {
    Real inputs[Steps + kLead];
    BC_UNROLL for (int i = 0; i < Steps + kLead; ++i) inputs[i] = widen(window[i][c]);
    BC_UNROLL for (int i = 0; i < Steps; ++i) results[i][c] = filters[c](inputs + i);
  }

  T* to = output.at(batch, channel, first);
  if constexpr (ChannelsLast) {
    BC_UNROLL for (int i = 0; i < Steps; ++i) {
      if (first + i < length) store(to + i * output.strides[2], convert_pack<T>(results[i]));
    }
  } else {
    store(to, convert_pack<T>(bit_cast<Pack<Real, Steps>>(results)));
  }

  if (!state.data || first || slot < 0) return;
  BC_UNROLL for (int k = 0; k < kLead; ++k) {
    const i64 t = length - kLead + k;
    const auto kept = Steps == 1 && length == 1 ? window[k + 1] : t < 0 ? earlier(t) : clamped(t);
    BC_UNROLL for (int c = 0; c < Channels; ++c) * state.at(slot, channel + c, k) = kept[c];
  }
}

// A packed row is convolved as one sequence, and only the first Lead outputs of each see too far
// back. A thread makes those again, for one channel of one sequence. The state may be the history.
template <class Conv>
__global__ void __launch_bounds__(kConvThreads)
    causal_conv_edges(Conv s, Slots slots, Strided<typename Conv::Element, 3> output,
                      Strided<typename Conv::Element, 3> state, Sequences sequences, i64 channels) {
  using T = typename Conv::Element;
  constexpr int kLead = Conv::kWidth - 1;
  const i64 thread = i64(blockIdx.x) * kConvThreads + threadIdx.x;
  const i64 sequence = thread / channels, channel = thread % channels;
  if (sequence >= sequences.count) return;
  const auto run = sequences.of(sequence);
  const i64 slot = slots.of(sequence), length = run.end - run.first;
  auto step = [&](i64 t) {
    return t < 0 ? s.earlier(slot, channel, t) : *s.x.at(run.row, channel, run.first + t);
  };

  const auto filter = s.template filters<1>(channel)[0];
  for (int t = 0; t < kLead && t < length; ++t) {
    typename Conv::Real window[kLead + 1];
    BC_UNROLL for (int k = 0; k <= kLead; ++k) window[k] = widen(step(t + k - kLead));
    *output.at(run.row, channel, run.first + t) = convert<T>(filter(window));
  }
  for (int k = 0; state.data && slot >= 0 && k < kLead; ++k)
    *state.at(slot, channel, k) = step(length - kLead + k);
}

}  // namespace bc
