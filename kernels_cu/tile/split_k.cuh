// Split-K, for a product with too few tiles to fill the GPU (sm_90a alone).
#pragma once

#include <ptx/cluster_sums.cuh>

#include "scheduler.cuh"

namespace bc::tile {

struct SplitBarriers {
  ptx::Barrier vacated, received;
};

// A scheduler of one product. If `splits` is more than 1, that many blocks form a cluster, which
// makes a single tile: each sums `share` of the depth, and none is left without any. Each consumer
// warp's sums are then added in one of the blocks, in a fixed order, so `splits` divides those
// warps.
template <class Grid>
struct SplitK {
  static constexpr int kCluster = 1;
  static constexpr bool kRagged = false;
  static_assert(Grid::kCluster == 1);
  i32 rows, columns, depth, share;
  u32 splits;

  BC_INLINE void init(SplitBarriers& barriers, u32 warps) const {
    if (splits == 1) return;
    barriers.vacated.init(warps * splits), barriers.received.init(warps - warps / splits);
  }

  BC_INLINE Task task(u32 n) const {
    const i32 first = blockIdx.x % splits * share;
    return Grid::place({0, {0, rows}, {first, min(share, depth - first)}, columns}, n);
  }
  BC_INLINE Task first() const { return task(blockIdx.x / splits); }
  BC_INLINE void each(auto work) const {
    for (u32 n = blockIdx.x / splits; n < Grid::count(rows, columns); n += gridDim.x) work(task(n));
  }
  BC_INLINE i32 result_row(const Task&, i32 row) const { return row; }

  // Whether this warp now has whole sums. The shares pass through `stages`, once every warp of the
  // cluster is done with those; they need room for as many warps' sums as `received` counts.
  template <class Sums>
  BC_INLINE bool join(Sums& sums, const Task&, SplitBarriers& barriers, void* stages,
                      u32 warp) const {
    if (splits == 1) return true;
    constexpr int kPacks = sizeof(Sums) / 16;
    using Slot = Pack<f32, 4>[kPacks][kWarp];
    auto& values = reinterpret_cast<f32(&)[4 * kPacks]>(sums.values);
    const u32 lane = threadIdx.x % kWarp, rank = blockIdx.x % splits, owner = warp % splits;
    Slot* slots = static_cast<Slot*>(stages) + warp / splits * (splits - 1);
    __syncwarp();
    if (lane < splits) barriers.vacated.arrive_in_block(lane);
    barriers.vacated.wait(0);
    if (rank != owner) {
      ptx::send_to_block(slots[rank - (rank > owner)], values, barriers.received, owner);
      return false;
    }
    barriers.received.wait(0);
    _Pragma("unroll 1") for (u32 other = 0; other < splits - 1; ++other) {
      BC_UNROLL for (int i = 0; i < kPacks; ++i) {
        const Pack<f32, 4> four = load<4>(slots[other][i][lane].items);
        BC_UNROLL for (int j = 0; j < 4; ++j) values[4 * i + j] += four[j];
      }
    }
    return true;
  }
};

}  // namespace bc::tile
