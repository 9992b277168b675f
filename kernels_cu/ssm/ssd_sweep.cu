// Carries Mamba-2's state from chunk to chunk, as ssd.cuh has it, and makes the outputs or keeps
// the state of each chunk. In reverse, with v the outputs' gradient and k = C, it carries the
// state's gradient: dS = exp(a[e]) dS' + sum over i of exp(a[i]) outer(v[i], k[i]).
//
// A block walks a segment of a sequence, for a kPart x Depth part of one head's state, which stays
// in registers. So that segments can run at once, a first launch finds each one's own share.
#include "ssd.cuh"
#include "ssd_products.cuh"

namespace bc {

template <class T, class Out>
struct Sweep {
  using Real = Wide<T>;
  Sequences sequences;
  Shape<i32, 4> blocks;  // parts of v, parts of k, heads, segments
  i32 segment;           // chunks in one
  i32 sharing;           // heads in a group
  i32 size, states;
  bool reverse;
  Heads<const T> q, k, v;
  const Steps<T>* steps;  // [chunk, head]
  // Any of the rest may be null.
  Real* shares;  // [segment, block, value and then the decay, thread]
  Strided<const Real, 2> skip;
  Real *initial, *last;  // [sequence, head, v, k]
  Heads<T> kept;
  Parts<Out> output;  // by the parts of k
};

template <class P, int Depth, int Stages, bool Outputs>
struct SweepTiles {
  typename P::template Tile<kPart> v[Stages];
  typename P::template Tile<Depth> deep[Stages + Outputs * (Stages + 1)];  // each k, each q, S
  Steps<typename P::Element> steps[Stages];
  typename P::Real skip[kPart];
};

// Tensor cores take terms rounded to 16 bits. If Precise, the state gets their residuals too, to
// the bits of a float.
template <class P, class Out, int Depth, int Stages, bool Outputs, bool Precise, int Count>
__global__ void __launch_bounds__(tile::kWarpgroup, 2)
    ssd_sweep(const __grid_constant__ Array<Sweep<typename P::Element, Out>, Count> sweeps,
              bool sharing_out) {
  using T = typename P::Element;
  using Real = typename P::Real;
  using Square = typename P::Square;
  constexpr int kThreads = tile::kWarpgroup, kValues = Depth / 2;
  constexpr int kPieces = !Precise ? 1 : kSame<T, bf16> ? 3 : 2;
  ptx::let_next_kernel_start(), ptx::wait_for_previous_kernel();
  auto& tiles = ptx::aligned_shared<SweepTiles<P, Depth, Stages, Outputs>>();
  const auto& s = sweeps[Count > 1 ? blockIdx.y : 0];
  const bool reverse = !Outputs && s.reverse;

  i32 at[4];
  s.blocks.split(blockIdx.x, at);
  const i32 first_v = at[0] * kPart, first_k = at[1] * Depth, head = at[2], own = P::first_row();
  const i32 heads = s.blocks.axes[2].size, group = head / s.sharing;
  const i32 sequence = s.sequences.with_chunk(at[3], s.segment * kSteps);
  const auto run = s.sequences.of(sequence, kSteps);
  const i32 segment = at[3] - s.sequences.of(sequence, s.segment * kSteps).first_chunk;
  const i32 begin = segment * s.segment, end = minimum(begin + s.segment, run.chunks);
  const bool closes = end == run.chunks;
  if (segment < 0 || (segment && begin >= end) || (sharing_out && closes)) return;

  auto number = [&](i32 turn) { return reverse ? run.chunks - 1 - turn : turn; };
  auto fetch = [&](i32 turn) {
    if (turn < end) {
      const Chunk chunk = Chunk::of(run, number(turn), kSteps);
      const u32 stage = u32(turn) % Stages;
      s.v.template fetch<kThreads>(tiles.v[stage], chunk, head, first_v);
      s.k.template fetch<kThreads>(tiles.deep[stage], chunk, group, first_k);
      if constexpr (Outputs)
        s.q.template fetch<kThreads>(tiles.deep[Stages + stage], chunk, group, first_k);
      tile::fetch_whole<kThreads>(tiles.steps[stage],
                                  s.steps[i64(run.first_chunk + number(turn)) * heads + head]);
    }
    ptx::commit_copies();
  };
  BC_UNROLL for (int ahead = 0; ahead < Stages - 1; ++ahead) fetch(begin + ahead);

  typename P::template Sums<Depth> state{};
  auto with_stored = [&](Real* stored, auto visit) {
    BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
      const int v = first_v + own + state.slot_row(slot), k = first_k + state.pair_column(0);
      if (!stored || v >= s.size) continue;
      Real* line = stored + ((i64(sequence) * heads + head) * s.size + v) * s.states + k;
      BC_UNROLL for (int n = 0; n < Depth / 4; ++n) {
        const int column = n / 2 * 8 + n % 2;
        if (column < s.states - k) visit(state.at(slot, n / 2, n % 2), line[column]);
      }
    }
  };
  // Only whole segments have shares, and no two of those begin within a segment of each other.
  auto share = [&](i32 segment) {
    const i64 blocks = s.blocks.axes[0].size * s.blocks.axes[1].size * heads;
    const i64 slot = (run.first_chunk / s.segment + segment) * blocks + blockIdx.x % u32(blocks);
    return s.shares + slot * (kValues + 1) * kThreads + threadIdx.x;
  };
  if (!sharing_out) {
    with_stored(s.initial, [](Real& held, Real& stored) { held = stored; });
    for (int earlier = 0; earlier < segment; ++earlier) {
      const Real *from = share(earlier), decay = from[kValues * kThreads];
      BC_UNROLL for (int i = 0; i < kValues; ++i) {
        state.values[0][i] = decay * state.values[0][i] + from[i * kThreads];
      }
    }
  }
  if (Outputs && threadIdx.x < kPart) {
    const bool present = s.skip.data && !first_k && first_v + threadIdx.x < s.size;
    tiles.skip[threadIdx.x] = present ? *s.skip.at(head, first_v + threadIdx.x) : 0;
  }

  Real whole_decay = 1;
  for (i32 turn = begin; turn < end; ++turn) {
    const u32 stage = u32(turn) % Stages;
    const auto& v = tiles.v[stage];
    const auto& k = tiles.deep[stage];
    const Steps<T>& steps = tiles.steps[stage];
    if constexpr (Outputs) {
      __syncthreads();  // the last state has been read
      P::save(P::own_rows(tiles.deep[2 * Stages]), state);
    }
    P::template await_stage<Stages>(turn, fetch);
    if (!Outputs && s.kept.lines.data && !sharing_out) {
      const Chunk lines{run.first_chunk + number(turn), first_v, s.size - first_v};
      s.kept.write(state, own, lines, head, first_k);
    }

    Square terms = P::read(columns_of(v, own));
    Square::each([&](int slot, int n, int i) {
      const int j = Square::pair_column(n) + i;
      terms.at(slot, n, i) *= reverse ? steps.decay(steps.exponents[j]) : steps.weights[j];
    });
    const Real decay = steps.decay(steps.total());
    BC_UNROLL for (Real& value : state.values[0]) value *= decay;
    whole_decay *= decay;
    decltype(tile::as_operand<T>(terms)) pieces[kPieces]{tile::as_operand<T>(terms)};
    if constexpr (Precise) {
      BC_UNROLL for (int i = 1; i < kPieces; ++i) {
        pieces[i - 1].take_from(terms), pieces[i].round(terms);
      }
    }
    BC_UNROLL for (auto& piece : pieces) P::start(state, piece, columns_of(k));

    Square scores, y;
    if constexpr (Outputs) {
      P::start_anew(scores, P::own_rows(tiles.deep[Stages + stage]), rows_of(k));
      P::start_anew(y, P::own_rows(tiles.deep[Stages + stage]), rows_of(tiles.deep[2 * Stages]));
    }
    P::template refill_stage<Stages>(turn, fetch);  // while the products run
    if constexpr (!Outputs) {
      P::wait(state, pieces);
    } else {
      P::wait(state, pieces, scores, y);
      const int rows[]{own + Square::slot_row(0), own + Square::slot_row(1)};
      Square::each([&](int slot, int n, int i) {
        const int j = Square::pair_column(n) + i;
        const auto now = steps.exponents[rows[slot]];
        const Real weight = steps.decay(now - steps.exponents[j]) * steps.dt[j];
        scores.at(slot, n, i) = j <= rows[slot] ? scores.at(slot, n, i) * weight : 0;
        y.at(slot, n, i) *= steps.decay(now);
      });
      if (s.skip.data) {
        Square x = P::read(P::own_rows(v));
        Square::each([&](int slot, int n, int i) {
          y.at(slot, n, i) += tiles.skip[Square::pair_column(n) + i] * x.at(slot, n, i);
        });
      }
      auto weights = tile::as_operand<T>(scores);
      P::start(y, weights, columns_of(v));
      P::wait(y, weights);
      s.output[at[1]].write(y, own, Chunk::of(run, turn, kSteps), head, first_v);
    }
  }

  if (sharing_out) {
    Real* to = share(segment);
    BC_UNROLL for (int i = 0; i < kValues; ++i) to[i * kThreads] = state.values[0][i];
    to[kValues * kThreads] = whole_decay;
  } else if (closes) {
    with_stored(s.last, [](Real& held, Real& stored) { stored = held; });
  }
}

}  // namespace bc
