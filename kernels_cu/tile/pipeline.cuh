// A ring of stages in shared memory, which producers fill and consumer warps use.
#pragma once

#include <ptx/barrier.cuh>

namespace bc::tile {

// Turn t uses stage t % Count, in phase t / Count of its two barriers. Turns carry on from tile to
// tile. Where the Cluster's blocks multicast, a stage is empty once all of them have released it.
template <class S, int Count, int Cluster = 1>
class Pipeline {
 public:
  using Stage = S;

  // One thread calls it. `arrivals` fill a stage, and `releases` from each block empty it.
  BC_INLINE void init(u32 arrivals, u32 releases) {
    BC_UNROLL for (int i = 0; i < Count; ++i) {
      full_[i].init(arrivals), empty_[i].init(releases * Cluster);
    }
  }

  // A producer acquires a stage, writes it, and arrives at `full`.
  BC_INLINE Stage& acquire(u32 turn) {
    empty(turn).wait(turn / Count - 1);
    return stages_[turn % Count];
  }
  BC_INLINE ptx::Barrier& full(u32 turn) { return full_[turn % Count]; }
  BC_INLINE ptx::Barrier& empty(u32 turn) { return empty_[turn % Count]; }

  // Waits until all before `turn` is released. Then no copy is in flight, and no other block will
  // arrive here, so this one may exit.
  BC_INLINE void drain(u32 turn) {
    _Pragma("unroll 1") for (int i = 0; i < Count; ++i) acquire(turn + i);
  }

  // A whole consumer warp waits for a stage, reads it, and releases it.
  BC_INLINE const Stage& wait(u32 turn) {
    full(turn).wait(turn / Count);
    return stages_[turn % Count];
  }
  // For one that has waited already.
  BC_INLINE const Stage& peek(u32 turn) const { return stages_[turn % Count]; }
  BC_INLINE void release(u32 turn, bool live = true) {
    const u32 lane = threadIdx.x % kWarp;
    __syncwarp();
    if (lane >= (live ? Cluster : 0)) return;
    if constexpr (Cluster > 1)
      empty(turn).arrive_in_block(lane);
    else
      empty(turn).arrive();
  }
  // Where lanes read a stage by plain loads, each releases it: racecheck does not follow a warp's.
  BC_INLINE void release_by_lane(u32 turn) { empty(turn).arrive(); }

 private:
  Stage stages_[Count];
  ptx::Barrier full_[Count], empty_[Count];
};

}  // namespace bc::tile
