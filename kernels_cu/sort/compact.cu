// Numbers the chosen elements of each row in order. A Job says which are chosen, with
// `bool chooses(row, i)`, and is told of every element with `take(row, i, chosen, earlier)`, where
// `earlier` counts the chosen ones before it. Block b takes one segment of a row.
#include "items.cuh"
#include "prefix.cuh"

namespace bc {

constexpr int kCompactThreads = 256, kCompactItems = 8;

struct Segments {
  i64 n, length, count;
  BC_INLINE i64 row() const { return blockIdx.x / u32(count); }
  BC_INLINE u32 number() const { return blockIdx.x % u32(count); }
  BC_INLINE i64 begin() const { return number() * length; }
  BC_INLINE i64 end() const { return begin() + length < n ? begin() + length : n; }
};

template <class Job>
__global__ void __launch_bounds__(kCompactThreads)
    count_chosen(Job job, Segments segments, i64* counts) {
  const i64 row = segments.row(), end = segments.end();
  i64 count = 0;
  _Pragma("unroll 8") for (i64 i = segments.begin() + threadIdx.x; i < end; i += kCompactThreads)
      count += job.chooses(row, i);
  count = block_reduce(count, Plus(), kCompactThreads);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

template <class Job>
__global__ void __launch_bounds__(kCompactThreads)
    number_chosen(Job job, Segments segments, const i64* counts) {
  const i64 row = segments.row(), end = segments.end();
  const u32 warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  i64 passed = 0;
  for (u32 s = threadIdx.x; s < segments.number(); s += kCompactThreads)
    passed += counts[row * segments.count + s];
  passed = block_reduce(passed, Plus(), kCompactThreads);

  for (i64 tile = segments.begin(); tile < end; tile += kCompactThreads * kCompactItems) {
    const i64 own = tile + warp * kCompactItems * kWarp + lane;
    bool chosen[kCompactItems];
    BC_UNROLL for (int i = 0; i < kCompactItems; ++i) {
      const bool inside = own + i * kWarp < end;
      chosen[i] = job.chooses(row, inside ? own + i * kWarp : tile) & inside;
    }
    u32 votes[kCompactItems], of_warp = 0;
    BC_UNROLL for (int i = 0; i < kCompactItems; ++i) of_warp +=
        __popc(votes[i] = __ballot_sync(kAllLanes, chosen[i]));
    const auto prefix = count_prefix<kCompactThreads / kWarp>(lane == kWarp - 1 ? of_warp : 0);
    i64 earlier = passed + prefix.before;
    BC_UNROLL for (int i = 0; i < kCompactItems; ++i) {
      if (own + i * kWarp < end)
        job.take(row, own + i * kWarp, chosen[i], earlier + __popc(votes[i] & ((1u << lane) - 1)));
      earlier += __popc(votes[i]);
    }
    passed += prefix.total;
    __syncthreads();  // between two prefixes
  }
}

// The k elements of each row that rank no later than the one at limits[row].
template <class T, class Index>
struct UpToLimit {
  Keyed<T, Index> input;
  const i64* limits;
  T* values;
  i64* indices;
  i64 k;

  BC_INLINE bool chooses(i64 row, i64 i) const {
    return !(input.get(row, limits[row]) < input.get(row, i));
  }
  BC_INLINE void take(i64 row, i64 i, bool chosen, i64 earlier) const {
    if (chosen) values[row * k + earlier] = input.row(row)[i], indices[row * k + earlier] = i;
  }
};

// Runs of equal elements, from flags on their first ones. `starts` has room for size + 1, and
// `inverse` gets each element's run, at the place that `order` gives; either of these may be null.
struct Runs {
  const bool* heads;
  i64* starts;
  i64 size;
  const i64* order;
  i64* inverse;

  BC_INLINE bool chooses(i64, i64 i) const { return heads[i]; }
  BC_INLINE void take(i64, i64 i, bool chosen, i64 earlier) const {
    if (chosen && earlier <= size) starts[earlier] = i;
    if (inverse) inverse[order ? order[i] : i] = earlier + chosen - 1;
  }
};

}  // namespace bc
