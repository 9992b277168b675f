// Many two-axis copies in one launch, described in its arguments.
#include <ptx/overlap.cuh>
#include <ptx/shared.cuh>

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
  u32 starts[Capacity + 1];  // each part's first place, then the number of places

  BC_INLINE int part_at(u32 place) const {
    int k = 0;
    BC_UNROLL for (int step = Capacity / 2; step; step /= 2) {
      if (starts[k + step] <= place) k += step;
    }
    return k;
  }
};

// Blocks come in rounds, and each round takes a like share of every part. Parts that interleave in
// the target then fill a cache line while it is still in L2. A place is a block of a round.
//
// The launches of one call touch different memory, so all but the first may start early and work at
// once. Each only has to end after the one before it.
template <class T, int Vec, int Unroll, int Capacity>
__global__ void __launch_bounds__(kMoveThreads)
    copy_many(const __grid_constant__ Copies<T, Capacity> copies) {
  ptx::let_next_kernel_start();
  const auto& starts = copies.starts;
  const u32 round = blockIdx.x / starts[Capacity], place = blockIdx.x % starts[Capacity];
  const int k = copies.part_at(place);
  const auto part = copies.parts[k];
  move_tile<Vec, Unroll>(
      part.packs, round * (starts[k + 1] - starts[k]) + place - starts[k],
      [&](const auto& at) { return load<Vec>(part.source + dot(at, part.source_strides)); },
      [&](i32, const auto& at, const auto& pack) {
        store(part.target + dot(at, part.target_strides), pack);
      });
  if (blockIdx.x == gridDim.x - 1) ptx::wait_for_previous_kernel();
}

// Parts that lie side by side and fill a dense matrix. A place is a column of packs, and a block is
// (columns, some rows): a thread keeps to one part, and the block writes one run of whole rows.
// Packs of under 8 bytes meet in shared memory, so that stores are 16 bytes wide.
template <class T, int Vec, int Unroll, int Capacity>
__global__ void __launch_bounds__(kMoveThreads)
    interleave(const __grid_constant__ Copies<T, Capacity> copies) {
  constexpr int kWide = 16 / sizeof(T);
  constexpr bool kStaged = Vec * sizeof(T) < 8;
  static_assert(Vec * Unroll % kWide == 0, "each block's run must start aligned");
  const int k = copies.part_at(threadIdx.x);
  const auto strides = copies.parts[k].source_strides;
  const i32 top = blockIdx.x * blockDim.y * Unroll, threads = blockDim.x * blockDim.y;
  const i32 rows = min(copies.parts[0].packs.axes[1].size - top, i32(blockDim.y * Unroll));
  const i32 thread = threadIdx.y * blockDim.x + threadIdx.x, count = rows * blockDim.x * Vec;
  const T* source = copies.parts[k].source + i32(threadIdx.x - copies.starts[k]) * Vec * strides[0];
  T* target = copies.parts[0].target + top * blockDim.x * Vec;
  T* tile = kStaged ? ptx::dynamic_shared<T>() : target;

  // Rows past the end repeat the last, which spares each load a predicate.
  Words<T, Vec> held[Unroll];
  const i64 pitch = strides[1] * i64(sizeof(T));
  const char* first = reinterpret_cast<const char*>(source) + top * pitch;
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    const u32 row = min(i32(threadIdx.y + u * blockDim.y), rows - 1);
    held[u] = *reinterpret_cast<const Words<T, Vec>*>(first + row * pitch);
  }
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    const i32 at = (thread + u * threads) * Vec;
    if (kStaged || at < count) store(tile + at, bit_cast<Pack<T, Vec>>(held[u]));
  }
  if constexpr (kStaged) {
    __syncthreads();
    BC_UNROLL for (int u = 0; u < Vec * Unroll / kWide; ++u) {
      const i32 at = (thread + u * threads) * kWide;
      if (at + kWide <= count) store(target + at, load<kWide>(tile + at));
    }
    if (const i32 at = count / kWide * kWide + thread; at < count) target[at] = tile[at];
  }
}

}  // namespace bc
