// Flash attention: softmax(score(q k^T)) v, a tile at a time, with no score matrix in memory.
//
// A block owns Warps * WarpRows rows of one head, and meets the other side Step rows at a time. The
// grid is flat: row blocks vary fastest, so that those which share keys run together and hit in L2.
// The backward pass has one kernel for dq and one for dk and dv. That computes the scores twice,
// and in return needs no atomics: its results repeat bit for bit.
#include "engines.cuh"
#include "problem.cuh"

namespace bc {

// Registers are rationed so that Blocks fit on an SM.
template <class Engine, int Warps, int WarpRows, int Step, int QkSize, int VSize, int Blocks>
struct Tiling : Engine {
  static constexpr int kThreads = Warps * kWarp, kWarpRows = WarpRows, kRows = Warps * WarpRows;
  static constexpr int kBlocks = Blocks, kStep = Step, kQk = QkSize, kV = VSize;
  static constexpr bool kStandby = false;
  static BC_INLINE int warp_row() { return threadIdx.x / kWarp * WarpRows; }
};

// Follows a library's kernel, and does its work again only if that is `needed`. It mostly is not,
// so the grid is one wave, whose blocks share the work.
template <class L>
struct Standby : L {
  static constexpr int kBlocks = 1;
  static constexpr bool kStandby = true;
};

struct Grid {
  i32 row_blocks, blocks;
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

template <class L, class T, int Rows, int Columns>
using Operand = typename L::template Operand<T, Rows, Columns>;

// Replaces each product with its score, or with -inf. `place` maps (row, column) to (query, key).
template <class Head, class S>
BC_INLINE void to_scores(const Head& head, S& sums, bool all_seen, auto place) {
  auto pass = [&](auto sees) {
    S::each([&](int slot, int n, int i) {
      auto [query, key] = place(S::row(slot), S::column(n) + i).items;
      auto& x = sums.at(slot, n, i);
      x = sees(query, key) ? head.score(x, query, key) : lowest<decltype(+x)>();
    });
  };
  if (all_seen)
    pass([](int, int) { return true; });
  else
    pass([&](int query, int key) { return head.sees(query, key); });
}

// The block's head and first query. Late queries come first: under a causal mask they take longest.
template <class L, class A>
BC_INLINE auto query_block(const A& a, u32 block, int row_blocks, int& first) {
  first = (row_blocks - 1 - block % row_blocks) * L::kRows;
  const int n = block / row_blocks;
  return typename A::Head{a, n / a.heads, n % a.heads};
}

template <class L>
BC_INLINE void fetch_keys(auto& tiles, int stage, const auto& head, int j) {
  const auto& a = head.all;
  fetch_rows<L::kThreads>(tiles.k[stage], a.qk_size,
                          [&](int r) { return head.key_row(a.k, j + r); });
  fetch_rows<L::kThreads>(tiles.v[stage], a.v_size,
                          [&](int r) { return head.key_row(a.v, j + r); });
  ptx::commit_copies();
}

// A row's mass is the sum of exp(score - lse). That is 1 but for the rounding of lse, which beside
// a huge score loses all of log(sum). `lse` and `masses` may be null.
template <class A, class L>
BC_INLINE void forward(const A& a, u32 block, i32 row_blocks, Rows<typename A::Element> output,
                       Rows<typename A::C> lse, Rows<typename A::C> masses) {
  using T = typename A::Element;
  using C = typename A::C;
  using Scores = WarpSums<C, L::kWarpRows, L::kStep>;
  struct Shared {
    Operand<L, T, L::kRows, L::kQk> q;
    Operand<L, T, L::kStep, L::kQk> k[2];
    Operand<L, T, L::kStep, L::kV> v[2];
  };
  Shared& tiles = L::template shared<Shared>();
  int i0;
  const auto head = query_block<L>(a, block, row_blocks, i0);
  if (i0 >= head.queries.length) return;
  const int end = head.end_key(i0, L::kRows), own = i0 + L::warp_row();
  auto unskipped = [&](int j) {
    while (j < end && head.skips(i0, L::kRows, j, L::kStep)) j += L::kStep;
    return j;
  };

  WarpSums<C, L::kWarpRows, L::kV> sums;
  C peak[Scores::kSlots], total[Scores::kSlots] = {};
  BC_UNROLL for (C& value : peak) value = lowest<C>();
  int j = unskipped(head.first_key(i0) / L::kStep * L::kStep);
  if (j < end) {
    fetch_rows<L::kThreads>(tiles.q, a.qk_size, [&](int r) { return head.query_row(a.q, i0 + r); });
    fetch_keys<L>(tiles, 0, head, j);
  }
  for (int stage = 0; j < end; stage ^= 1) {
    const int next = unskipped(j + L::kStep);
    auto fetch_next = [&] {
      if (next < end) fetch_keys<L>(tiles, stage ^ 1, head, next);
    };
    L::await_tiles();
    Scores s;
    L::score(fetch_next, product(s, tiles.q, tiles.k[stage]));

    auto place = [&](int row, int column) { return Array<int, 2>{{own + row, j + column}}; };
    to_scores(head, s, head.sees_all(own, L::kWarpRows, j, L::kStep), place);
    C offset[Scores::kSlots], shrink[Scores::kSlots], size = 0;
    BC_UNROLL for (int slot = 0; slot < Scores::kSlots; ++slot) {
      const C before = peak[slot];
      BC_UNROLL for (int n = 0; n < Scores::kN; ++n) {
        peak[slot] = fmax(peak[slot], fmax(s.at(slot, n, 0), s.at(slot, n, 1)));
      }
      peak[slot] = warp_reduce(peak[slot], [](C x, C y) { return fmax(x, y); }, 4);
      offset[slot] = peak[slot] == lowest<C>() ? 0 : a.natural(peak[slot]);
      shrink[slot] = a.weight(before, offset[slot]);
      size = fmax(size, fabs(offset[slot]));
    }
    // Large scores give up their offset first, which leaves Fused nothing to round.
    if (A::kPlain && A::is_large(size)) {
      const C unscale = 1 / a.scale;
      Scores::each([&](int slot, int n, int i) {
        s.at(slot, n, i) = (a.natural(s.at(slot, n, i)) - offset[slot]) * unscale;
      });
      BC_UNROLL for (C& value : offset) value = 0;
    }
    BC_UNROLL for (int slot = 0; slot < Scores::kSlots; ++slot) {
      total[slot] *= shrink[slot];
      BC_UNROLL for (int n = 0; n < 2 * sums.kN; ++n) sums.at(slot, n / 2, n % 2) *= shrink[slot];
      BC_UNROLL for (int n = 0; n < 2 * Scores::kN; ++n) {
        C& x = s.at(slot, n / 2, n % 2);
        total[slot] += x = a.template weight<A::kPlain>(x, offset[slot]);
        x *= head.keep(own + Scores::row(slot), j + Scores::column(n / 2) + n % 2);
      }
    }
    L::gather(product(sums, s, tiles.v[stage]));
    j = next;
  }

  // A query that sees no key gives zeros, and a log-sum-exp of -inf.
  BC_UNROLL for (int slot = 0; slot < Scores::kSlots; ++slot) {
    total[slot] = warp_reduce(total[slot], Plus(), 4);
    const int i = own + Scores::row(slot);
    if (!lse.data || i >= head.queries.length || threadIdx.x % 4) continue;
    const C rounded = *head.query_row(lse, i) = a.natural(peak[slot]) + log(total[slot]);
    if (masses.data)
      *head.query_row(masses, i) = total[slot] ? total[slot] * a.weight(peak[slot], rounded) : 0;
  }
  sums.write(
      a.v_size, [&](int row) { return head.query_row(output, own + row); },
      [&](int slot) { return total[slot] == 0 ? 0 : 1 / total[slot]; });
}

// With p = exp(score - lse) / mass:  ds = p * (keep * (dy v^T) - delta), where
// delta = sum(dy * y) - d lse. The kernel for dq sums the masses, unless they are given because
// these are only some of the keys, and leaves 1 / mass in `factors` for the kernel for dk and dv.
template <class A>
struct Upstream {
  using C = typename A::C;
  Rows<const typename A::Element> grad, output;
  Rows<const C> lse, masses;
  Rows<C> delta, factors;

  struct Statistics {
    C lse, delta;
  };
  BC_INLINE Statistics of(const typename A::Head& head, int i) const {
    if (i >= head.queries.length) return {};
    auto value = *head.query_row(lse, i);
    return {value == lowest<decltype(value)>() ? 0 : value, *head.query_row(delta, i)};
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
};

// Turns products into kept weights, and dy v^T into the gradient of the scaled product.
// `statistics` takes (slot, n, i). So does `normalised`, after exp(score - lse); it may be left out
// where no lse is `large`, as the mass is 1 then. `report` takes each gradient of a score.
template <class A, class S>
BC_INLINE void to_gradients(const A& a, const typename A::Head& head, S& p, S& ds, bool all_seen,
                            bool large, auto place, auto statistics, auto normalised, auto report) {
  auto pass = [&]<bool Fused>(bool all_seen) {
    S products = p;
    to_scores(head, p, all_seen, place);
    S::each([&](int slot, int n, int i) {
      auto [query, key] = place(S::row(slot), S::column(n) + i).items;
      auto [lse, delta] = statistics(slot, n, i);
      auto weight = a.template weight<Fused>(p.at(slot, n, i), lse);
      if constexpr (!Fused) weight = normalised(weight, slot, n, i);
      const auto keep = head.keep(query, key);
      const auto of_score = weight * (keep * ds.at(slot, n, i) - delta);
      report(slot, query, key, of_score);
      p.at(slot, n, i) = weight * keep;
      ds.at(slot, n, i) = of_score * head.slope_of_cap(products.at(slot, n, i));
    });
  };
  if constexpr (!A::kPlain)
    pass.template operator()<false>(all_seen);
  else if (all_seen && !large)
    pass.template operator()<true>(true);
  else
    pass.template operator()<false>(false);
}

// dq = scale * ds k. With ForMask, ds * mass is written to `grad_scores` too, and with ForSlopes
// each query's part of its slope's gradient to `grad_slopes`.
template <class A, class L, bool ForMask, bool ForSlopes>
BC_INLINE void backward_queries(const A& a, u32 block, i32 row_blocks, const Upstream<A>& up,
                                Rows<typename A::Element> grad_q, Rows<typename A::C> grad_scores,
                                Rows<typename A::C> grad_slopes) {
  using T = typename A::Element;
  using C = typename A::C;
  using Scores = WarpSums<C, L::kWarpRows, L::kStep>;
  struct Shared {
    Operand<L, T, L::kRows, L::kQk> q;
    Operand<L, T, L::kRows, L::kV> dy;
    Operand<L, T, L::kStep, L::kQk> k[2];
    Operand<L, T, L::kStep, L::kV> v[2];
  };
  Shared& tiles = L::template shared<Shared>();
  int i0;
  const auto head = query_block<L>(a, block, row_blocks, i0);
  if (i0 >= head.queries.length) return;
  const int end = head.end_key(i0, L::kRows), own = i0 + L::warp_row();

  WarpSums<C, L::kWarpRows, L::kQk> dq;
  typename Upstream<A>::Statistics statistics[Scores::kSlots];
  C mass[Scores::kSlots] = {}, d_slope[Scores::kSlots] = {}, size = 0;
  BC_UNROLL for (int slot = 0; slot < Scores::kSlots; ++slot) {
    if constexpr (L::kStandby) up.find_delta(head, own + Scores::row(slot));
    statistics[slot] = up.of(head, own + Scores::row(slot));
    size = fmax(size, fabs(statistics[slot].lse));
  }
  int j = head.first_key(i0) / L::kStep * L::kStep;
  if (j < end) {
    fetch_rows<L::kThreads>(tiles.q, a.qk_size, [&](int r) { return head.query_row(a.q, i0 + r); });
    fetch_rows<L::kThreads>(tiles.dy, a.v_size,
                            [&](int r) { return head.query_row(up.grad, i0 + r); });
    fetch_keys<L>(tiles, 0, head, j);
  }
  const bool large = A::is_large(size);
  for (int stage = 0; j < end; j += L::kStep, stage ^= 1) {
    auto fetch_next = [&] {
      if (j + L::kStep < end) fetch_keys<L>(tiles, stage ^ 1, head, j + L::kStep);
    };
    L::await_tiles();
    Scores p, ds;
    L::score(fetch_next, product(p, tiles.q, tiles.k[stage]),
             product(ds, tiles.dy, tiles.v[stage]));
    to_gradients(
        a, head, p, ds, head.sees_all(own, L::kWarpRows, j, L::kStep), large,
        [&](int row, int column) { return Array<int, 2>{{own + row, j + column}}; },
        [&](int slot, int, int) { return statistics[slot]; },
        [&](C weight, int slot, int, int) { return mass[slot] += weight, weight; },
        [&](int slot, int query, int key, C value) {
          if (ForSlopes) d_slope[slot] -= value * head.distance(query, key);
          if (ForMask && head.sees(query, key)) head.query_row(grad_scores, query)[key] = value;
        });
    L::gather(product(dq, ds, tiles.k[stage]));
  }

  C factors[Scores::kSlots];
  BC_UNROLL for (int slot = 0; slot < Scores::kSlots; ++slot) {
    const int i = own + Scores::row(slot);
    const bool live = i < head.queries.length;
    C sum = warp_reduce(mass[slot], Plus(), 4);
    if (up.masses.data && live) sum = *head.query_row(up.masses, i);
    factors[slot] = large && sum ? 1 / sum : 1;
    if (ForSlopes) d_slope[slot] = warp_reduce(d_slope[slot], Plus(), 4);
    if (!live || threadIdx.x % 4) continue;
    *head.query_row(up.factors, i) = factors[slot];
    if (ForSlopes) *head.query_row(grad_slopes, i) = d_slope[slot] * factors[slot];
  }
  dq.write(
      a.qk_size, [&](int row) { return head.query_row(grad_q, own + row); },
      [&](int slot) { return a.scale * factors[slot]; });
}

// dk = scale * ds^T q and dv = p^T dy, summed over the query heads that share the keys. Scores are
// made transposed, so that they are left operands as they stand. Wide heads take one launch for
// each of the two, since both would not fit in registers.
template <class A, class L, bool ForK, bool ForV>
BC_INLINE void backward_keys(const A& a, u32 block, i32 row_blocks, const Upstream<A>& up,
                             Rows<typename A::Element> grad_k, Rows<typename A::Element> grad_v) {
  using T = typename A::Element;
  using C = typename A::C;
  using Head = typename A::Head;
  using Scores = WarpSums<C, L::kWarpRows, L::kStep>;
  struct Shared {
    Operand<L, T, L::kRows, L::kQk> k;
    Operand<L, T, L::kRows, L::kV> v;
    Operand<L, T, L::kStep, L::kQk> q[2];
    Operand<L, T, L::kStep, L::kV> dy[2];
    typename Upstream<A>::Statistics statistics[2][L::kStep];
    C factors[2][L::kStep];
  };
  Shared& tiles = L::template shared<Shared>();
  const int j0 = block % row_blocks * L::kRows, n = block / row_blocks * a.group;
  const Head first{a, n / a.heads, n % a.heads};
  if (j0 >= first.keys.length) return;
  const int begin = first.first_query(j0) / L::kStep * L::kStep, own = j0 + L::warp_row();
  const int end = first.end_query(j0, L::kRows);
  auto head_at = [&](int member) {
    return Head{a,          first.batch, first.head + member, first.queries,
                first.keys, first.shift, first.key_head};
  };
  typename Upstream<A>::Statistics arriving{};
  C arriving_factor = 0;
  auto fetch = [&](int stage, const Head& head, int i) {
    fetch_rows<L::kThreads>(tiles.q[stage], a.qk_size,
                            [&](int r) { return head.query_row(a.q, i + r); });
    fetch_rows<L::kThreads>(tiles.dy[stage], a.v_size,
                            [&](int r) { return head.query_row(up.grad, i + r); });
    ptx::commit_copies();
    i += threadIdx.x % L::kStep;
    arriving = up.of(head, i);
    arriving_factor = i < head.queries.length ? *head.query_row(up.factors, i) : 0;
  };

  WarpSums<C, L::kWarpRows, L::kQk> dk;
  WarpSums<C, L::kWarpRows, L::kV> dv;
  if (begin < end) {
    fetch_rows<L::kThreads>(tiles.k, a.qk_size, [&](int r) { return first.key_row(a.k, j0 + r); });
    fetch_rows<L::kThreads>(tiles.v, a.v_size, [&](int r) { return first.key_row(a.v, j0 + r); });
    fetch(0, first, begin);
  }
  for (int member = 0, stage = 0; member < a.group; ++member) {
    const Head head = head_at(member);
    for (int i = begin; i < end; i += L::kStep, stage ^= 1) {
      if (threadIdx.x < L::kStep) {
        tiles.statistics[stage][threadIdx.x] = arriving;
        tiles.factors[stage][threadIdx.x] = arriving_factor;
      }
      auto fetch_next = [&] {
        const bool more = i + L::kStep < end;
        if (more || member + 1 < a.group)
          fetch(stage ^ 1, head_at(member + !more), more ? i + L::kStep : begin);
      };
      L::await_tiles();
      Scores p, ds;
      const auto scores = product(p, tiles.k, tiles.q[stage]);
      if constexpr (ForK)
        L::score(fetch_next, scores, product(ds, tiles.v, tiles.dy[stage]));
      else
        L::score(fetch_next, scores);
      C size = 0;
      BC_UNROLL for (int k = 0; k < L::kStep; k += kWarp) {
        size = fmax(size, fabs(tiles.statistics[stage][(k + threadIdx.x) % L::kStep].lse));
      }
      to_gradients(
          a, head, p, ds, head.sees_all(i, L::kStep, own, L::kWarpRows), A::is_large(size),
          [&](int row, int column) { return Array<int, 2>{{i + column, own + row}}; },
          [&](int, int n, int k) { return tiles.statistics[stage][Scores::column(n) + k]; },
          [&](C weight, int, int n, int k) {
            return weight * tiles.factors[stage][Scores::column(n) + k];
          },
          [](int, int, int, C) {});
      const auto to_v = product(dv, p, tiles.dy[stage]);
      const auto to_k = product(dk, ds, tiles.q[stage]);
      if constexpr (ForK && ForV)
        L::gather(to_v, to_k);
      else if constexpr (ForK)
        L::gather(to_k);
      else
        L::gather(to_v);
    }
  }
  if constexpr (ForK)
    dk.write(
        a.qk_size, [&](int row) { return first.key_row(grad_k, own + row); },
        [&](int) { return a.scale; });
  if constexpr (ForV)
    dv.write(
        a.v_size, [&](int row) { return first.key_row(grad_v, own + row); },
        [](int) { return C(1); });
}

template <class A, class L>
__global__ void __launch_bounds__(L::kThreads, L::kBlocks)
    flash_forward(const __grid_constant__ A a, Grid grid, Rows<typename A::Element> output,
                  Rows<typename A::C> lse, Rows<typename A::C> masses) {
  each_block<L>(grid, [&](u32 n) { forward<A, L>(a, n, grid.row_blocks, output, lse, masses); });
}

template <class A, class L, bool ForMask, bool ForSlopes>
__global__ void __launch_bounds__(L::kThreads, L::kBlocks)
    flash_backward_queries(const __grid_constant__ A a, Grid grid, Upstream<A> up,
                           Rows<typename A::Element> grad_q, Rows<typename A::C> grad_scores,
                           Rows<typename A::C> grad_slopes) {
  each_block<L>(grid, [&](u32 n) {
    backward_queries<A, L, ForMask, ForSlopes>(a, n, grid.row_blocks, up, grad_q, grad_scores,
                                               grad_slopes);
  });
}

template <class A, class L, bool ForK, bool ForV>
__global__ void __launch_bounds__(L::kThreads, L::kBlocks)
    flash_backward_keys(const __grid_constant__ A a, Grid grid, Upstream<A> up,
                        Rows<typename A::Element> grad_k, Rows<typename A::Element> grad_v) {
  each_block<L>(grid, [&](u32 n) {
    backward_keys<A, L, ForK, ForV>(a, n, grid.row_blocks, up, grad_k, grad_v);
  });
}

}  // namespace bc
