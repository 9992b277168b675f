#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kShuffleThreads = 256;

// Between `planar`, (planes, R, R, height, width), and `shuffled`, (planes, height, R, width, R). A
// thread moves a pack of N from each of R planes, and interleaves them in registers.
// `work` is (packs of a row, R, height, planes).
template <class T, int R, int N, bool Shuffle, class Index>
__global__ void __launch_bounds__(kShuffleThreads)
    pixel_shuffle(Shape<Index, 4> work, T* planar, T* shuffled) {
  Index n = Index(blockIdx.x) * kShuffleThreads + threadIdx.x, at[4];
  if (n >= work.count) return;
  work.split(n, at);
  const i64 width = i64(work.axes[0].size) * N, plane = width * work.axes[2].size;
  planar += (i64(at[3]) * R + at[1]) * R * plane + at[2] * width + i64(at[0]) * N;
  shuffled += i64(n) * R * N;
  Pack<T, N> from[R], to[R];
  BC_UNROLL for (int j = 0; j < R; ++j) from[j] =
      load<N>(Shuffle ? planar + j * plane : shuffled + j * N);
  BC_UNROLL for (int k = 0; k < R * N; ++k) {
    if constexpr (Shuffle)
      to[k / N][k % N] = from[k % R][k / R];
    else
      to[k % R][k / R] = from[k / N][k % N];
  }
  BC_UNROLL for (int j = 0; j < R; ++j)
      store(Shuffle ? shuffled + j * N : planar + j * plane, to[j]);
}

}  // namespace bc
