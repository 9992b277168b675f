// The item of one rank in each row: ranks[row], or output.first if there are no `ranks`.
#include "bucket.cuh"

namespace bc {

constexpr int kSelectLoads = 8;

// One block takes a row. After the first pass it comes from a cache, if it fits one.
template <class T>
__global__ void __launch_bounds__(kSelectThreads)
    block_select(Ranked<T, u32> output, const i64* ranks, u32 n, i32 index_bits) {
  using Item = typename Ranked<T, u32>::Item;
  auto get = [&](u32 i) { return output.input.get(blockIdx.x, i); };
  const u32 rank = ranks ? ranks[blockIdx.x] : output.first;
  auto bucket = Bucket<Item>::whole(rank, n, 8 * sizeof(T), index_bits);
  while (bucket.members > 1) bucket.narrow(count_bins<kSelectLoads>(bucket, 0u, n, get));
  for_each_item<kSelectLoads>(0u, n, get, [&](Item item) {
    if (bucket.holds(item)) output.put(blockIdx.x, output.first, item);
  });
}

// Of one row, between the launches of split_select. It starts as zeros.
template <class Item>
struct Search {
  Bucket<Item> bucket;
  u32 arrivals;
  bool finished;
};

// Many blocks take a row, and each launch narrows its bucket once: the last block to add its
// histogram to `bins` does that. The first launch that finds one member writes it, and later ones
// return at once.
template <class T, class Index, class Item = typename Ranked<T, Index>::Item>
__global__ void __launch_bounds__(kSelectThreads)
    split_select(Ranked<T, Index> output, const i64* ranks, i64 n, i32 index_bits, i64 segment,
                 u32 segments, Search<Item>* searches, Index* bins) {
  const u32 row = blockIdx.x / segments;
  Search<Item>& search = searches[row];
  if (search.finished) return;
  auto bucket = search.bucket;
  if (!bucket.members)
    bucket = bucket.whole(ranks ? ranks[row] : output.first, n, 8 * sizeof(T), index_bits);

  const Index begin = blockIdx.x % segments * segment;
  const Index end = begin + segment < n ? begin + segment : n;
  auto get = [&](Index i) { return output.input.get(row, i); };
  Index* own = bins + i64(row) * kBins + threadIdx.x * kOwnBins;
  if (bucket.members == 1) {
    for_each_item<kSelectLoads>(begin, end, get, [&](Item item) {
      if (bucket.holds(item)) output.put(row, output.first, item);
    });
  } else {
    const auto counts = count_bins<kSelectLoads>(bucket, begin, end, get);
    BC_UNROLL for (int i = 0; i < kOwnBins; ++i) {
      if (counts[i]) atomicAdd(own + i, Index(counts[i]));
    }
  }

  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(&search.arrivals, 1) == segments - 1)) return;
  __threadfence();
  const bool finished = bucket.members == 1;
  if (!finished) {
    Pack<Index, kOwnBins> totals;
    BC_UNROLL for (int i = 0; i < kOwnBins; ++i) totals[i] = atomicExch(own + i, 0);
    bucket.narrow(totals);
  }
  if (threadIdx.x == 0) search = {bucket, 0, finished};
}

}  // namespace bc
