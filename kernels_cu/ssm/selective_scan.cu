// Mamba-1. For each channel and each n: h = exp(dt * A[n]) * h + dt * u * B[n], y = sum(C[n] * h).
//
// A channel's lanes share a tile of steps. Each composes its own steps into one affine map, and a
// warp scan joins the maps, so the sequence is walked a tile at a time and h never leaves
// registers.
#include <block_scan.cuh>
#include <functions/elementary.cuh>

#include "../scan/scanners.cuh"
#include "sequence.cuh"

namespace bc {

constexpr int kSelectiveThreads = 256, kSelectiveWarps = kSelectiveThreads / kWarp;

// Sequences are dense along time. z, D, bias and initial may be null.
template <class T>
struct Selective {
  i64 batches, groups, channels, states, length;  // channels: in each group
  Strided<const T, 2> u, delta, z;
  Strided<const T, 3> B, C;
  const Wide<T>*A, *D, *bias, *initial;
  bool softplus;
};

// One lane's Items steps of one channel. If Whole, they are one aligned pack, or all past the end.
template <class T, int Lanes, int Items, bool Whole>
struct Run {
  using Real = Wide<T>;
  using Reals = Pack<Real, Items>;
  using Map = Affine<Real, i32>;
  static constexpr int kItems = Items, kLanes = Lanes, kTile = Lanes * Items;
  i64 first;
  int live;  // how many of the steps are in the sequence

  static BC_INLINE Run in_tile(i64 tile, i64 length) {
    const i64 first = tile * kTile + threadIdx.x % Lanes * Items;
    return {first, int(maximum(minimum(length - first, i64(Items)), i64(0)))};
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
    return convert_pack<Real>(pack);
  }
  BC_INLINE void write(T* line, const Reals& values) const {
    const auto pack = convert_pack<T>(values);
    if constexpr (Whole) {
      if (live) store(line + first, pack);
    } else {
      BC_UNROLL for (int i = 0; i < Items; ++i) {
        if (i < live) line[first + i] = pack[i];
      }
    }
  }
  // dt is 0 past the end, which leaves h as it is.
  BC_INLINE Reals step_sizes(const Selective<T>& s, i64 batch, i64 channel) const {
    Reals dt = read(s.delta.at(batch, channel));
    const Real bias = s.bias ? s.bias[channel] : 0;
    BC_UNROLL for (int i = 0; i < Items; ++i) {
      dt[i] = i >= live ? 0 : s.softplus ? softplus(dt[i] + bias) : dt[i] + bias;
    }
    return dt;
  }
  static BC_INLINE Reals decays(Reals dt, Real rate) {
    BC_UNROLL for (int i = 0; i < Items; ++i) {
      if constexpr (kSame<Real, f32>)
        dt[i] = ptx::exp2_approx(dt[i] * (rate * kLog2E));
      else
        dt[i] = exp(dt[i] * rate);
    }
    return dt;
  }
  // Runs h = decays[i] * h + inputs[i] over the tile, forward or Backward, from `carried`. Returns
  // h as it enters this lane's steps, and leaves in `carried` what it is after the tile.
  template <bool Backward>
  static BC_INLINE Real enter(const Reals& decays, const Reals& inputs, Real& carried) {
    Map own{decays[Backward ? Items - 1 : 0], inputs[Backward ? Items - 1 : 0]};
    BC_UNROLL for (int k = 1; k < Items; ++k) {
      const int i = Backward ? Items - 1 - k : k;
      own = {own.factor * decays[i], own.term * decays[i] + inputs[i]};
    }
    if (Backward) own = shuffle_xor(own, Lanes - 1);
    const auto [before, total] = warp_scan(own, Map::identity(), Merge<Map>(), Lanes);
    const Real entering = before.factor * carried + before.term;
    carried = total.factor * carried + total.term;
    return Backward ? shuffle_xor(entering, Lanes - 1) : entering;
  }
};

template <class C, int N>
BC_INLINE Pack<C, N> operator*(Pack<C, N> a, const Pack<C, N>& b) {
  BC_UNROLL for (int i = 0; i < N; ++i) a[i] *= b[i];
  return a;
}

// `state` [batch, channel, n] carries h from tile to tile. `checkpoints` [batch, channel, tile, n],
// which may be null, keeps h as it enters each.
template <class T, class Run>
__global__ void __launch_bounds__(kSelectiveThreads)
    selective_scan(Selective<T> s, T* output, Wide<T>* state, Wide<T>* checkpoints) {
  const i64 line = (i64(blockIdx.x) * kSelectiveThreads + threadIdx.x) / Run::kLanes;
  const i64 width = s.groups * s.channels, batch = line / width, channel = line - batch * width;
  if (batch >= s.batches) return;
  const i64 group = channel / s.channels, tiles = ceil_div<i64>(s.length, Run::kTile);
  const Wide<T>* entering = s.initial ? s.initial + line * s.states : nullptr;
  state += line * s.states;

  for (i64 tile = 0; tile < tiles; ++tile, entering = state) {
    const Run run = Run::in_tile(tile, s.length);
    const auto u = run.read(s.u.at(batch, channel)), dt = run.step_sizes(s, batch, channel);
    const auto driven = u * dt;
    auto y = s.D ? u * splat<Run::kItems>(s.D[channel]) : splat<Run::kItems>(Wide<T>(0));
    _Pragma("unroll 2") for (int n = 0; n < s.states; ++n) {
      const auto inputs = driven * run.read(s.B.at(batch, group, n));
      const auto readout = run.read(s.C.at(batch, group, n));
      const auto decays = Run::decays(dt, s.A[channel * s.states + n]);
      const Wide<T> entered = entering ? entering[n] : 0;
      Wide<T> carried = entered, h = Run::template enter<false>(decays, inputs, carried);
      BC_UNROLL for (int i = 0; i < Run::kItems; ++i) {
        h = decays[i] * h + inputs[i];
        y[i] += readout[i] * h;
      }
      // Every lane stores the same bits, so each reads back its own store. All read before any
      // stores, because the scan's shuffles lie between.
      state[n] = carried;
      if (checkpoints) checkpoints[(line * tiles + tile) * s.states + n] = entered;
    }
    if (s.z.data) {
      const auto z = run.read(s.z.at(batch, channel));
      BC_UNROLL for (int i = 0; i < Run::kItems; ++i) y[i] *= z[i] * logistic<T>(z[i]);
    }
    run.write(output + line * s.length, y);
    if (Run::kLanes > 1) __syncwarp();
  }
}

template <class T>
struct SelectiveGradients {
  T *u, *delta, *z;
  Wide<T>* state;    // [batch, channel, n]: in, of the last state; out, of the first
  Wide<T>* totals;   // [batch, channel, n + 2], from zeros: of A, then of D and of the bias
  Wide<T>* partial;  // [split, batch, group, n, 2, tiles * kTile]: of B and of C
};

// A block walks back through the tiles for one split of a group's channels, a warp to a channel.
// It alone adds to its part of `partial`, in a fixed order.
template <class T, class Run>
__global__ void __launch_bounds__(kSelectiveThreads)
    selective_scan_backward(Selective<T> s, Strided<const T, 2> grad, const Wide<T>* checkpoints,
                            i64 per_split, SelectiveGradients<T> d) {
  using Real = Wide<T>;
  using Reals = typename Run::Reals;
  constexpr int kItems = Run::kItems;
  static_assert(Run::kTile == kSelectiveThreads);
  __shared__ Reals of_lane[2][kSelectiveThreads];
  const i64 slice = blockIdx.x / s.groups, group = blockIdx.x % s.groups;
  const i64 split = slice / s.batches, batch = slice % s.batches;
  const i64 tiles = ceil_div<i64>(s.length, Run::kTile), padded = tiles * Run::kTile;
  const i64 begin = split * per_split, end = minimum(begin + per_split, s.channels);

  for (i64 tile = tiles - 1; tile >= 0; --tile) {
    for (i64 round = begin; round < end; round += kSelectiveWarps) {
      // A spare warp sees a sequence of no steps.
      const i64 member = round + threadIdx.x / kWarp;
      const i64 channel = group * s.channels + minimum(member, end - 1);
      const i64 line = batch * s.groups * s.channels + channel;
      const bool present = member < end, leads = present && threadIdx.x % kWarp == 0;
      const Run run = Run::in_tile(tile, present ? s.length : 0);
      auto add_total = [&](i64 k, Real part) {
        part = warp_reduce(part, Plus());
        if (leads) d.totals[line * (s.states + 2) + k] += part;
      };

      const Reals dt = run.step_sizes(s, batch, channel);
      const Reals driven = run.read(s.u.at(batch, channel)) * dt;
      Reals g = run.read(grad.at(batch, channel));
      if (s.z.data) {
        const Reals z = run.read(s.z.at(batch, channel));
        BC_UNROLL for (int i = 0; i < kItems; ++i) g[i] *= z[i] * logistic<T>(z[i]);
      }
      Reals y{}, d_driven{}, d_dt{};

      for (int n = 0; n < s.states; ++n) {
        const Real rate = s.A[channel * s.states + n];
        const Reals B = run.read(s.B.at(batch, group, n)), C = run.read(s.C.at(batch, group, n));
        const Reals decays = Run::decays(dt, rate), inputs = driven * B, seen = g * C;
        Real h[kItems + 1], unused = checkpoints[(line * tiles + tile) * s.states + n];
        h[0] = Run::template enter<false>(decays, inputs, unused);
        BC_UNROLL for (int i = 0; i < kItems; ++i) h[i + 1] = decays[i] * h[i] + inputs[i];

        // d_before, the gradient of the h before a step, is decay * (the next d_before + g * C).
        Real carried = present ? d.state[line * s.states + n] : 0, d_rate = 0;
        Real d_before = Run::template enter<true>(decays, decays * seen, carried);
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
        BC_UNROLL for (int k = 0; k < 2; ++k) {
          Real& to = d.partial[((blockIdx.x * s.states + n) * 2 + k) * padded + tile * Run::kTile +
                               threadIdx.x];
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
        d_bias += i < run.live ? d_dt[i] : 0;
        d_skip += g[i] * u[i];
      }
      add_total(s.states, d_skip);
      add_total(s.states + 1, d_bias);
      run.write(d.u + line * s.length, d_u);
      run.write(d.delta + line * s.length, d_dt);
      if (s.z.data) {
        Reals z = run.read(s.z.at(batch, channel)), d_z = run.read(grad.at(batch, channel));
        BC_UNROLL for (int i = 0; i < kItems; ++i) {
          const Real open = logistic<T>(z[i]);
          d_z[i] *= (y[i] + skip * u[i]) * open * (1 + z[i] * (1 - open));
        }
        run.write(d.z + line * s.length, d_z);
      }
    }
  }
}

}  // namespace bc
