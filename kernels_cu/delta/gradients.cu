// The gradients of q, k, g and beta, for all chunks at once, from what the sweeps leave: the state
// S that enters a chunk, the gradient dS of the one that leaves it, E and dV.
//
// Five products sum over the value columns, a slice at a time:
//
//   dO S^T, dV S^T, E dS^T    how q and k act through the state: reading, recalling and writing
//   dO E^T, dV E^T            how pairs of tokens act within the chunk: dP, and -dL for U = (I +
//   L)^-1
//
// Blocks are persistent. A warp has 16 tokens, and one part of each result's columns.
#include "../tile/pipeline.cuh"
#include "../tile/roles.cuh"
#include "channels.cuh"

namespace bc::delta {

template <class R, class Roles, bool Wgmma>
struct Gradients : Roles {
  using T = typename R::Element;
  using Real = typename R::Real;
  static constexpr bool kAsync = Wgmma && R::kSuitsWgmma && R::kDepth == 128;
  using Products = tile::Products<kAsync>;
  static constexpr int kSize = R::kSize, kProducers = tile::kWarpgroup;
  static constexpr int kWarps = 4 * Roles::kConsumers, kBands = kSize / 16,
                       kParts = kWarps / kBands;
  static constexpr int kPairParts = kParts < kBands ? kParts : kBands;
  static constexpr int kSlice = (kAsync ? 128 : 64) / sizeof(T);
  using Channels = typename R::template Sums<R::kDepth / kParts>;
  using Pairs = typename R::template Sums<kSize / kPairParts>;

  struct Slice {
    typename R::template Tile<kSlice, R::kDepth> state, d_state;
    typename R::template Tile<kSize, kSlice> d_output, d_values, errors;
  };
  struct alignas(1024) Rows {
    typename R::Keys q, k;
    typename R::Factors factors;
  };
  // Each is x . dx for the part of a row's gradient that is named, in shares that warps add later.
  struct Dots {
    Real reading[kParts][kSize], recalling[kParts][kSize], writing[kParts][kSize];
    Real writing_within[kBands][kSize], states[kWarps];
  };
  static constexpr int kRowStages = Roles::kBudget > 200 << 10 ? 2 : 1;
  static constexpr int kFitting = (Roles::kBudget - 2048 - kRowStages * sizeof(Rows) -
                                   2 * sizeof(typename R::Square) - sizeof(Dots)) /
                                  sizeof(Slice);
  struct Shared {
    typename R::Square d_scores, d_system;
    tile::Pipeline<Rows, kRowStages> rows;
    tile::Pipeline < Slice, kFitting<4 ? kFitting : 4> slices;
    Dots dots;
  };

  R rule;
  Tokens<const T> d_output, d_values, errors;
  const T *states, *d_states;  // [chunk, value, kDepth]
  Tokens<T> dq, dk;            // a block takes the heads that share a row in turn, and adds to it
  Strided<Real, 3> dg, d_beta;
  Undecayed<R>* undecayed;  // with a decay for each channel, this takes the place of those four
  i32 chunks, value_size;

  BC_INLINE void each_chunk(auto visit) const {
    i32 turn = 0;
    for (i32 first = blockIdx.x * dq.sharing; first < chunks; first += gridDim.x * dq.sharing) {
      for (i32 number = first; number < first + dq.sharing; ++number) {
        if (const Chunk chunk = rule.chunk(number); chunk.count) visit(chunk, turn++);
      }
    }
  }

  BC_INLINE void produce(Shared& shared) const {
    u32 step = 0, turns = 0;
    each_chunk([&](const Chunk& chunk, int turn) {
      for (int first = 0; first < value_size; first += kSlice, ++step) {
        Slice& slice = shared.slices.acquire(step);
        auto fetch_state = [&](auto& tile, const T* from) {
          from += (chunk.number * value_size + first) * R::kDepth;
          tile::fetch_matrix<kProducers>(tile, from, R::kDepth, value_size - first, R::kDepth);
        };
        fetch_state(slice.state, states), fetch_state(slice.d_state, d_states);
        d_output.template fetch<kProducers>(slice.d_output, chunk, first);
        d_values.template fetch<kProducers>(slice.d_values, chunk, first);
        errors.template fetch<kProducers>(slice.errors, chunk, first);
        shared.slices.full(step).arrive_after_copies();
      }
      if constexpr (!R::kPerChannel) {
        Rows& rows = shared.rows.acquire(turn);
        rule.q.template fetch<kProducers>(rows.q, chunk);
        rule.k.template fetch<kProducers>(rows.k, chunk);
        tile::fetch_whole<kProducers>(rows.factors, rule.factors[chunk.number]);
        shared.rows.full(turn).arrive_after_copies(), ++turns;
      }
    });
    shared.slices.drain(step), shared.rows.drain(turns);
  }

  // A consumer warp's place, and its share of the five products.
  struct Warp {
    int number, top, part;
    Channels reading{}, recalling{}, writing{};
    Pairs d_scores{}, d_system{};
    Real states = 0;  // S . dS

    BC_INLINE bool has_pairs() const { return kPairParts == kParts || part < kPairParts; }
    BC_INLINE int channel() const { return part * Channels::kColumns; }
    BC_INLINE int pair() const { return part * Pairs::kColumns; }

    BC_INLINE void add(const Slice& slice) {
      const auto dy = rows_of(slice.d_output, top), dv = rows_of(slice.d_values, top);
      Products::start(reading, dy, columns_of(slice.state, channel()));
      Products::start(recalling, dv, columns_of(slice.state, channel()));
      Products::start(writing, rows_of(slice.errors, top), columns_of(slice.d_state, channel()));
      if (has_pairs()) {
        Products::start(d_scores, dy, rows_of(slice.errors, pair()));
        Products::start(d_system, dv, rows_of(slice.errors, pair()));
      }
      constexpr int kPack = 16 / sizeof(T), kAtOnce = kWarps * kWarp * kPack;
      BC_UNROLL for (int first = 0; first < kSlice * R::kDepth && !R::kPerChannel;
                     first += kAtOnce) {
        const int at = first + threadIdx.x * kPack, v = at / R::kDepth, k = at % R::kDepth;
        const auto s = convert_pack<Real>(load<kPack>(slice.state.at(v, k)));
        const auto ds = convert_pack<Real>(load<kPack>(slice.d_state.at(v, k)));
        BC_UNROLL for (int i = 0; i < kPack; ++i) states += s[i] * ds[i];
      }
      Products::wait(reading, recalling, writing, d_scores, d_system);
    }
  };

  BC_INLINE void consume(Shared& shared, int number) const {
    u32 step = 0;
    each_chunk([&](const Chunk& chunk, int turn) {
      Warp warp{number, number % kBands * 16, number / kBands};
      for (int first = 0; first < value_size; first += kSlice, ++step) {
        const Slice& slice = shared.slices.wait(step);
        Products::fence(), warp.add(slice), shared.slices.release_by_lane(step);
      }
      if constexpr (R::kPerChannel) {
        hand_over(undecayed[chunk.number], warp);
      } else {
        const Rows& rows = shared.rows.wait(turn);
        Products::fence(), finish(shared, rows, chunk, warp), shared.rows.release_by_lane(turn);
      }
    });
  }

  static BC_INLINE void hand_over(Undecayed<R>& to, Warp& warp) {
    auto write = [&](auto& matrix, auto& sums, int column) {
      sums.write_sectors(
          sums.kColumns, [&](int i) { return matrix[warp.top + i] + column; },
          [](int) { return Real(1); });
    };
    write(to.reading, warp.reading, warp.channel());
    write(to.recalling, warp.recalling, warp.channel());
    write(to.writing, warp.writing, warp.channel());
    if (!warp.has_pairs()) return;
    write(to.d_scores, warp.d_scores, warp.pair()), write(to.d_system, warp.d_system, warp.pair());
  }

  // Calls visit(slot, n, i, x) with the warp's share of q or k, in the layout of its sums.
  static BC_INLINE void with_rows(const typename R::Keys& tile, const Warp& warp, auto visit) {
    Channels x;
    Products::load(x, rows_of(tile, warp.top), warp.channel());
    Channels::each([&](int slot, int n, int i) { visit(slot, n, i, x.at(slot, n, i)); });
  }

  template <int Count>
  static BC_INLINE Real total(const Real (&shares)[Count][kSize], int token) {
    Real sum = 0;
    BC_UNROLL for (const auto& share : shares) sum += share[token];
    return sum;
  }

  BC_INLINE void finish(Shared& shared, const Rows& rows, const Chunk& chunk, Warp& warp) const {
    const auto& f = rows.factors;
    const int token[]{warp.top + Pairs::slot_row(0), warp.top + Pairs::slot_row(1)};
    Channels &d_query = warp.reading, &d_key = warp.recalling;
    Real reading[2]{}, recalling[2]{}, writing[2]{};  // the dots; writing's lacks its beta

    // Through the state.
    with_rows(rows.q, warp, [&](int slot, int n, int i, Real q) {
      reading[slot] += q * (d_query.at(slot, n, i) *= f.reading[token[slot]]);
    });
    Real to_end[2];
    BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
      to_end[slot] = f.decay(kSize - 1, token[slot]) * f.over_k[token[slot]];
    }
    with_rows(rows.k, warp, [&](int slot, int n, int i, Real k) {
      Real &sum = d_key.at(slot, n, i), written = warp.writing.at(slot, n, i);
      recalling[slot] += k * (sum *= -f.recalling[token[slot]]), writing[slot] += k * written;
      sum += written * f.writing[token[slot]];
    });

    // Within the chunk.
    Pairs scores, system;
    Real columns[Pairs::kPairs][2]{};
    if (warp.has_pairs()) {
      Products::start_anew(scores, rows_of(rows.q, warp.top), rows_of(rows.k, warp.pair()));
      Products::start_anew(system, rows_of(rows.k, warp.top), rows_of(rows.k, warp.pair()));
      Products::wait(scores, system);
      Pairs::each([&](int slot, int n, int m) {
        const int i = token[slot], j = warp.pair() + Pairs::pair_column(n) + m;
        const Real weight = f.decay(i, j) * f.over_k[j];
        Real &dp = warp.d_scores.at(slot, n, m), &dl = warp.d_system.at(slot, n, m);
        dp = j <= i ? dp * weight * (rule.scale * f.over_q[i]) : 0;
        dl = j < i ? dl * weight * -f.over_k[i] : 0;
        columns[n][m] += dp * scores.at(slot, n, m) + dl * system.at(slot, n, m);
        reading[slot] += (dp *= f.beta[j]) * scores.at(slot, n, m);
        recalling[slot] += (dl *= f.beta[j]) * system.at(slot, n, m);
      });
    }

    Dots& dots = shared.dots;
    ptx::sync_named(1, kWarps * kWarp);  // the last chunk's squares and dots have been read
    BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
      auto post = [&](auto& shares, Real share) {
        share = warp_reduce(share, Plus(), 4);
        if (threadIdx.x % 4 == 0) shares[warp.part][token[slot]] = share;
      };
      post(dots.reading, reading[slot]), post(dots.recalling, recalling[slot]);
      post(dots.writing, writing[slot] * to_end[slot]);
    }
    const Real states = warp_reduce(warp.states, Plus());
    if (threadIdx.x % kWarp == 0) dots.states[warp.number] = states;
    if (warp.has_pairs()) {
      BC_UNROLL for (int n = 0; n < 2 * Pairs::kPairs; ++n) {
        const Real sum = strided_sum(columns[n / 2][n % 2], 4, kWarp);
        const int j = warp.pair() + Pairs::pair_column(n / 2) + n % 2;
        if (threadIdx.x % kWarp < 4) dots.writing_within[warp.top / 16][j] = sum;
      }
      Products::save(rows_of(shared.d_scores, warp.top), warp.d_scores, warp.pair());
      Products::save(rows_of(shared.d_system, warp.top), warp.d_system, warp.pair());
    }
    Products::fence(), ptx::sync_named(1, kWarps * kWarp);

    const auto q = columns_of(rows.q, warp.channel()), k = columns_of(rows.k, warp.channel());
    Products::start(d_query, rows_of(shared.d_scores, warp.top), k);
    Products::start(d_key, rows_of(shared.d_system, warp.top), k);
    Products::start(d_key, columns_of(shared.d_system, warp.top), k);
    Products::start(d_key, columns_of(shared.d_scores, warp.top), q);
    if (warp.number == kWarps - 1) write_gates(dots, f, chunk);
    Products::wait(d_query, d_key);

    // Normalising takes out the part of a gradient that lies along its row.
    auto write = [&](const Tokens<T>& to, Channels& sums, const auto& tile, auto along) {
      if (rule.normalises) {
        const Real share[]{along(token[0]), along(token[1])};
        with_rows(tile, warp,
                  [&](int slot, int n, int i, Real x) { sums.at(slot, n, i) -= x * share[slot]; });
      }
      const auto row_at = to.of(chunk, warp.channel(), warp.top);
      if (chunk.head % to.sharing) add_stored(sums, to.columns - warp.channel(), row_at);
      sums.write_sectors(to.columns - warp.channel(), row_at, [](int) { return Real(1); });
    };
    write(dq, d_query, rows.q,
          [&](int i) { return total(dots.reading, i) * f.over_q[i] * f.over_q[i]; });
    write(dk, d_key, rows.k, [&](int i) {
      return (total(dots.recalling, i) + f.beta[i] * beta_gradient(dots, i)) * f.over_k[i] *
             f.over_k[i];
    });
  }

  static BC_INLINE void add_stored(Channels& sums, int columns, auto row_at) {
    BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
      const T* row = row_at(Channels::slot_row(slot));
      BC_UNROLL for (int n = 0; n < Channels::kPairs; ++n) {
        const int column = Channels::pair_column(n);
        Words<T, 2> words{};
        if (row && column < columns) words = *reinterpret_cast<const Words<T, 2>*>(row + column);
        const auto pair = convert_pack<Real>(bit_cast<Pack<T, 2>>(words));
        sums.at(slot, n, 0) += pair[0], sums.at(slot, n, 1) += pair[1];
      }
    }
    __syncwarp();  // other lanes write what this one has read
  }

  static BC_INLINE Real beta_gradient(const Dots& dots, int token) {
    return total(dots.writing, token) + total(dots.writing_within, token);
  }

  // A token's g scales all that passes it: what later tokens read of earlier ones or of S, and what
  // earlier ones and S give the next chunk. One warp calls this.
  BC_INLINE void write_gates(const Dots& dots, const typename R::Factors& f,
                             const Chunk& chunk) const {
    constexpr int kLanes = kSize < kWarp ? kSize : kWarp, kEach = kSize / kLanes;
    const int last = kSize - 1 - threadIdx.x % kLanes * kEach;
    Real from_here[kEach], own = 0, leaving = 0, states = 0;
    BC_UNROLL for (int n = 0; n < kEach; ++n) {
      const int i = last - n;
      own += total(dots.reading, i) + total(dots.recalling, i) - f.beta[i] * beta_gradient(dots, i);
      from_here[n] = own, leaving += f.beta[i] * total(dots.writing, i);
    }
    BC_UNROLL for (Real share : dots.states) states += share;
    const Real later = warp_scan(own, Real(0), Plus(), kLanes).before;
    leaving = warp_reduce(leaving, Plus(), kLanes) + f.whole_decay() * states;
    BC_UNROLL for (int n = 0; n < kEach; ++n) {
      if (const int i = last - n; i < chunk.count && threadIdx.x % kWarp < kLanes) {
        *dg.at(chunk.row, chunk.first + i, chunk.head) = from_here[n] + later + leaving;
        *d_beta.at(chunk.row, chunk.first + i, chunk.head) = beta_gradient(dots, i);
      }
    }
  }
};

template <class G>
__global__ void __launch_bounds__(G::kThreads, 1) gradients(const __grid_constant__ G g) {
  constexpr int kKept = 72;
  auto& shared = ptx::aligned_shared<typename G::Shared>();
  static_assert(sizeof shared <= G::kBudget);
  if (threadIdx.x == 0) {
    shared.rows.init(G::kProducers, G::kWarps * kWarp);
    shared.slices.init(G::kProducers, G::kWarps * kWarp);
  }
  __syncthreads();
  const int warp = tile::uniform(threadIdx.x / kWarp);
  if (warp >= G::kWarps) {
    G::template become_producer<kKept>(), g.produce(shared);
  } else {
    G::template become_consumer<kKept>(), g.consume(shared, warp);
  }
}

}  // namespace bc::delta
