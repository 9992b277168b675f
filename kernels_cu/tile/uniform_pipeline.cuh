// A Pipeline for consumers that count their own turns, across tasks. The count stays in a uniform
// register only if no loop ends in a branch that some lanes take.
#pragma once

#include <ptx/roles.cuh>

#include "pipeline.cuh"

namespace bc::tile {

template <class S, int Count>
struct UniformPipeline : Pipeline<S, Count> {
  BC_INLINE void release(u32 turn, bool live = true) {
    __syncwarp();
    this->empty(turn).arrive_if(live & (threadIdx.x % kWarp == 0));
    ptx::reconverge();
  }
};

}  // namespace bc::tile
