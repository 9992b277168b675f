#include <shape.cuh>

#include "bisect.cuh"

namespace bc {

constexpr int kSearchThreads = 256, kSearches = 4;

// Searches each row of `values`, a dense matrix of `shape`, in that row of `sorted`.
template <class T, class Out, bool Right, class Index>
__global__ void __launch_bounds__(kSearchThreads)
    search_rows(Shape<Index, 2> shape, const T* sorted, i64 n, const T* values, Out* output) {
  const Index first = Index(blockIdx.x) * kSearchThreads * kSearches + threadIdx.x;
  Array<const T*, kSearches> rows;
  Array<Wide<T>, kSearches> x;
  BC_UNROLL for (int i = 0; i < kSearches; ++i) {
    const Index at = first + i * kSearchThreads < shape.count ? first + i * kSearchThreads : 0;
    rows[i] = sorted + shape.axes[0].quotient(at) * n;
    x[i] = widen(values[at]);
  }
  const auto found = bisect<Right>(rows, n, x);
  BC_UNROLL for (int i = 0; i < kSearches; ++i) {
    if (first + i * kSearchThreads < shape.count) output[first + i * kSearchThreads] = found[i];
  }
}

}  // namespace bc
