// Numbers the chosen elements of each row in order, in one pass. A Job looks at an element with
// `see(row, i)`, whose result has a `chosen`, and is told of it with `take(row, i, seen, earlier)`,
// where `earlier` counts the chosen ones before it. `close(total)` comes once a row. A block takes
// one tile of a row.
#include <look_back.cuh>

#include "items.cuh"
#include "prefix.cuh"

namespace bc {

constexpr int kCompactThreads = 256;

template <class Job, int Items>
__global__ void __launch_bounds__(kCompactThreads, 4)
    compact(Job job, i64 n, u32 tiles, Mailbox<i64>* nodes, i64 nodes_per_row) {
  constexpr int kTile = kCompactThreads * Items;
  const u32 row = blockIdx.x / tiles, tile = blockIdx.x % tiles, lane = threadIdx.x % kWarp;
  const u32 own = threadIdx.x / kWarp * Items * kWarp + lane;
  const i64 first = i64(tile) * kTile;
  const u32 size = n - first < kTile ? n - first : kTile;

  // Calls visit(item, position, whether it exists). Inner tiles, the most, have no bounds to check.
  auto each = [&](auto visit) {
    if (size == kTile && tile) {
      BC_UNROLL for (int i = 0; i < Items; ++i) visit(i, first + own + i * kWarp, true);
    } else {
      BC_UNROLL for (int i = 0; i < Items; ++i) {
        const bool inside = own + i * kWarp < size;
        visit(i, inside ? first + own + i * kWarp : first, inside);
      }
    }
  };

  decltype(job.see(0, 0).value) values[Items];
  u32 chosen = 0;  // a bit for each item
  each([&](int i, i64 at, bool inside) {
    const auto seen = job.see(row, at);
    values[i] = seen.value, chosen |= u32(seen.chosen & inside) << i;
  });
  const auto prefix = count_prefix<kCompactThreads / kWarp>(u32(__popc(chosen)));
  i64 earlier = shuffle(prefix.before, 0);
  if (tiles > 1)
    earlier += look_back<i64>(prefix.total, 0, Plus(), tile, tiles, nodes + row * nodes_per_row);
  each([&](int i, i64 at, bool inside) {
    const bool is_chosen = chosen >> i & 1;
    const u32 votes = __ballot_sync(kAllLanes, is_chosen);
    if (inside)
      job.take(row, at, {values[i], is_chosen}, earlier + __popc(votes & ((1u << lane) - 1)));
    earlier += __popc(votes);
  });
  if (tile == tiles - 1 && threadIdx.x == kCompactThreads - 1) job.close(earlier);
}

template <class T>
struct Seen {
  T value;
  bool chosen;
};

// The k elements of each row that rank no later than the one at limits[row].
template <class T, class Index>
struct UpToLimit {
  Keyed<T, Index> input;
  const i64* limits;
  T* values;
  i64* indices;
  i64 k;

  BC_INLINE Seen<T> see(i64 row, i64 i) const {
    return {input.row(row)[i], !(input.get(row, limits[row]) < input.get(row, i))};
  }
  BC_INLINE void take(i64 row, i64 i, Seen<T> seen, i64 earlier) const {
    if (seen.chosen) values[row * k + earlier] = seen.value, indices[row * k + earlier] = i;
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

  BC_INLINE Seen<T> see(i64, i64 i) const {
    const T x = elements[i];
    if constexpr (Flagged)
      return {x, x};
    else
      return {x, bool((widen(x) != widen(i ? elements[i - 1] : x)) | !i)};
  }
  BC_INLINE void take(i64, i64 i, Seen<T> seen, i64 earlier) const {
    if (Values && seen.chosen) values[earlier] = seen.value;
    if (Starts && seen.chosen && earlier <= size) starts[earlier] = i;
    if (Inverse) inverse[order ? order[i] : i] = earlier + seen.chosen - 1;
  }
  BC_INLINE void close(i64 total) const {
    if (found) *found = total;
    if (Starts && total <= size) starts[total] = n;
  }
};

}  // namespace bc
