// Reductions over runs of rows, with no atomics and in a fixed order. Run r is the positions
// starts[r] to starts[r + 1], each of which names a row of the source.
//
// So that one long run does not fall to one thread, aligned chunks that lie within a run are
// reduced beforehand, and chunks of those chunks likewise: level 0 is the positions, and an item of
// level l + 1 is the total of 2^shift items of level l. See families/indexing/runs.py.
#include <collective.cuh>
#include <shape.cuh>
#include <wide_product.cuh>

#include "combine.cuh"

namespace bc {

constexpr int kRunThreads = 256;

// How many of the sorted values are below `bound`.
template <class I>
BC_INLINE i64 count_below(const I* values, i64 length, i64 bound) {
  i64 low = 0, high = length;
  while (low < high) {
    i64 middle = (low + high) / 2;
    if (values[middle] < bound)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

template <class I>
__global__ void __launch_bounds__(kRunThreads)
    find_runs(const I* keys, i64 length, i64* starts, i64 runs) {
  i64 run = i64(blockIdx.x) * kRunThreads + threadIdx.x;
  if (run <= runs) starts[run] = count_below(keys, length, run);
}

template <class T>
BC_INLINE T poison() {
  return convert<T>(kFloat<T> || kComplex<T> ? Fault::poison() : 0);
}

// How an earlier step marked the bad data that it reported, which makes a float total NaN.
enum Marks {
  kUnmarked,
  kBeforeFirst,  // positions before run 0, which takes the NaN
  kInRun,        // a negative start or end, or a row past the source's last
};

template <class To, class From, int N>
BC_INLINE Pack<To, N> recast(const Pack<From, N>& from) {
  Pack<To, N> to;
  BC_UNROLL for (int i = 0; i < N; ++i) to[i] = To(from[i]);
  return to;
}

// A group of `lanes` neighbouring threads shares one pack of N columns of one run or chunk.
template <class Combine, class T, class Total, int N, bool Weighted, Marks Marked>
struct Runs {
  using Value = Total;
  static constexpr bool kWide = kSame<Combine, Multiply> && (kFloat<Total> || kComplex<Total>);
  using Partial = If<kWide, WideProduct<Total>, Total>;
  static_assert(sizeof(Partial) == (1 + kWide) * sizeof(Total));
  using Totals = Pack<Partial, N>;
  static constexpr int kUnroll = 4;
  static constexpr Marks kMarks = Marked;

  const T* source;
  i64 source_rows, row_step, batch_step;
  const i64* rows;  // null: position k names row k. A row out of range is left out
  const Total* weights;
  const i64* starts;
  i64 count, length;  // of runs, and of positions
  Partial* chunks;    // (items of all levels from 1 on, batches, packs)
  i64 packs, batches;
  i32 lanes, shift, levels;

  struct Work {
    bool live;
    i32 lane;
    i64 pack, item, batch;
  };

  template <class Grid>
  BC_INLINE Work work(const Grid& grid) const {
    using Index = typename Grid::Index;
    Index at[4], n = Index(blockIdx.x) * kRunThreads + threadIdx.x;
    grid.split(n, at);
    return {n < grid.count, i32(at[0]), at[1], at[2], at[3]};
  }

  static BC_INLINE Totals nothing() {
    return splat<N>(Partial(Combine::template identity<Total>()));
  }
  static BC_INLINE Totals merge(Totals a, const Totals& b) {
    BC_UNROLL for (int i = 0; i < N; ++i) a[i] = Combine::merge(a[i], b[i]);
    return a;
  }

  BC_INLINE Partial* chunk(const Work& w, int level, i64 item) const {
    for (int below = 1; below < level; ++below) item += length >> below * shift;
    return chunks + ((item * batches + w.batch) * packs + w.pack) * N;
  }

  // Merges in this lane's share of a level's items from `begin` to `end`.
  BC_INLINE Totals fold(Totals total, const Work& w, int level, i64 begin, i64 end) const {
    if (level) {
      const Partial* first = chunk(w, level, 0);
      _Pragma("unroll 4") for (i64 k = begin + w.lane; k < end; k += lanes) {
        total = merge(total, load<N>(first + k * batches * packs * N));
      }
      return total;
    }
    const T* column = source + w.batch * batch_step + w.pack * N;
    for (i64 first = begin + w.lane; first < end; first += kUnroll * lanes) {
      i64 row[kUnroll];
      Pack<T, N> loaded[kUnroll];
      Total weight[kUnroll];
      BC_UNROLL for (int u = 0; u < kUnroll; ++u) {
        i64 k = first + u * lanes;
        row[u] = k >= end ? -1 : rows ? rows[k] : k;
        if (Weighted && k < end) weight[u] = weights[k];
      }
      BC_UNROLL for (int u = 0; u < kUnroll; ++u) {
        if (kMarks == kInRun) loaded[u] = splat<N>(poison<T>());
        if (u64(row[u]) < u64(source_rows)) loaded[u] = load<N>(column + row[u] * row_step);
      }
      BC_UNROLL for (int u = 0; u < kUnroll; ++u) {
        if (kMarks == kInRun ? row[u] < 0 : u64(row[u]) >= u64(source_rows)) continue;
        auto values = convert_pack<Total>(loaded[u]);
        if constexpr (Weighted) values = scaled(values, &weight[u]);
        total = merge(total, recast<Partial>(values));
      }
    }
    return total;
  }

  BC_INLINE bool poisoned(i64 run) const {
    if (kMarks == kInRun) return starts[run] < 0 || starts[run + 1] < 0;
    return kMarks == kBeforeFirst && run == 0 && starts[0] > 0;
  }

  BC_INLINE Totals across_lanes(Totals total) const {
    return lanes == 1 ? total
                      : warp_reduce(total, [](Totals a, Totals b) { return merge(a, b); }, lanes);
  }
};

// `grid` is (lanes, packs, the level's items, batches).
template <class Runs, class Grid>
__global__ void __launch_bounds__(kRunThreads) reduce_chunks(Runs runs, Grid grid, i32 level) {
  const auto w = runs.work(grid);
  const int span = level * runs.shift;
  // No run reads a chunk within which another starts.
  const i64 next = count_below(runs.starts, runs.count + 1, (w.item << span) + 1);
  const bool read = w.live && next <= runs.count && runs.starts[next] >= (w.item + 1) << span;
  auto total = runs.nothing();
  if (read)
    total = runs.fold(total, w, level - 1, w.item << runs.shift, (w.item + 1) << runs.shift);
  total = runs.across_lanes(total);
  if (read && w.lane == 0) store(runs.chunk(w, level, w.item), total);
}

// `grid` is (lanes, packs, runs, batches). Each optional argument applies in turn: the total is
// scaled; a sum is divided by `counts`, and any total is 0 where that is; `initial` is merged in.
template <class Combine, class Out, int N, class Runs, class Grid, class Scale>
__global__ void __launch_bounds__(kRunThreads, 3)
    reduce_runs(Runs runs, Grid grid, Scale scale, const i64* counts, const Out* initial,
                i64 initial_step, Out* output) {
  const auto w = runs.work(grid);
  i64 begin = w.live ? runs.starts[w.item] : 0, end = w.live ? runs.starts[w.item + 1] : 0;
  if (Runs::kMarks == kInRun && begin < 0) begin = end;
  const bool empty = begin >= end;

  // The items outside whole chunks lie at the run's two ends; the chunks are the next level's run.
  auto total = runs.nothing();
  for (int level = 0; begin < end; ++level) {
    const i64 first = (begin + (1 << runs.shift) - 1) >> runs.shift, last = end >> runs.shift;
    const bool whole = level < runs.levels && first < last;
    _Pragma("unroll 1") for (int side = 0; side <= whole; ++side) {
      total = runs.fold(total, w, level, side ? last << runs.shift : begin,
                        whole && !side ? first << runs.shift : end);
    }
    begin = first, end = whole ? last : first;
  }
  total = runs.across_lanes(total);
  if (!w.live || w.lane) return;
  using Total = typename Runs::Value;
  using Partial = typename Runs::Partial;
  if (runs.poisoned(w.item))
    total = splat<N>(Partial(poison<Total>()));
  else if (empty && initial == output)
    return;

  if (!empty) total = scaled(total, scale);
  if constexpr (!Runs::kWide) {
    if (counts) {
      const i64 count = counts[w.item];
      BC_UNROLL for (int i = 0; i < N; ++i) {
        if (isnan(total[i])) continue;
        total[i] = !count ? Total(0) : kSame<Combine, Add> ? total[i] / Total(count) : total[i];
      }
    }
  }
  const i64 at = ((w.batch * runs.count + w.item) * runs.packs + w.pack) * N;
  if (initial) {
    const auto before = convert_pack<Total>(load<N>(initial + at * initial_step));
    total = runs.merge(recast<Partial>(before), total);
  }
  store(output + at, convert_pack<Out>(recast<Total>(total)));
}

}  // namespace bc
