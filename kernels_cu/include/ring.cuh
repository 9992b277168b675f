// Stages in shared memory that one warp has TMA fill, and that the others use (sm_90a).
// Turn t of a block uses stage t % Count, in phase t / Count of its barriers.
#pragma once

#include <collective.cuh>
#include <ptx/tensor_copy.cuh>
#include <swizzled_tile.cuh>

namespace bc {

template <class Stage, int Count>
struct Ring {
  Stage stages[Count];
  ptx::TensorMap drafts[2];
  ptx::Barrier filled[Count], freed[Count];

  // The whole block calls it. `users` is a number of warps.
  BC_INLINE void init(u32 users) {
    if (threadIdx.x < Count) filled[threadIdx.x].init(1), freed[threadIdx.x].init(users);
    __syncthreads();
  }

  // One thread calls it. `copy(stage, arrived)` must bring every byte of the stage.
  BC_INLINE void fill(u32 turn, auto copy) {
    const u32 place = turn % Count;
    freed[place].wait(turn / Count - 1);
    filled[place].arrive_expecting(sizeof(Stage));
    copy(stages[place], filled[place]);
  }

  BC_INLINE const Stage& await(u32 turn) {
    filled[turn % Count].wait(turn / Count);
    return stages[turn % Count];
  }

  BC_INLINE void release(u32 turn) {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) freed[turn % Count].arrive();
  }
};

// This block's two tensor maps. `room` has 128 bytes more than all blocks' need.
BC_INLINE ptx::TensorMap* own_maps(u8* room) {
  return aligned<ptx::TensorMap, 128>(room) + 2 * blockIdx.x;
}

}  // namespace bc
