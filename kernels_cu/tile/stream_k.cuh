// Stream-K, for a product whose last wave of tiles would leave SMs idle.
#pragma once

#include "mma.cuh"
#include "split_k.cuh"

namespace bc::tile {

// A scheduler of one product. The steps of the first `streamed` tiles are dealt evenly, `share` to
// a block, and the other tiles are taken whole. The block that has a tile's last step adds to it
// the sums of the blocks before, in order. Those started earlier and wait for nothing, so it cannot
// deadlock.
template <class Grid, int StepDepth>
struct StreamK {
  static constexpr int kCluster = 1;
  static constexpr bool kRagged = false;
  static constexpr u32 splits = 1;
  static_assert(Grid::kCluster == 1);
  i32 rows, columns, depth;
  u32 streamed, share;  // which is less than a tile's steps
  f32* partials;        // a tile for each block
  volatile u32* ready;  // for each of their warps; it starts at 0
  u32 warps;

  BC_INLINE void init(SplitBarriers&, u32) const {}

  BC_INLINE Task part(u32 n, u32 first, u32 end) const {
    const i32 k = first * StepDepth;
    return Grid::place({0, {0, rows}, {k, min(i32(end * StepDepth), depth) - k}, columns}, n);
  }

  // A share may end within one tile and start within the one before. Others wait for its end.
  BC_INLINE void each(auto work) const {
    const u32 steps = ceil_div<u32>(depth, StepDepth), count = Grid::count(rows, columns);
    const u32 first = blockIdx.x * share;
    u32 end = min(first + share, streamed * steps), whole = streamed + blockIdx.x;
    while (end > first || whole < count) {
      u32 n = whole, from = 0, to = steps;
      if (end > first) {
        n = (end - 1) / steps, from = max(first, n * steps) - n * steps, to = end - n * steps;
        end -= to - from;
      } else {
        whole += gridDim.x;
      }
      work(part(n, from, to));
    }
  }
  BC_INLINE i32 result_row(const Task&, i32 row) const { return row; }

  // Whether this warp now has whole sums.
  template <class Sums>
  BC_INLINE bool join(Sums& sums, const Task& task, SplitBarriers&, void*, u32 warp) const {
    constexpr int kPacks = sizeof(Sums) / 16;
    auto& values = reinterpret_cast<f32(&)[4 * kPacks]>(sums.values);
    const u32 lane = threadIdx.x % kWarp, own = blockIdx.x * warps + warp;
    auto pack = [&](u32 slot, int i) {
      return partials + 4 * ((slot * kPacks + i) * kWarp + lane);
    };
    if (uniform(task.depth.first + task.depth.count) < depth) {
      BC_UNROLL for (int i = 0; i < kPacks; ++i) {
        store(pack(own, i),
              Pack<f32, 4>{values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]});
      }
      __threadfence();
      __syncwarp();
      if (lane == 0) ready[own] = 1;
      return false;
    }
    const u32 before = ceil_div<u32>(uniform(task.depth.first), share * StepDepth);
    _Pragma("unroll 1") for (u32 slot = own - before * warps; slot != own; slot += warps) {
      while (!ready[slot]) __nanosleep(32);
      __threadfence();
      BC_UNROLL for (int i = 0; i < kPacks; ++i) {
        const Pack<f32, 4> four = load<4>(pack(slot, i));
        BC_UNROLL for (int j = 0; j < 4; ++j) values[4 * i + j] += four[j];
      }
    }
    return true;
  }
};

}  // namespace bc::tile
