#include <collective.cuh>

#include "items.cuh"

namespace bc {

constexpr int kNetworkThreads = 128;

// Sorts short rows in registers with a bitonic network. Lanes threads share a row, and each ends
// with Items neighbouring ranks, so that the most frequent exchanges stay inside a thread.
template <class T, int Lanes, int Items>
__global__ void __launch_bounds__(kNetworkThreads)
    network_sort(Ranked<T, u32> output, i64 rows, i32 n) {
  using Item = typename Ranked<T, u32>::Item;
  const i64 row = (i64(blockIdx.x) * kNetworkThreads + threadIdx.x) / Lanes;
  const int lane = threadIdx.x % Lanes;
  if (row >= rows) n = 0;

  Item items[Items];
  BC_UNROLL for (int i = 0; i < Items; ++i) {
    const int at = i * Lanes + lane;
    items[i] = at < n ? output.input.get(row, at) : Item::last();
  }

  // Rank r meets rank r ^ bits, and the one with `top`, the highest of those bits, takes the
  // larger.
  auto exchange = [&](int bits, int top) {
    Item others[Items];
    BC_UNROLL for (int i = 0; i < Items; ++i) {
      others[i] = items[i ^ bits % Items];
      if (top >= Items) others[i] = shuffle_xor(others[i], bits / Items);
    }
    BC_UNROLL for (int i = 0; i < Items; ++i) {
      const bool swaps = top >= Items ? (others[i] < items[i]) != bool(lane & top / Items)
                         : i & top    ? items[i] < others[i]
                                      : others[i] < items[i];
      if (swaps) items[i] = others[i];
    }
  };
  BC_UNROLL for (int level = 0; level < 8; ++level) {
    if (1 << level >= Lanes * Items) continue;
    exchange((2 << level) - 1, 1 << level);
    BC_UNROLL for (int bit = level - 1; bit >= 0; --bit) exchange(1 << bit, 1 << bit);
  }

  // Through shared memory, so that neighbouring lanes write neighbouring ranks. A slot of padding
  // for each thread spreads the banks.
  __shared__ Item sorted[kNetworkThreads][Items + 1];
  BC_UNROLL for (int i = 0; i < Items; ++i) sorted[threadIdx.x][i] = items[i];
  __syncwarp();
  BC_UNROLL for (int i = 0; i < Items; ++i) {
    const int rank = i * Lanes + lane;
    if (rank < n) output.put(row, rank, sorted[threadIdx.x - lane + rank / Items][rank % Items]);
  }
}

}  // namespace bc
