#include <shape.cuh>

#include "bisect.cuh"

namespace bc {

constexpr int kSearchThreads = 256, kSearches = 4;

// Where the first steps of `bisect` lead. `node` is a 1, then a bit for each step: 1 if it went up.
BC_INLINE i64 reached(u32 node, i64 n) {
  i64 at = 0;
  for (int bit = 30 - __clz(node); bit >= 0; --bit, n /= 2) at += node >> bit & 1 ? n - n / 2 : 0;
  return at;
}

// Searches each row of `values`, a dense matrix of `shape`, in that row of `sorted`. If there is
// one row, its first Levels steps may go through a tree in shared memory, where a warp's scattered
// reads cost a few cycles and not one for each cache line. A block then stays for several Rounds.
template <class T, class Out, bool Right, class Index, int Levels, int Rounds>
__global__ void __launch_bounds__(kSearchThreads)
    search_rows(Shape<Index, 2> shape, const T* sorted, i64 n, const T* values, Out* output) {
  constexpr u32 kLeaves = 1 << Levels;
  __shared__ Wide<T> middles[kLeaves];
  __shared__ i64 leaves[kLeaves];
  if constexpr (Levels > 0) {
    for (u32 node = threadIdx.x; node < kLeaves; node += kSearchThreads) {
      if (node) middles[node] = widen(sorted[reached(node, n) + (n >> 32 - __clz(node))]);
      leaves[node] = reached(kLeaves + node, n);
    }
    __syncthreads();
  }
  _Pragma("unroll 1") for (int round = 0; round < Rounds; ++round) {
    const i64 first = (i64(blockIdx.x) * Rounds + round) * kSearchThreads * kSearches + threadIdx.x;
    if (first >= shape.count) return;
    Array<const T*, kSearches> rows;
    Array<Wide<T>, kSearches> x;
    Array<i64, kSearches> passed = {};
    BC_UNROLL for (int i = 0; i < kSearches; ++i) {
      const Index at = first + i * kSearchThreads < shape.count ? first + i * kSearchThreads : 0;
      rows[i] = Levels ? sorted : sorted + shape.axes[0].quotient(at) * n;
      x[i] = widen(values[at]);
    }
    if constexpr (Levels > 0) {
      BC_UNROLL for (int i = 0; i < kSearches; ++i) {
        u32 node = 1;
        BC_UNROLL for (int level = 0; level < Levels; ++level) node +=
            node + lies_past<Right>(x[i], middles[node]);
        rows[i] += passed[i] = leaves[node - kLeaves];
      }
    }
    const auto found = bisect<Right>(rows, n >> Levels, x);
    BC_UNROLL for (int i = 0; i < kSearches; ++i) {
      const i64 at = first + i * kSearchThreads;
      if (at < shape.count) output[at] = passed[i] + found[i];
    }
  }
}

}  // namespace bc
