// Flash attention on any GPU and in any float type, by cp.async and the products of single warps.
//
// A block owns Warps * WarpRows rows of one head, and meets the other side Step rows at a time. The
// grid is flat: row blocks vary fastest, so that those which share keys run together and hit in L2.
// The backward pass has one kernel for dq and one for dk and dv. That computes the scores twice,
// and in return needs no atomics: its results repeat bit for bit.
#include "../tile/fetch_rows.cuh"
#include "../tile/warp_products.cuh"
#include "scores.cuh"

namespace bc {

// A launch makes at most Columns of each result, since more would not fit in registers. A Standby
// follows a library's kernel, and does its work again only if that is `needed`. It mostly is not,
// so its grid is one wave, whose blocks share the work.
template <int Warps, int WarpRows, int Step, int QkSize, int VSize, int Columns, bool Standby>
struct Tiling {
  static constexpr int kThreads = Warps * kWarp, kWarpRows = WarpRows, kRows = Warps * WarpRows;
  static constexpr int kStep = Step, kQk = QkSize, kV = VSize;
  static constexpr int kQkPart = QkSize < Columns ? QkSize : Columns;
  static constexpr int kVPart = VSize < Columns ? VSize : Columns;
  static constexpr bool kStandby = Standby;
  static BC_INLINE int warp_row() { return threadIdx.x / kWarp * WarpRows; }
};

struct Grid {
  i32 row_blocks, blocks, first_column;
  const bool* needed;
};

template <class L>
BC_INLINE void each_block(const Grid& grid, auto work) {
  if constexpr (!L::kStandby) {
    work(blockIdx.x);
  } else if (*grid.needed) {
    for (u32 block = blockIdx.x; block < grid.blocks; block += gridDim.x) {
      work(block);
      __syncthreads();  // the tiles have been read
    }
  }
}

template <class T, int Rows, int Columns>
using Operand = tile::FastestTile<kHalf<T>, T, Rows, Columns>;

BC_INLINE void await_tiles() {
  ptx::wait_for_copies<0>();
  __syncthreads();
}

// A block's queries, and the tiles of keys that they meet. Late queries come first: under a causal
// mask they take longest.
template <class A, class L>
struct QueryBlock {
  const int first;
  const typename A::Head head;
  const typename A::Head::Range band = head.keys_for(first, L::kRows);
  const int own = first + L::warp_row();

  BC_INLINE QueryBlock(const A& a, u32 block, int row_blocks)
      : first((row_blocks - 1 - block % row_blocks) * L::kRows),
        head(a.head(a.place(block / row_blocks / a.heads, block / row_blocks % a.heads))) {}

  BC_INLINE Coverage coverage(int j) const {
    return head.mask_coverage(first / L::kRows, j / L::kStep);
  }
  BC_INLINE bool is_masked(int j) const {
    return coverage(j) != kAll || !head.contains(own, L::kWarpRows, j, L::kStep);
  }
  BC_INLINE void fetch(auto& tile, const auto& rows, int columns) const {
    tile::fetch_rows<L::kThreads>(tile, columns,
                                  [&](int r) { return head.query_row(rows, first + r); });
  }

  // Calls step(j, k, v) for each tile that is not empty, while the next one loads. If there are
  // any, fetch_queries() starts the block's own copies. The values start at `first_column`.
  BC_INLINE void each_step(auto& tiles, int first_column, auto fetch_queries, auto step) const {
    const A& a = head.all;
    auto unskipped = [&](int j) {
      while (j < band.end && coverage(j) == kNone) j += L::kStep;
      return j;
    };
    auto fetch_keys = [&](int stage, int j) {
      auto values = a.v;
      values.data += first_column;
      tile::fetch_rows<L::kThreads>(tiles.k[stage], a.qk_size,
                                    [&](int r) { return head.key_row(a.k, j + r); });
      tile::fetch_rows<L::kThreads>(tiles.v[stage], a.v_size - first_column,
                                    [&](int r) { return head.key_row(values, j + r); });
      ptx::commit_copies();
    };
    int j = unskipped(band.first / L::kStep * L::kStep);
    if (j < band.end) fetch_queries(), fetch_keys(0, j);
    for (int stage = 0; j < band.end; stage ^= 1) {
      const int next = unskipped(j + L::kStep);
      await_tiles();
      if (next < band.end) fetch_keys(stage ^ 1, next);
      step(j, tiles.k[stage], tiles.v[stage]);
      j = next;
    }
  }
};

// Writes a launch's columns of a result with `size` of them.
BC_INLINE void write_part(auto& sums, const Grid& grid, int size, auto row_at, auto scale) {
  auto part_at = [&](int row) {
    auto* to = row_at(row);
    return to ? to + grid.first_column : to;
  };
  sums.write(size - grid.first_column, part_at, scale);
}

template <class A, class L>
BC_INLINE void forward(const A& a, u32 number, const Grid& grid, const Results<A>& results) {
  using T = typename A::Element;
  using C = typename A::C;
  using Scores = tile::WarpSums<C, L::kWarpRows, L::kStep>;
  struct Shared {
    Operand<T, L::kRows, L::kQk> q;
    Operand<T, L::kStep, L::kQk> k[2];
    Operand<T, L::kStep, L::kVPart> v[2];
  };
  Shared& tiles = *ptx::dynamic_shared<Shared>();
  const QueryBlock<A, L> block(a, number, grid.row_blocks);
  const auto& head = block.head;
  if (block.first >= head.queries.length) return;

  tile::WarpSums<C, L::kWarpRows, L::kVPart> sums{};
  OnlineSoftmax<T, Scores::kSlots> softmax;
  auto fetch_queries = [&] { block.fetch(tiles.q, a.q, a.qk_size); };
  block.each_step(tiles, grid.first_column, fetch_queries, [&](int j, auto& k, auto& v) {
    Scores s{};
    add_product_transposed(s, tiles.q, L::warp_row(), k);
    const auto shrink = to_weights(head, s, {block.own, j}, block.is_masked(j), softmax);
    // With no branch between them, the exponentials overlap the products.
    sums.each([&](int slot, int n, int i) { sums.at(slot, n, i) *= shrink[slot]; });
    add_product(sums, s, v);
  });
  const auto factors = results.close(head, block.own, softmax);
  write_part(
      sums, grid, a.v_size,
      [&](int row) { return head.query_row(results.output, block.own + row); },
      [&](int slot) { return factors[slot]; });
}

// The kernel for dq sums the masses, unless they are given because these are only some of the keys,
// and leaves 1 / mass in `factors` for the kernel for dk and dv.
template <class A>
struct Upstream {
  using C = typename A::C;
  Rows<const typename A::Element> grad, output;
  Rows<const C> lse, masses;
  Rows<C> delta, factors;

  BC_INLINE Statistics<C> of(const typename A::Head& head, int i) const {
    if (i >= head.queries.length) return {};
    return {softmax_offset(*head.query_row(lse, i)), *head.query_row(delta, i)};
  }
  // By the four lanes that hold row i. It spares a Standby a pass that would mostly be wasted.
  BC_INLINE void find_delta(const typename A::Head& head, int i) const {
    const auto *dy = head.query_row(grad, i), *y = head.query_row(output, i);
    C sum = 0;
    for (int c = threadIdx.x % 4; dy && c < head.all.v_size; c += 4)
      sum += widen(dy[c]) * widen(y[c]);
    sum = warp_reduce(sum, Plus(), 4);
    if (dy) *head.query_row(delta, i) = sum;
  }
  // Whether the rounding of the warp's log-sum-exps matters, given the greatest size of each
  // lane's.
  static BC_INLINE bool is_large(C size) {
    return !kHalf<typename A::Element> || __any_sync(kAllLanes, size > kLargeScore);
  }
};

// dq = scale * ds k. Masked tiles take the path of large ones: a third would spill.
template <class A, class L>
BC_INLINE void backward_queries(const A& a, u32 number, const Grid& grid, const Upstream<A>& up,
                                Rows<typename A::Element> grad_q) {
  using T = typename A::Element;
  using C = typename A::C;
  using Scores = tile::WarpSums<C, L::kWarpRows, L::kStep>;
  struct Shared {
    Operand<T, L::kRows, L::kQk> q;
    Operand<T, L::kRows, L::kV> dy;
    Operand<T, L::kStep, L::kQk> k[2];
    Operand<T, L::kStep, L::kV> v[2];
  };
  Shared& tiles = *ptx::dynamic_shared<Shared>();
  const QueryBlock<A, L> block(a, number, grid.row_blocks);
  const auto& head = block.head;
  if (block.first >= head.queries.length) return;

  tile::WarpSums<C, L::kWarpRows, L::kQkPart> dq{};
  Statistics<C> statistics[Scores::kSlots];
  C mass[Scores::kSlots] = {}, size = 0;
  BC_UNROLL for (int slot = 0; slot < Scores::kSlots; ++slot) {
    if constexpr (L::kStandby) up.find_delta(head, block.own + Scores::slot_row(slot));
    statistics[slot] = up.of(head, block.own + Scores::slot_row(slot));
    size = fmax(size, fabs(statistics[slot].lse));
  }
  const bool large = up.is_large(size);
  auto fetch_queries = [&] {
    block.fetch(tiles.q, a.q, a.qk_size), block.fetch(tiles.dy, up.grad, a.v_size);
  };
  block.each_step(tiles, 0, fetch_queries, [&](int j, auto& k, auto& v) {
    Scores p{}, ds{};
    add_product_transposed(p, tiles.q, L::warp_row(), k);
    add_product_transposed(ds, tiles.dy, L::warp_row(), v);
    to_gradients(
        head, p, ds, Corner<false>{block.own, j}, false, large || block.is_masked(j),
        [&](int slot, int, int) { return statistics[slot]; },
        [&](C weight, int slot, int, int) { return mass[slot] += weight, weight; }, [] {});
    add_product(dq, ds, k, L::kQkPart < L::kQk ? grid.first_column : 0);
  });

  C factors[Scores::kSlots];
  BC_UNROLL for (int slot = 0; slot < Scores::kSlots; ++slot) {
    const int i = block.own + Scores::slot_row(slot);
    const bool live = i < head.queries.length;
    C sum = warp_reduce(mass[slot], Plus(), 4) + exp_approx(head.sink() - statistics[slot].lse);
    if (up.masses.data && live) sum = *head.query_row(up.masses, i);
    factors[slot] = large && sum ? 1 / sum : 1;
    if (live && threadIdx.x % 4 == 0) *head.query_row(up.factors, i) = factors[slot];
  }
  write_part(
      dq, grid, a.qk_size, [&](int row) { return head.query_row(grad_q, block.own + row); },
      [&](int slot) { return a.scale * factors[slot]; });
}

// dk = scale * ds^T q and dv = p^T dy, summed over the query heads that share the keys. Scores are
// made transposed, so that they are left operands as they stand. Wide heads take one launch for
// each of the two, since both would not fit in registers.
template <class A, class L, bool ForK, bool ForV>
BC_INLINE void backward_keys(const A& a, u32 number, const Grid& grid, const Upstream<A>& up,
                             Rows<typename A::Element> grad_k, Rows<typename A::Element> grad_v) {
  using T = typename A::Element;
  using C = typename A::C;
  using Scores = tile::WarpSums<C, L::kWarpRows, L::kStep>;
  struct Shared {
    Operand<T, L::kRows, L::kQk> k;
    Operand<T, L::kRows, L::kV> v;
    Operand<T, L::kStep, L::kQk> q[2];
    Operand<T, L::kStep, L::kV> dy[2];
    Statistics<C> statistics[2][L::kStep];
    C factors[2][L::kStep];
  };
  Shared& tiles = *ptx::dynamic_shared<Shared>();
  const int key_tile = number % grid.row_blocks, n = number / grid.row_blocks * a.group;
  const int j0 = key_tile * L::kRows, own = j0 + L::warp_row();
  const auto first = a.head(a.place(n / a.heads, n % a.heads));
  if (j0 >= first.keys.length) return;
  const auto band = first.queries_for(j0, L::kRows);
  const int begin = band.first / L::kStep * L::kStep;

  struct Step {
    int member, i;  // of the group of heads, and its first query
  };
  auto head_of = [&](Step step) {
    auto head = first;
    head.head += step.member;
    return head;
  };
  auto coverage = [&](Step step) {
    return head_of(step).mask_coverage(step.i / L::kStep, key_tile);
  };
  auto after = [&](Step step) {
    do
      step = step.i + L::kStep < band.end ? Step{step.member, step.i + L::kStep}
                                          : Step{step.member + 1, begin};
    while (step.member < a.group && coverage(step) == kNone);
    return step;
  };
  Statistics<C> arriving{};
  C arriving_factor = 0;
  auto fetch = [&](int stage, Step step) {
    const auto head = head_of(step);
    tile::fetch_rows<L::kThreads>(tiles.q[stage], a.qk_size,
                                  [&](int r) { return head.query_row(a.q, step.i + r); });
    tile::fetch_rows<L::kThreads>(tiles.dy[stage], a.v_size,
                                  [&](int r) { return head.query_row(up.grad, step.i + r); });
    ptx::commit_copies();
    const int i = step.i + threadIdx.x % L::kStep;
    arriving = up.of(head, i);
    arriving_factor = i < head.queries.length ? *head.query_row(up.factors, i) : 0;
  };

  tile::WarpSums<C, L::kWarpRows, L::kQkPart> dk{};
  tile::WarpSums<C, L::kWarpRows, L::kVPart> dv{};
  Step step = begin < band.end ? after({0, begin - L::kStep}) : Step{a.group};
  if (step.member < a.group) {
    tile::fetch_rows<L::kThreads>(tiles.k, a.qk_size,
                                  [&](int r) { return first.key_row(a.k, j0 + r); });
    tile::fetch_rows<L::kThreads>(tiles.v, a.v_size,
                                  [&](int r) { return first.key_row(a.v, j0 + r); });
    fetch(0, step);
  }
  for (int stage = 0; step.member < a.group; stage ^= 1) {
    if (threadIdx.x < L::kStep) {
      tiles.statistics[stage][threadIdx.x] = arriving;
      tiles.factors[stage][threadIdx.x] = arriving_factor;
    }
    const Step next = after(step);
    await_tiles();
    if (next.member < a.group) fetch(stage ^ 1, next);
    Scores p{}, ds{};
    add_product_transposed(p, tiles.k, L::warp_row(), tiles.q[stage]);
    if constexpr (ForK) add_product_transposed(ds, tiles.v, L::warp_row(), tiles.dy[stage]);
    C size = 0;
    BC_UNROLL for (int k = 0; k < L::kStep; k += kWarp) {
      size = fmax(size, fabs(tiles.statistics[stage][(k + threadIdx.x) % L::kStep].lse));
    }
    const bool whole =
        coverage(step) == kAll && first.contains(step.i, L::kStep, own, L::kWarpRows);
    to_gradients(
        head_of(step), p, ds, Corner<true>{own, step.i}, false, up.is_large(size) || !whole,
        [&](int, int n, int k) { return tiles.statistics[stage][Scores::pair_column(n) + k]; },
        [&](C weight, int, int n, int k) {
          return weight * tiles.factors[stage][Scores::pair_column(n) + k];
        },
        [] {});
    if constexpr (ForV)
      add_product(dv, p, tiles.dy[stage], L::kVPart < L::kV ? grid.first_column : 0);
    if constexpr (ForK)
      add_product(dk, ds, tiles.q[stage], L::kQkPart < L::kQk ? grid.first_column : 0);
    step = next;
  }
  if constexpr (ForK)
    write_part(
        dk, grid, a.qk_size, [&](int row) { return first.key_row(grad_k, own + row); },
        [&](int) { return a.scale; });
  if constexpr (ForV)
    write_part(
        dv, grid, a.v_size, [&](int row) { return first.key_row(grad_v, own + row); },
        [](int) { return C(1); });
}

template <class A, class L>
__global__ void __launch_bounds__(L::kThreads, 1)
    flash_forward(const __grid_constant__ A a, Grid grid, Results<A> results) {
  each_block<L>(grid, [&](u32 n) { forward<A, L>(a, n, grid, results); });
}

template <class A, class L>
__global__ void __launch_bounds__(L::kThreads, 1)
    flash_backward_queries(const __grid_constant__ A a, Grid grid, Upstream<A> up,
                           Rows<typename A::Element> grad_q) {
  each_block<L>(grid, [&](u32 n) { backward_queries<A, L>(a, n, grid, up, grad_q); });
}

template <class A, class L, bool ForK, bool ForV>
__global__ void __launch_bounds__(L::kThreads, 1)
    flash_backward_keys(const __grid_constant__ A a, Grid grid, Upstream<A> up,
                        Rows<typename A::Element> grad_k, Rows<typename A::Element> grad_v) {
  each_block<L>(grid,
                [&](u32 n) { backward_keys<A, L, ForK, ForV>(a, n, grid, up, grad_k, grad_v); });
}

}  // namespace bc
