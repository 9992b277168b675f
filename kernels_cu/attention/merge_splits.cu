// Finishes the sequences that splits.cuh cut into parts: each part weighs mass * exp(lse).
#include <ptx/overlap.cuh>

#include "softmax.cuh"
#include "splits.cuh"

namespace bc {

constexpr int kMergeWarps = 16, kMergeUnroll = 8;

// Four columns of a softmax's weighted sum, over some of the keys.
struct State {
  Pack<f32, 4> sums;
  f32 peak, total;

  // Adds part(i) for i = first, first + step... below end. Loads go out kMergeUnroll at a time.
  BC_INLINE void add(int first, int step, int end, auto part) {
    for (; first < end; first += kMergeUnroll * step) {
      State parts[kMergeUnroll];
      f32 top = peak;
      BC_UNROLL for (int u = 0; u < kMergeUnroll; ++u) {
        parts[u] = first + u * step < end ? part(first + u * step) : State{{}, lowest<f32>(), 0};
      }
      BC_UNROLL for (const State& other : parts) top = fmax(top, other.peak);
      const f32 offset = softmax_offset(top), mine = exp_approx(peak - offset);
      BC_UNROLL for (f32& sum : sums.items) sum *= mine;
      peak = top, total *= mine;
      BC_UNROLL for (const State& other : parts) {
        const f32 its = exp_approx(other.peak - offset);
        BC_UNROLL for (int i = 0; i < 4; ++i) sums[i] += other.sums[i] * its;
        total += other.total * its;
      }
    }
  }
};

// A team of `sharers` warps takes one query, 128 columns at a time, and shares its parts. A block
// has several teams, since launching a block for each would take longer than their work. Teams of
// more than one warp must have a row of the grid for each 128 columns.
template <class T>
__global__ void __launch_bounds__(kMergeWarps* kWarp, 1)
    merge_splits(Splits splits, i32 batch, i32 queries, i32 size, i32 sharers, T* output) {
  const int warp = threadIdx.x / kWarp, sharer = warp % sharers;
  const u32 all = blockIdx.x * (blockDim.x / kWarp / sharers) + warp / sharers;
  const int b = all / queries, query = all % queries;
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();
  const auto [first, count] = load<2>(splits.slots[minimum(b, batch - 1)].items).items;
  if (count == 1 && sharers == 1) return;

  _Pragma("unroll 1") for (int start = blockIdx.y * 128; start < size; start += gridDim.y * 128) {
    const int column = start + threadIdx.x % kWarp * 4;
    const bool live = b < batch && count > 1 && column < size;
    State state{{}, lowest<f32>(), 0};
    state.add(first + sharer, sharers, live ? first + count : 0, [&](int slot) {
      const i64 row = i64(slot) * queries + query;
      const auto [lse, mass] = load<2>(splits.statistics[row].items).items;
      return State{load<4>(splits.outputs + row * size + column), lse, mass};
    });
    if (sharers > 1) {
      State* own = ptx::dynamic_shared<State>() + threadIdx.x;
      *own = state;
      __syncthreads();
      if (!sharer) state.add(1, 1, sharers, [&](int other) { return own[other * kWarp]; });
    }
    if (sharer || !live) continue;
    const f32 by = state.total == 0 ? 0 : 1 / state.total;
    BC_UNROLL for (f32& sum : state.sums.items) sum *= by;
    store(output + i64(all) * size + column, convert_pack<T>(state.sums));
  }
}

}  // namespace bc
