// Many two-axis copies in one launch, described in its arguments.
#include <ptx/overlap.cuh>

#include "moving.cuh"

namespace bc {

template <class T, int Capacity>
struct Copies {
  struct Part {
    T* target;
    const T* source;
    Shape<i32, 2> packs;
    Array<i32, 2> target_strides, source_strides;
  } parts[Capacity];
  u32 starts[Capacity + 1];  // each part's first block in a round, then the round's length
};

// Blocks come in rounds, and each round takes a like share of every part. Parts that interleave in
// the target then fill a cache line while it is still in L2.
//
// The launches of one call touch different memory, so all but the first may start early and work at
// once. Each only has to end after the one before it.
template <class T, int Vec, int Unroll, int Capacity>
__global__ void __launch_bounds__(kMoveThreads)
    copy_many(const __grid_constant__ Copies<T, Capacity> copies) {
  ptx::let_next_kernel_start();
  const auto& starts = copies.starts;
  const u32 round = blockIdx.x / starts[Capacity], place = blockIdx.x % starts[Capacity];
  int k = 0;
  BC_UNROLL for (int step = Capacity / 2; step; step /= 2) {
    if (starts[k + step] <= place) k += step;
  }
  const auto part = copies.parts[k];
  move_tile<Vec, Unroll>(
      part.packs, round * (starts[k + 1] - starts[k]) + place - starts[k],
      [&](const auto& at) { return load<Vec>(part.source + dot(at, part.source_strides)); },
      [&](i32, const auto& at, const auto& pack) {
        store(part.target + dot(at, part.target_strides), pack);
      });
  if (blockIdx.x == gridDim.x - 1) ptx::wait_for_previous_kernel();
}

}  // namespace bc
