#include <shape.cuh>

#include "bisect.cuh"

namespace bc {

constexpr int kSearchThreads = 512, kSearches = 4;

// Where the first steps of `bisect` lead. `node` is a 1, then a bit for each step: 1 if it went up.
BC_INLINE i64 reached(u32 node, i64 n) {
  i64 at = 0;
  for (int bit = 30 - __clz(node); bit >= 0; --bit, n /= 2) at += node >> bit & 1 ? n - n / 2 : 0;
  return at;
}

// Searches each row of `values`, a dense matrix of `shape`, in that row of `sorted`. If there is
// one row, its first Levels steps may go through a tree in shared memory, where a warp's scattered
// reads cost a few cycles and not one for each cache line.
template <class T, class Out, bool Right, class Index, int Levels>
__global__ void __launch_bounds__(kSearchThreads, 2)
    search_rows(Shape<Index, 2> shape, const T* sorted, i64 n, const T* values, Out* output) {
  constexpr int kTile = kSearchThreads * kSearches;
  __shared__ Wide<T> middles[1 << Levels];
  if constexpr (Levels > 0) {
    for (u32 node = 1 + threadIdx.x; node < 1 << Levels; node += kSearchThreads)
      middles[node] = widen(sorted[reached(node, n) + (n >> 32 - __clz(node))]);
    __syncthreads();
  }
  const i64 step = i64(gridDim.x) * kTile;
  for (i64 first = i64(blockIdx.x) * kTile + threadIdx.x; first < shape.count; first += step) {
    Array<const T*, kSearches> rows;
    Array<Wide<T>, kSearches> x;
    Array<Index, kSearches> passed = {};
    BC_UNROLL for (int i = 0; i < kSearches; ++i) {
      const Index at = first + i * kSearchThreads < shape.count ? first + i * kSearchThreads : 0;
      x[i] = widen(values[at]);
      u32 node = 1;
      BC_UNROLL for (int level = 0; level < Levels; ++level) {
        const bool up = lies_past<Right>(x[i], middles[node]);
        const Index left = Index(n) >> level;
        node += node + up, passed[i] += up ? left - left / 2 : 0;
      }
      rows[i] = sorted + (Levels ? passed[i] : shape.axes[0].quotient(at) * n);
    }
    const auto found = bisect<Right>(rows, n >> Levels, x);
    BC_UNROLL for (int i = 0; i < kSearches; ++i) {
      const i64 at = first + i * kSearchThreads;
      if (at < shape.count) output[at] = passed[i] + found[i];
    }
  }
}

}  // namespace bc
