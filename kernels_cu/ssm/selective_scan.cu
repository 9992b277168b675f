// Mamba-1. For each channel and each n: h = exp(dt * A[n]) * h + dt * u * B[n], y = sum(C[n] * h).
//
// A channel's lanes share a tile of steps. Each runs its own steps from zero, and a warp scan joins
// the results, so the sequence is walked a tile at a time and h is stored only between tiles.
#include <collective.cuh>
#include <functions/elementary.cuh>

#include "sequence.cuh"

namespace bc {

constexpr int kCheckpointSteps = 256;
constexpr int kSelectiveThreads = 256, kSelectiveWarps = kSelectiveThreads / kWarp;

// Sequences are dense along time. z, D, bias and initial may be null.
template <class T>
struct Selective {
  Sequences sequences;
  i64 groups, channels, states, tiles;  // channels: in each group; tiles: of a row's checkpoints
  Strided<const T, 2> u, delta, z;
  Strided<const T, 3> B, C;
  const Wide<T>*A, *D, *bias, *initial;
  bool softplus;

  // Where a sequence's checkpoints begin.
  BC_INLINE i64 checkpoint(const Sequences::Run& span, i64 channel) const {
    const i64 line = span.row * groups * channels + channel;
    return (line * tiles + (sequences.offsets ? span.first_chunk : 0)) * states;
  }
};

// One lane's Items steps of one channel. If Whole, they are one aligned pack. That is all in the
// sequence or all past its end, unless it is Ragged: packed sequences share the packs at their
// ends.
template <class T, int Lanes, int Items, bool Whole, bool Ragged>
struct Run {
  using Real = Wide<T>;
  using Reals = Pack<Real, Items>;
  static constexpr int kItems = Items, kLanes = Lanes, kTile = Lanes * Items;
  static constexpr int kLevels = Lanes == 1 ? 0 : 5;  // of the scan
  static_assert(Lanes == 1 << kLevels);
  using Spans = Array<Real, kLevels + 1>;
  i64 first;
  int skipped, live;  // those before the sequence, and before its end

  static BC_INLINE i64 origin(const Sequences::Run& span) {
    return Ragged ? span.first & -Items : span.first;
  }
  static BC_INLINE i64 tiles(const Sequences::Run& span) {
    return span.chunks ? ceil_div<i64>(span.end - origin(span), kTile) : 0;
  }
  static BC_INLINE Run in_tile(i64 tile, const Sequences::Run& span, bool present = true) {
    const i64 first = origin(span) + tile * kTile + threadIdx.x % Lanes * Items;
    auto before = [&](i64 step) { return int(maximum(minimum(step - first, i64(Items)), i64(0))); };
    return {first, Ragged ? before(span.first) : 0, present ? before(span.end) : 0};
  }
  BC_INLINE bool has(int i) const { return (!Ragged || i >= skipped) && i < live; }
  BC_INLINE Reals widened(const Pack<T, Items>& pack) const {
    Reals values = convert_pack<Real>(pack);
    BC_UNROLL for (int i = 0; Ragged && i < Items; ++i) values[i] = has(i) ? values[i] : 0;
    return values;
  }
  BC_INLINE Reals read(const T* line) const {
    auto pack = splat<Items>(convert<T>(0));
    if constexpr (Whole) {
      if (live) pack = load<Items>(line + first);
    } else {
      BC_UNROLL for (int i = 0; i < Items; ++i) {
        if (i < live) pack[i] = line[first + i];
      }
    }
    return widened(pack);
  }
  // `read` in two halves, for values that do not matter past the end. Across a loop the compiler
  // would keep 16-bit elements a register each, so a whole pack is held as words.
  static constexpr bool kWords = Whole && sizeof(T) * Items >= 4;
  BC_INLINE auto fetch(const T* line) const {
    if constexpr (kWords)
      return load<sizeof(T) * Items / 4>(reinterpret_cast<const u32*>(line + (live ? first : 0)));
    else
      return read(line);
  }
  BC_INLINE Reals unpack(const auto& fetched) const {
    if constexpr (kWords)
      return widened(bit_cast<Pack<T, Items>>(fetched));
    else
      return fetched;
  }
  BC_INLINE void write(T* line, const Reals& values) const {
    const auto pack = convert_pack<T>(values);
    if (Whole && (!Ragged || live - skipped == Items)) {
      if (live) store(line + first, pack);
    } else {
      BC_UNROLL for (int i = 0; i < Items; ++i) {
        if (has(i)) line[first + i] = pack[i];
      }
    }
  }
  // dt is 0 outside the sequence, which leaves h as it is.
  BC_INLINE Reals step_sizes(const Selective<T>& s, i64 batch, i64 channel) const {
    Reals dt = read(s.delta.at(batch, channel));
    const Real bias = s.bias ? s.bias[channel] : 0;
    BC_UNROLL for (int i = 0; i < Items; ++i) {
      dt[i] = !has(i) ? 0 : s.softplus ? softplus(dt[i] + bias) : dt[i] + bias;
    }
    return dt;
  }
  static BC_INLINE Real decay(Real time, Real rate) {
    if constexpr (kSame<Real, f32>) return ptx::exp2_approx(time * (rate * kLog2E));
    return exp(time * rate);
  }
  static BC_INLINE Reals decays(Reals dt, Real rate) {
    BC_UNROLL for (int i = 0; i < Items; ++i) dt[i] = decay(dt[i], rate);
    return dt;
  }

  // This lane's place in a scan, and the value of the lane that comes `distance` before it.
  template <bool Backward>
  static BC_INLINE int place() {
    return (Backward ? ~threadIdx.x : threadIdx.x) % Lanes;
  }
  template <bool Backward>
  static BC_INLINE Real earlier(Real value, int distance) {
    return Backward ? shuffle(value, (threadIdx.x + distance) % kWarp)
                    : shuffle_up(value, distance);
  }
  // The sum of dt over the 2^k lanes that end with this one. A span's decay is one exponential of
  // that: in a product of its steps' decays, the bias of the hardware's ex2 would compound.
  template <bool Backward>
  static BC_INLINE Spans spans(const Reals& dt) {
    Spans times{};
    BC_UNROLL for (int i = 0; i < Items; ++i) times[0] += dt[i];
    BC_UNROLL for (int k = 0; k < kLevels; ++k) {
      times[k + 1] = times[k] + earlier<Backward>(times[k], 1 << k);
    }
    return times;
  }
  // Runs h = decays[i] * h + inputs[i] over the tile, from the first lane's `carried`. Returns h as
  // it enters this lane's steps, and leaves in `carried` what it is after them.
  template <bool Backward>
  static BC_INLINE Real enter(const Reals& decays, const Reals& inputs, const Spans& times,
                              Real rate, Real& carried) {
    const Real given = carried;
    carried = inputs[Backward ? Items - 1 : 0];
    BC_UNROLL for (int k = 1; k < Items; ++k) {
      const int i = Backward ? Items - 1 - k : k;
      carried = carried * decays[i] + inputs[i];
    }
    if (place<Backward>() == 0) carried += decay(times[0], rate) * given;
    if constexpr (Lanes == 1) return given;
    BC_UNROLL for (int k = 0; k < kLevels; ++k) {
      const Real left = decay(times[k], rate), before = earlier<Backward>(carried, 1 << k);
      if (place<Backward>() >= 1 << k) carried += left * before;
    }
    const Real entering = earlier<Backward>(carried, 1);
    return place<Backward>() == 0 ? given : entering;
  }
};

template <class C, int N>
BC_INLINE Pack<C, N> operator*(Pack<C, N> a, const Pack<C, N>& b) {
  BC_UNROLL for (int i = 0; i < N; ++i) a[i] *= b[i];
  return a;
}

// `state` [sequence, channel, n] carries h from tile to tile. `checkpoints` [batch, channel, tile,
// n], which may be null, keeps h as it enters each.
template <class T, class Run>
__global__ void __launch_bounds__(kSelectiveThreads, kHalf<T>&& Run::kWords ? 2 : 1)
    selective_scan(Selective<T> s, T* output, Wide<T>* state, Wide<T>* checkpoints) {
  const i64 line = (i64(blockIdx.x) * kSelectiveThreads + threadIdx.x) / Run::kLanes;
  const i64 width = s.groups * s.channels, sequence = line / width,
            channel = line - sequence * width;
  if (sequence >= s.sequences.count) return;
  const Sequences::Run span = s.sequences.of(sequence, kCheckpointSteps);
  const i64 batch = span.row, group = channel / s.channels;
  output += (batch * width + channel) * s.sequences.length;
  if (checkpoints) checkpoints += s.checkpoint(span, channel);
  const int states = s.states, lane = Run::template place<false>();
  state += line * states;
  const Wide<T>* entering = s.initial ? s.initial + line * states : state;
  for (int n = lane; (!s.initial || !span.chunks) && n < states; n += Run::kLanes)
    state[n] = s.initial ? entering[n] : 0;

  for (i64 tile = 0; tile < Run::tiles(span); ++tile, entering = state) {
    if (Run::kLanes > 1) __syncwarp();  // other lanes stored the state
    for (int n = lane; checkpoints && n < states; n += Run::kLanes)
      checkpoints[tile * states + n] = entering[n];
    if (Run::kLanes > 1) __syncwarp();
    const Run run = Run::in_tile(tile, span);
    const auto u = run.read(s.u.at(batch, channel)), dt = run.step_sizes(s, batch, channel);
    const auto driven = u * dt;
    auto y = s.D ? u * splat<Run::kItems>(s.D[channel]) : splat<Run::kItems>(Wide<T>(0));
    const auto times = Run::template spans<false>(dt);

    // Each n's operands are fetched an n ahead, since no load may pass the store of the state.
    const T *B = s.B.at(batch, group), *C = s.C.at(batch, group);
    const Wide<T>* rates = s.A + channel * states;
    decltype(run.fetch(B)) next_B, next_C;
    Wide<T> next_rate, next_h;
    auto fetch = [&](int n) {
      next_B = run.fetch(B), B += s.B.strides[2];
      next_C = run.fetch(C), C += s.C.strides[2];
      next_rate = rates[n], next_h = entering[n];
    };
    if (states) fetch(0);
    for (int n = 0; n < states; ++n) {
      const auto inputs = driven * run.unpack(next_B);
      const auto readout = run.unpack(next_C);
      const Wide<T> rate = next_rate;
      Wide<T> carried = next_h;
      if (n + 1 < states) fetch(n + 1);
      const auto decays = Run::decays(dt, rate);
      Wide<T> h = Run::template enter<false>(decays, inputs, times, rate, carried);
      BC_UNROLL for (int i = 0; i < Run::kItems; ++i) {
        h = decays[i] * h + inputs[i];
        y[i] += readout[i] * h;
      }
      if (lane == Run::kLanes - 1) state[n] = carried;
    }
    if (s.z.data) {
      const auto z = run.read(s.z.at(batch, channel));
      BC_UNROLL for (int i = 0; i < Run::kItems; ++i) y[i] *= z[i] * logistic<T>(z[i]);
    }
    run.write(output, y);
  }
}

template <class T>
struct SelectiveGradients {
  T *u, *delta, *z;
  Wide<T>* state;    // [sequence, channel, n]: in, of the last state; out, of the first
  Wide<T>* totals;   // [sequence, channel, n + 2], from zeros: of A, then of D and of the bias
  Wide<T>* partial;  // [split, batch, group, n, 2, step]: of B and of C
};

// A block walks back through the tiles for one split of a group's channels, a warp to a channel.
// It alone adds to its part of `partial`, in a fixed order.
template <class T, class Run>
__global__ void __launch_bounds__(kSelectiveThreads, kHalf<T>&& Run::kWords ? 2 : 1)
    selective_scan_backward(Selective<T> s, Strided<const T, 2> grad, const Wide<T>* checkpoints,
                            i64 per_split, SelectiveGradients<T> d) {
  using Real = Wide<T>;
  using Reals = typename Run::Reals;
  constexpr int kItems = Run::kItems;
  static_assert(Run::kTile == kSelectiveThreads);
  __shared__ Reals of_lane[2][kSelectiveThreads];
  const i64 slice = blockIdx.x / s.groups, group = blockIdx.x % s.groups;
  const i64 split = slice / s.sequences.count, sequence = slice % s.sequences.count;
  const Sequences::Run span = s.sequences.of(sequence, kCheckpointSteps);
  const i64 batch = span.row, length = s.sequences.length, width = s.groups * s.channels;
  const i64 part = s.sequences.offsets ? split * s.groups + group : blockIdx.x;
  const i64 begin = split * per_split, end = minimum(begin + per_split, s.channels);

  for (i64 tile = Run::tiles(span) - 1; tile >= 0; --tile) {
    for (i64 round = begin; round < end; round += kSelectiveWarps) {
      // A spare warp sees a sequence of no steps.
      const i64 member = round + threadIdx.x / kWarp;
      const i64 channel = group * s.channels + minimum(member, end - 1);
      const i64 line = sequence * width + channel, row = (batch * width + channel) * length;
      const bool present = member < end, leads = present && threadIdx.x % kWarp == 0;
      const Run run = Run::in_tile(tile, span, present);
      auto add_total = [&](i64 k, Real term) {
        term = warp_reduce(term, Plus());
        if (leads) d.totals[line * (s.states + 2) + k] += term;
      };

      const Reals dt = run.step_sizes(s, batch, channel);
      const Reals driven = run.read(s.u.at(batch, channel)) * dt;
      Reals g = run.read(grad.at(batch, channel));
      if (s.z.data) {
        const Reals z = run.read(s.z.at(batch, channel));
        BC_UNROLL for (int i = 0; i < kItems; ++i) g[i] *= z[i] * logistic<T>(z[i]);
      }
      const auto ahead = Run::template spans<false>(dt), back = Run::template spans<true>(dt);
      Reals y{}, d_driven{}, d_dt{};

      for (int n = 0; n < s.states; ++n) {
        const Real rate = s.A[channel * s.states + n];
        const Reals B = run.read(s.B.at(batch, group, n)), C = run.read(s.C.at(batch, group, n));
        const Reals decays = Run::decays(dt, rate), inputs = driven * B, seen = g * C;
        Real h[kItems + 1], unused = checkpoints[s.checkpoint(span, channel) + tile * s.states + n];
        h[0] = Run::template enter<false>(decays, inputs, ahead, rate, unused);
        BC_UNROLL for (int i = 0; i < kItems; ++i) h[i + 1] = decays[i] * h[i] + inputs[i];

        // d_before, the gradient of the h before a step, is decay * (the next d_before + g * C).
        Real carried = present ? d.state[line * s.states + n] : 0, d_rate = 0;
        Real d_before = Run::template enter<true>(decays, decays * seen, back, rate, carried);
        if (leads) d.state[line * s.states + n] = carried;
        Reals d_B, d_C;
        BC_UNROLL for (int i = kItems - 1; i >= 0; --i) {
          const Real d_h = d_before + seen[i];
          d_before = decays[i] * d_h;
          const Real d_exponent = d_before * h[i];
          d_rate += d_exponent * dt[i];
          d_dt[i] += d_exponent * rate;
          d_driven[i] += d_h * B[i];
          y[i] += C[i] * h[i + 1];
          d_B[i] = d_h * driven[i];
          d_C[i] = g[i] * h[i + 1];
        }
        add_total(n, d_rate);

        // Thread t sums step t of the tile over the warps.
        __syncthreads();  // the sums of the last n have been read
        of_lane[0][threadIdx.x] = d_B;
        of_lane[1][threadIdx.x] = d_C;
        __syncthreads();
        const i64 step = Run::origin(span) + tile * Run::kTile + threadIdx.x;
        if (step < span.first || step >= span.end) continue;
        BC_UNROLL for (int k = 0; k < 2; ++k) {
          Real& to = d.partial[((part * s.states + n) * 2 + k) * length + step];
          Real sum = round == begin ? 0 : to;
          BC_UNROLL for (int w = 0; w < kSelectiveWarps; ++w) {
            sum += of_lane[k][w * kWarp + threadIdx.x / kItems][threadIdx.x % kItems];
          }
          to = sum;
        }
      }

      const Reals u = run.read(s.u.at(batch, channel)),
                  delta = run.read(s.delta.at(batch, channel));
      const Real skip = s.D ? s.D[channel] : 0, bias = s.bias ? s.bias[channel] : 0;
      Reals d_u;
      Real d_skip = 0, d_bias = 0;
      BC_UNROLL for (int i = 0; i < kItems; ++i) {
        d_u[i] = d_driven[i] * dt[i] + skip * g[i];
        d_dt[i] = (d_dt[i] + d_driven[i] * u[i]) * (s.softplus ? logistic<T>(delta[i] + bias) : 1);
        d_bias += run.has(i) ? d_dt[i] : 0;
        d_skip += g[i] * u[i];
      }
      add_total(s.states, d_skip);
      add_total(s.states + 1, d_bias);
      run.write(d.u + row, d_u);
      run.write(d.delta + row, d_dt);
      if (s.z.data) {
        Reals z = run.read(s.z.at(batch, channel)), d_z = run.read(grad.at(batch, channel));
        BC_UNROLL for (int i = 0; i < kItems; ++i) {
          const Real open = logistic<T>(z[i]);
          d_z[i] *= (y[i] + skip * u[i]) * open * (1 + z[i] * (1 - open));
        }
        run.write(d.z + row, d_z);
      }
    }
  }
}

}  // namespace bc
