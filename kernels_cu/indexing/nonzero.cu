#include <collective.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kNonzeroThreads = 256;

// Block b takes `chunk` flags, and counts[b] of them are set. It writes their coordinates to the
// rows of `output` that follow those of the earlier blocks, up to `capacity` rows in all.
template <int Rank>
__global__ void __launch_bounds__(kNonzeroThreads)
    nonzero(Shape<i64, Rank> shape, const bool* flags, i64 chunk, const i64* counts, i64* output,
            i64 capacity) {
  i64 written = 0;
  for (u32 b = threadIdx.x; b < blockIdx.x; b += kNonzeroThreads) written += counts[b];
  written = block_reduce(written, Plus(), kNonzeroThreads);

  __shared__ i32 of_warp[kNonzeroThreads / kWarp];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  for (i64 n = blockIdx.x * chunk + threadIdx.x; n < (blockIdx.x + 1) * chunk;
       n += kNonzeroThreads) {
    const bool set = flags[n];
    const u32 votes = __ballot_sync(kAllLanes, set);
    if (lane == 0) of_warp[warp] = __popc(votes);
    __syncthreads();
    i64 row = written + __popc(votes & ((1u << lane) - 1));
    BC_UNROLL for (int w = 0; w < kNonzeroThreads / kWarp; ++w) {
      if (w < warp) row += of_warp[w];
      written += of_warp[w];
    }
    __syncthreads();  // the next round writes of_warp again
    if (!set || row >= capacity) continue;
    i64 at[Rank];
    shape.split(n, at);
    BC_UNROLL for (int d = 0; d < Rank; ++d) output[row * Rank + d] = at[Rank - 1 - d];
  }
}

}  // namespace bc
