// The gradients of one chunk of Mamba-2, in the terms of ssd.cuh, from the state S that enters
// it, the gradient dS of the state that leaves, and the gradient g of its outputs. With G = C B^T
// and H[i][j] = (g[i] . x[j]) L[i][j] dt[j]:
//
//   dC[i] = exp(a[i]) g[i] S + sum over j of H[i][j] B[j]
//   dB[j] = L[e][j] dt[j] x[j] dS + sum over i of H[i][j] C[i]
//   dx[j] = dt[j] (L[e][j] dS B[j] + sum over i of G[i][j] L[i][j] g[i]) + D g[j]
//
// The first two mirror each other. So one warpgroup's rows are the outputs i, and the other's the
// inputs j. A block takes many heads of one group: it makes G once, and sums dB and dC in
// registers.
#include "ssd_products.cuh"
#include "ssd_step_sums.cuh"

namespace bc {

template <class T, class Dx, class Dq>
struct Gradients {
  using Real = Wide<T>;
  Sequences sequences;
  Shape<i32, 4> blocks;  // splits, parts of the states, groups, chunks
  // A turn is a part of a head's size. Each split takes some of its group's.
  i32 parts, turns, per_split, heads, size;
  Heads<const T> mixing[2], values[2], states[2];  // B and C; x and g; dS and S
  const Steps<T>* steps;                           // [chunk, head]
  Strided<const Real, 2> skip;                     // may be null, and then d_skip is
  Parts<Dx> d_x;                                   // by the parts of the states
  Parts<Dq> d_mixing[2];                           // by the splits
  StepSums<Real>* sums;                            // [chunk, head, part, part of the states]
  Real* d_skip;                                    // [chunk, warp, head, part, kPart]
};

template <class P, int Depth, int Stages>
struct GradientTiles {
  typename P::template Tile<Depth> mixing[2], states[Stages][2];
  typename P::template Tile<kPart> values[Stages][2];
  Steps<typename P::Element> steps[Stages];
};

// The sum over a row of the four lanes' shares.
template <class Real>
BC_INLINE Real row_sum(Real share) {
  return warp_reduce(share, Plus(), 4);
}

// The sums over a warp's rows of columns 2 lane and 2 lane + 1, from each lane's pairs. At each
// step a lane trades half of what it holds.
template <class Real>
BC_INLINE Pack<Real, 2> column_sums(Real (&pairs)[8][2]) {
  BC_UNROLL for (int half = 4; half; half /= 2) {
    const bool upper = threadIdx.x & 4 * half;
    BC_UNROLL for (int k = 0; k < 8; ++k) {
      if (k >= 2 * half) continue;
      Real &low = pairs[k / 2][k % 2], high = pairs[k / 2 + half][k % 2];
      low = (upper ? high : low) + shuffle_xor(upper ? low : high, 4 * half);
    }
  }
  return {{pairs[0][0], pairs[0][1]}};
}

// For each step k, the sum of terms[i][j] over j < k <= i, where `before` is a column ahead of all.
template <class Square, class Real>
BC_INLINE Pack<Real, 2> sums_across(Square& terms, const int (&rows)[2], Real (&before)[2]) {
  Real pairs[8][2]{};
  BC_UNROLL for (int n = 0; n < 8; ++n) {
    BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
      const Real two = terms.at(slot, n, 0) + terms.at(slot, n, 1), next = shuffle_xor(two, 1);
      const Real four = two + next, far = shuffle_xor(four, 2);
      const Real left = before[slot] + (threadIdx.x & 1 ? next : 0) + (threadIdx.x & 2 ? far : 0);
      const int k = Square::pair_column(n);
      if (k <= rows[slot]) pairs[n][0] += left;
      if (k < rows[slot]) pairs[n][1] += left + terms.at(slot, n, 0);
      before[slot] += four + far;
    }
  }
  return column_sums(pairs);
}

// The sum of a * b over the warp's rows of two tiles.
template <class Tile>
BC_INLINE auto inner_product(const Tile& a, const Tile& b, int first_row) {
  using Real = Wide<typename Tile::Element>;
  constexpr int kPack = Tile::kChunk;
  const int row = first_row + threadIdx.x % 16;
  Real sum = 0;
  BC_UNROLL for (int k = 0; k < Tile::kWidth; k += 2 * kPack) {
    const int column = k + threadIdx.x / 16 % 2 * kPack;
    const auto left = convert_pack<Real>(load<kPack>(a.at(row, column)));
    const auto right = convert_pack<Real>(load<kPack>(b.at(row, column)));
    BC_UNROLL for (int i = 0; i < kPack; ++i) sum += left[i] * right[i];
  }
  return warp_reduce(sum, Plus());
}

template <class P, class Dx, class Dq, int Depth, int Stages>
__global__ void __launch_bounds__(2 * tile::kWarpgroup, 1)
    ssd_gradients(const __grid_constant__ Gradients<typename P::Element, Dx, Dq> s) {
  using Real = typename P::Real;
  using Square = typename P::Square;
  using T = typename P::Element;
  constexpr int kThreads = tile::kWarpgroup;
  auto& tiles = ptx::aligned_shared<GradientTiles<P, Depth, Stages>>();
  i32 at[4];
  s.blocks.split(blockIdx.x, at);
  const Chunk chunk = Chunk::find(s.sequences, at[3], kSteps);
  if (!chunk.count) return;
  const i32 first_k = at[1] * Depth, group = at[2], own = P::first_row();
  const i32 begin = group * s.turns + at[0] * s.per_split;
  const i32 end = minimum(begin + s.per_split, (group + 1) * s.turns);
  const int side = tile::uniform(threadIdx.x / kThreads), lane = threadIdx.x % kWarp;
  const bool of_outputs = side;
  const int rows[]{own + Square::slot_row(0), own + Square::slot_row(1)};

  auto fetch = [&](i32 turn) {
    if (turn < end) {
      const i32 head = turn / s.parts, first_v = turn % s.parts * kPart;
      const u32 stage = u32(turn) % Stages;
      const Chunk lines{at[3], first_v, s.size - first_v};
      s.values[side].template fetch<kThreads>(tiles.values[stage][side], chunk, head, first_v);
      s.states[side].template fetch<kThreads>(tiles.states[stage][side], lines, head, first_k);
      tile::fetch_whole<2 * kThreads>(tiles.steps[stage], s.steps[i64(at[3]) * s.heads + head]);
    }
    ptx::commit_copies();
  };
  s.mixing[side].template fetch<kThreads>(tiles.mixing[side], chunk, group, first_k);
  ptx::commit_copies();
  BC_UNROLL for (int ahead = 0; ahead < Stages - 1; ++ahead) fetch(begin + ahead);
  ptx::wait_for_copies<Stages - 1>();
  P::publish();
  Square G;
  P::start_anew(G, P::own_rows(tiles.mixing[side]), rows_of(tiles.mixing[!side]));
  P::wait(G);

  typename P::template Sums<Depth> d_mixing{};
  for (i32 turn = begin; turn < end; ++turn) {
    P::template await_stage<Stages>(turn, fetch);
    const u32 stage = u32(turn) % Stages;
    const auto& values = tiles.values[stage];
    const auto& states = tiles.states[stage];
    const auto& steps = tiles.steps[stage];
    const i64 item = i64(at[3]) * s.heads * s.parts + turn;
    auto& sums = s.sums[item * s.blocks.axes[1].size + at[1]];

    // What passes through the state: C S^T and g S, or B dS^T and x dS.
    Square read;
    P::start_anew(read, P::own_rows(tiles.mixing[side]), rows_of(states[side]));
    P::template refill_stage<Stages>(turn, fetch);
    typename Steps<typename P::Element>::Exponent now[2];
    Real edge[2], dt[2], through[2]{};
    BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
      now[slot] = steps.exponents[rows[slot]], dt[slot] = of_outputs ? 1 : steps.dt[rows[slot]];
      edge[slot] = steps.decay(of_outputs ? now[slot] : steps.total() - now[slot]);
    }
    Square mine = P::read(P::own_rows(values[side])), scaled;
    Square::each([&](int slot, int n, int i) {
      scaled.at(slot, n, i) = mine.at(slot, n, i) * (edge[slot] * dt[slot]);
    });
    auto rounded = tile::as_operand<T>(scaled);
    P::start(d_mixing, rounded, columns_of(states[side]));
    P::template wait<1>(read);
    Square::each([&](int slot, int n, int i) {
      through[slot] += read.at(slot, n, i) * mine.at(slot, n, i);
    });
    BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
      through[slot] = row_sum(through[slot]) * edge[slot];
    }

    Square H;
    P::start_anew(H, P::own_rows(values[side]), rows_of(values[!side]));
    P::wait(H, d_mixing, rounded);
    if (of_outputs) {
      Square::each([&](int slot, int n, int i) {
        const int j = Square::pair_column(n) + i;
        const Real weight = steps.decay(now[slot] - steps.exponents[j]) * steps.dt[j];
        H.at(slot, n, i) = j <= rows[slot] ? H.at(slot, n, i) * weight : 0;
      });
      auto scores = tile::as_operand<T>(H);
      P::start(d_mixing, scores, columns_of(tiles.mixing[0]));
      Square terms;
      Square::each([&](int slot, int n, int i) {
        terms.at(slot, n, i) = H.at(slot, n, i) * G.at(slot, n, i);
      });
      const auto across = sums_across(terms, rows, through);
      const Real carried = inner_product(states[0], states[1], own) * steps.decay(steps.total());
      store(sums.across[own / 16] + 2 * lane,
            Pack<Real, 2>{{across[0] + carried, across[1] + carried}});
      P::wait(d_mixing, scores);
    } else {
      Square decayed;
      Real direct[2]{};
      Square::each([&](int slot, int n, int i) {
        const int later = Square::pair_column(n) + i;
        const Real L = later >= rows[slot] ? steps.decay(steps.exponents[later] - now[slot]) : 0;
        decayed.at(slot, n, i) = G.at(slot, n, i) * L;
        direct[slot] += decayed.at(slot, n, i) * H.at(slot, n, i);
        H.at(slot, n, i) *= L * dt[slot], read.at(slot, n, i) *= edge[slot];
      });
      auto weights = tile::as_operand<T>(decayed), scores = tile::as_operand<T>(H);
      P::start(read, weights, columns_of(values[1]));
      P::start(d_mixing, scores, columns_of(tiles.mixing[1]));
      BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
        direct[slot] = row_sum(direct[slot]) + through[slot];
        if (lane % 4 == 0)
          sums.direct[rows[slot]] = direct[slot],
          sums.onward[rows[slot]] = through[slot] * dt[slot];
      }
      P::wait(read, weights, d_mixing, scores);

      const i32 head = turn / s.parts, first_v = turn % s.parts * kPart;
      Square::each([&](int slot, int n, int i) { read.at(slot, n, i) *= dt[slot]; });
      if (s.skip.data && !first_k) {
        Square x = P::read(P::own_rows(values[0])), g = P::read(P::own_rows(values[1]));
        Real pairs[8][2]{};
        Square::each([&](int slot, int n, int i) {
          const int column = minimum(first_v + Square::pair_column(n) + i, s.size - 1);
          read.at(slot, n, i) += *s.skip.at(head, column) * g.at(slot, n, i);
          pairs[n][i] += x.at(slot, n, i) * g.at(slot, n, i);
        });
        const i64 line = (i64(at[3]) * 4 + own / 16) * s.heads * s.parts + turn;
        store(s.d_skip + line * kPart + 2 * lane, column_sums(pairs));
      }
      s.d_x[at[1]].write(read, own, chunk, head, first_v);
    }
  }
  s.d_mixing[side][at[0]].write(d_mixing, own, chunk, group, first_k);
}

}  // namespace bc
