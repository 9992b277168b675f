// Linear attention with a decay, of which Mamba-2 and each of its gradients is one sweep.
//   forward   S = exp(dt * A) * S + dt * outer(v, k);  output = S q + skip * v
//   Reverse   S = S + outer(v, k);  output = S q;  S = exp(dt * A) * S,  from the last step back
// Within a tile of steps this is masked attention, and S carries the tiles before it (Dao and Gu,
// Transformers are SSMs). A block walks one segment of the sequence, for a kSteps x Depth part of
// S.
#include <block_scan.cuh>

#include "../tile/fetch_rows.cuh"
#include "../tile/warp_products.cuh"
#include "sequence.cuh"

namespace bc {

constexpr int kSteps = 64, kSweepThreads = 128;

// [batch, step, head, column], in aligned rows, each of which serves `sharing` heads.
template <class T>
struct Heads {
  Strided<const T, 3> rows;
  i32 sharing, columns;
};

template <class T, class Out>
struct Sweep {
  Shape<i32, 5> blocks;  // parts of v, parts of k, heads, segments, batch
  i64 length, segment;
  i32 v_columns, k_columns;
  i64 strict;  // 1: a step's output leaves out the step's own term
  Heads<T> q, k, v;
  Strided<const Wide<T>, 3> dt;
  Strided<const Wide<T>, 1> A;
  // Any of the rest may be null.
  Strided<const Wide<T>, 2> skip;
  Strided<Wide<T>, 5> entering, leaving;  // [segment, batch, head, v, k]
  Strided<Wide<T>, 3> decays;             // [segment, batch, head]: over the whole segment
  Strided<Out, 4> output;                 // [part of k, batch, step, head], dense beyond
};

// No step's exponent is taken below this, whose exp is 0 already: it would swallow the later ones.
template <class T>
constexpr Wide<T> kForgets = kSame<T, f64> ? -746 : -104;

// A decay is exp of a difference of running exponents, which cancels. So those are summed in f64,
// and what rounding them loses comes back as a factor near 1: `mends` for the later step, and its
// inverse within `weights` for the earlier. `to_end` is a step's weight at the end of the tile.
template <class T, int Depth, bool Outputs, bool Precise>
struct SweepTiles {
  tile::PaddedTile<T, kSteps, Depth> k;
  tile::PaddedTile<T, kSteps, kSteps> v;
  Wide<T> exponents[kSteps], mends[kSteps], weights[kSteps], to_end[kSteps];
  tile::PaddedTile<T, kSteps, Depth>
      q_and_state[1 + Outputs * (1 + Precise)];  // q, S and S's residual
};

// What rounding to T leaves out.
template <class T>
BC_INLINE Wide<T> residual(Wide<T> x) {
  return x - widen(convert<T>(x));
}

// Tensor cores take operands rounded to T. A Precise sweep multiplies by their residuals too,
// because the gradient of the decay is a small difference of its results.
template <class T, class Out, int Depth, int Pair, bool Outputs, bool Reverse, bool Precise>
__global__ void __launch_bounds__(kSweepThreads, 2) linear_attention(const Sweep<T, Out> s) {
  using C = Wide<T>;
  using Square = tile::WarpSums<C, 16, kSteps>;
  auto& tiles = *ptx::dynamic_shared<SweepTiles<T, Depth, Outputs, Precise>>();
  i32 at[5];
  s.blocks.split(blockIdx.x, at);
  const int first_v = at[0] * kSteps, first_k = at[1] * Depth, head = at[2], batch = at[4];
  const int own = threadIdx.x / kWarp * 16;  // this warp's rows: of S, and of a tile's output
  const i64 begin = at[3] * s.segment, end = minimum(begin + s.segment, s.length);
  const int count = ceil_div<i64>(end - begin, kSteps);

  tile::WarpSums<C, 16, Depth> state{};
  auto with_stored = [&](const Strided<C, 5>& stored, auto visit) {
    if (!stored.data) return;
    C* corner = stored.at(at[3], batch, head, first_v + own, first_k);
    state.each([&](int slot, int n, int i) {
      const int v = state.slot_row(slot), k = state.pair_column(n) + i;
      if (first_v + own + v < s.v_columns && first_k + k < s.k_columns)
        visit(state.at(slot, n, i), corner[v * stored.strides[3] + k * stored.strides[4]]);
    });
  };
  with_stored(s.entering, [](C& held, C& stored) { held = stored; });
  auto accumulate = [](auto& sums, Square& weights, const auto& tile) {
    add_product(sums, weights, tile);
    if constexpr (Precise) {
      Square::each(
          [&](int r, int n, int i) { weights.at(r, n, i) = residual<T>(weights.at(r, n, i)); });
      add_product(sums, weights, tile);
    }
  };

  C whole_exponent = 0;
  for (int tile = 0; tile < count; ++tile) {
    auto step_of = [&](int row) {
      return begin + (Reverse ? (count - tile) * kSteps - 1 - row : tile * kSteps + row);
    };
    auto fetch = [&](auto& to, const Heads<T>& from, int first) {
      const T* line = from.rows.at(batch, 0, head / from.sharing) + first;
      tile::fetch_rows<kSweepThreads>(to, from.columns - first, [&](int row) {
        return step_of(row) < end ? line + step_of(row) * from.rows.strides[1] : nullptr;
      });
    };
    __syncthreads();  // the last tile has been read
    fetch(tiles.k, s.k, first_k);
    fetch(tiles.v, s.v, first_v);
    if constexpr (Outputs) fetch(tiles.q_and_state[0], s.q, first_k);
    ptx::commit_copies();

    const int row = threadIdx.x % kSteps;
    const C dt = step_of(row) < end ? *s.dt.at(batch, step_of(row), head) : 0;
    const f64 exponent = step_of(row) < end ? maximum(dt * *s.A.at(head), kForgets<T>) : 0;
    const Scanned<f64> exponents = block_scan(exponent, 0.0, Plus(), kSteps);
    const C total = exponents.total;
    if (threadIdx.x < kSteps) {
      const f64 running = exponents.before + (Reverse ? 0 : exponent);
      const C rounded = running, lost = running - rounded, weight = Reverse ? 1 : dt;
      tiles.exponents[row] = rounded;
      tiles.mends[row] = 1 + lost;
      tiles.weights[row] = weight * (1 - lost);
      tiles.to_end[row] = weight * exp_approx(C(exponents.total - running));
    }
    if constexpr (Outputs) {
      auto row_at = [&](int v) { return tiles.q_and_state[1].rows[own + v]; };
      state.write(Depth, row_at, [](int) { return C(1); });
      if constexpr (Precise) {
        state.each([&](int slot, int n, int i) {
          tiles.q_and_state[2].rows[own + state.slot_row(slot)][state.pair_column(n) + i] =
              convert<T>(residual<T>(state.at(slot, n, i)));
        });
      }
    }
    ptx::wait_for_copies<0>();
    __syncthreads();

    if constexpr (Outputs) {
      const auto& q = tiles.q_and_state[0];
      const C now[]{tiles.exponents[own + Square::slot_row(0)],
                    tiles.exponents[own + Square::slot_row(1)]};
      Square y{}, scores{};
      BC_UNROLL for (int part = 1; part < 2 + Precise; ++part) {
        add_product_transposed(y, q, own, tiles.q_and_state[part]);
      }
      add_product_transposed(scores, q, own, tiles.k);
      const C left[]{exp_approx(now[0]), exp_approx(now[1])};
      const int last = own - int(s.strict);
      Square::each([&](int slot, int n, int i) {
        const int from = Square::pair_column(n) + i;
        C& score = scores.at(slot, n, i);
        const C remaining = exp_approx(now[slot] - tiles.exponents[from]) * tiles.weights[from];
        score = from <= last + Square::slot_row(slot) ? score * remaining : 0;
        y.at(slot, n, i) *= left[slot];
      });
      accumulate(y, scores, tiles.v);

      BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
        const int row = own + Square::slot_row(slot);
        if (step_of(row) >= end) continue;
        Out* to = s.output.at(at[1], batch, step_of(row), head) + first_v;
        BC_UNROLL for (int k = 0; k < 2 * Square::kPairs; k += Pair) {
          const int column = Square::pair_column(k / 2) + k % 2;
          if (first_v + column >= s.v_columns) continue;
          Pack<C, Pair> values;
          BC_UNROLL for (int i = 0; i < Pair; ++i) {
            values[i] = y.at(slot, k / 2, k % 2 + i) * tiles.mends[row];
            if (s.skip.data && !first_k)
              values[i] +=
                  *s.skip.at(head, first_v + column + i) * widen(tiles.v.rows[row][column + i]);
          }
          store(to + column, convert_pack<Out>(values));
        }
      }
    }

    Square terms;  // v, transposed and decayed to the end of the tile
    Square::each([&](int slot, int n, int i) {
      const int from = Square::pair_column(n) + i;
      terms.at(slot, n, i) =
          widen(tiles.v.rows[from][own + Square::slot_row(slot)]) * tiles.to_end[from];
    });
    const C decay = exp_approx(total);
    state.each([&](int slot, int n, int i) { state.at(slot, n, i) *= decay; });
    accumulate(state, terms, tiles.k);
    whole_exponent += total;
  }

  with_stored(s.leaving, [](C& held, C& stored) { stored = held; });
  if (s.decays.data && !first_v && !first_k && !threadIdx.x)
    *s.decays.at(at[3], batch, head) = exp(whole_exponent);
}

}  // namespace bc
