// Prefix sums of counts over a block.
#pragma once

#include <collective.cuh>

namespace bc {

template <class T>
struct Prefix {
  T before, total;
};

// Over the first Warps warps. The whole block must call it, with a barrier between two calls.
template <int Warps, class T>
BC_INLINE Prefix<T> count_prefix(T count) {
  __shared__ T of_warp[Warps];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  T through = count;
  if (warp < Warps) {
    BC_UNROLL for (int step = 1; step < kWarp; step *= 2) {
      const T earlier = shuffle_up(through, step);
      if (lane >= step) through += earlier;
    }
    if (lane == kWarp - 1) of_warp[warp] = through;
  }
  __syncthreads();
  Prefix<T> prefix{through - count, 0};
  BC_UNROLL for (int w = 0; w < Warps; ++w) {
    if (w < warp) prefix.before += of_warp[w];
    prefix.total += of_warp[w];
  }
  return prefix;
}

}  // namespace bc
