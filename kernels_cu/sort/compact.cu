// Numbers the chosen elements of each row in order, in one pass. A Job loads an element with
// `at(row, i)`, and judges it with `chooses(row, i, x, before)`, where `before` is its neighbour if
// the Job has kLooksBack; the first is then always chosen. It is told of each with
// `take(row, i, x, chosen, earlier)`, where `earlier` counts the chosen ones before it.
// `close(total)` comes once a row. A block takes one tile of a row.
#include <look_back.cuh>

#include "items.cuh"
#include "prefix.cuh"

namespace bc {

constexpr int kCompactThreads = 256;

template <class Job, int Items, class T = decltype(Job().at(0, 0))>
__global__ void __launch_bounds__(kCompactThreads, sizeof(T) > 8 ? 2 : 4)
    compact(Job job, i64 n, u32 tiles, Mailbox<i64>* nodes, i64 nodes_per_row) {
  constexpr int kTile = kCompactThreads * Items;
  const u32 row = blockIdx.x / tiles, tile = blockIdx.x % tiles, lane = threadIdx.x % kWarp;
  const u32 own = threadIdx.x / kWarp * Items * kWarp + lane;
  const i64 first = i64(tile) * kTile;
  const u32 size = n - first < kTile ? n - first : kTile;
  const i64 start = first + own;  // item i lies at start + i * kWarp
  const int items = own < size ? min(ceil_div(size - own, u32(kWarp)), u32(Items)) : 0;

  // Neighbours come by shuffle. With a second load for each, the registers could not hold all of a
  // thread's loads at once, and it would wait for memory several times.
  const i64 edge = start - lane - 1;
  T values[Items], last = job.at(row, 0 <= edge && edge < n ? edge : 0);
  if (size == kTile) {  // predicates, of which there are 7, would part the loads too
    BC_UNROLL for (int i = 0; i < Items; ++i) values[i] = job.at(row, start + i * kWarp);
  } else {
    BC_UNROLL for (int i = 0; i < Items; ++i) {
      values[i] = i < items ? job.at(row, start + i * kWarp) : T();
    }
  }
  u32 chosen = Job::kLooksBack && start == 0;  // a bit for each item
  BC_UNROLL for (int i = 0; i < Items; ++i) {
    T before = lane == kWarp - 1 ? last : values[i];
    if constexpr (Job::kLooksBack) before = shuffle(before, (lane + kWarp - 1) % kWarp);
    chosen |= u32(job.chooses(row, start + i * kWarp, values[i], before)) << i;
    last = values[i];
  }
  chosen &= (1u << items) - 1;

  const auto prefix = count_prefix<kCompactThreads / kWarp>(u32(__popc(chosen)));
  i64 earlier = shuffle(prefix.before, 0);
  if (tiles > 1)
    earlier += look_back<i64>(prefix.total, 0, Plus(), tile, tiles, nodes + row * nodes_per_row);
  BC_UNROLL for (int i = 0; i < Items; ++i) {
    const bool is_chosen = chosen >> i & 1;
    const u32 votes = __ballot_sync(kAllLanes, is_chosen);
    const i64 place = earlier + __popc(votes & ((1u << lane) - 1));
    if (i < items) job.take(row, start + i * kWarp, values[i], is_chosen, place);
    earlier += __popc(votes);
  }
  if (tile == tiles - 1 && threadIdx.x == kCompactThreads - 1) job.close(earlier);
}

// The k elements of each row that rank no later than the one at limits[row].
template <class T, class Index>
struct UpToLimit {
  Keyed<T, Index> input;
  const i64* limits;
  T* values;
  i64* indices;
  i64 k;

  static constexpr bool kLooksBack = false;
  BC_INLINE T at(i64 row, i64 i) const { return input.row(row)[i]; }
  BC_INLINE bool chooses(i64 row, i64 i, T x, T) const {
    return !(input.get(row, limits[row]) < typename Keyed<T, Index>::Item{Index(i), input.key(x)});
  }
  BC_INLINE void take(i64 row, i64 i, T x, bool chosen, i64 earlier) const {
    if (chosen) values[row * k + earlier] = x, indices[row * k + earlier] = i;
  }
  BC_INLINE void close(i64) const {}
};

// The runs of equal elements of one row, or if it is Flagged, those that start at its true ones.
// There is room for all values, and for size + 1 starts. `inverse` gets each element's run, at the
// place that `order` gives. That and `found` may be null.
template <class T, bool Flagged, bool Values, bool Starts, bool Inverse>
struct Runs {
  const T* elements;
  const i64* order;
  i64 n, size;
  T* values;
  i64 *starts, *inverse, *found;

  static constexpr bool kLooksBack = !Flagged;
  BC_INLINE T at(i64, i64 i) const { return elements[i]; }
  BC_INLINE bool chooses(i64, i64, T x, T before) const {
    if constexpr (Flagged)
      return x;
    else
      return widen(x) != widen(before);
  }
  BC_INLINE void take(i64, i64 i, T x, bool chosen, i64 earlier) const {
    if (Values && chosen) values[earlier] = x;
    if (Starts && chosen && earlier <= size) starts[earlier] = i;
    if (Inverse) inverse[order ? order[i] : i] = earlier + chosen - 1;
  }
  BC_INLINE void close(i64 total) const {
    if (found) *found = total;
    if (Starts && total <= size) starts[total] = n;
  }
};

}  // namespace bc
