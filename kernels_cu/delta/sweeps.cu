// The sequential part of rule.cuh: a block walks one head of one sequence, a chunk at a time.
//
// The state's value columns never meet, so everything is transposed. A warp holds 16 rows of S^T as
// its sums, and each product's result is the next one's register operand. Warps then share only the
// stages, and never wait for each other.
#include "../tile/pipeline.cuh"
#include "../tile/roles.cuh"
#include "rule.cuh"

namespace bc::delta {

// What a sweep makes of the values that it reads.
enum Result {
  kOutputs,    // O from V
  kErrors,     // E from V, and the state that enters each chunk
  kGradients,  // dV from dO, and the gradient of the state that leaves each chunk
};

template <class R, class Roles, bool Wgmma, Result What>
struct Sweep : Roles {
  using T = typename R::Element;
  using Real = typename R::Real;
  using Products = tile::Products<Wgmma && R::kSuitsWgmma>;
  using State = typename R::template Sums<R::kDepth>;
  using Values = typename R::template Sums<R::kSize>;
  static constexpr int kColumns = 64 * Roles::kConsumers, kProducers = tile::kWarpgroup;
  static constexpr bool kQueries = What != kErrors;

  struct alignas(1024) Stage {
    typename R::Keys keys[1 + kQueries + R::kPerChannel];
    typename R::Square squares[1 + kQueries];
    typename R::template Tile<R::kSize, kColumns> values;  // the results take their place
    typename R::Factors factors;
    alignas(16) Array<Real, R::kDepth> channel_decays;
  };
  enum { kKeys, kQueryRows = 1, kWritten = R::kPerChannel ? 1 + kQueries : kKeys };
  enum { kInverse, kScores };
  static constexpr int kFitting = (Roles::kBudget - 1024) / sizeof(Stage);
  static constexpr int kStages = kFitting < 4 ? kFitting : 4;
  using Pipeline = tile::Pipeline<Stage, kStages>;

  R rule;
  Tokens<const T> values, written;  // with a decay for each channel, the keys as they reach S
  Tokens<T> results;
  const Array<Real, R::kDepth>* channel_decays;
  T* checkpoints;                      // [chunk, value, kDepth]
  Strided<const Real, 4> first_state;  // [sequence, head, key, value]; either may be null
  Strided<Real, 4> last_state;
  i32 key_size, value_size;

  struct Task {
    i32 sequence, head, column;
    Sequences::Run run;
  };
  BC_INLINE Task task() const {
    const i32 parts = ceil_div(value_size, kColumns), lane = blockIdx.x / parts;
    return {lane / rule.heads, lane % rule.heads, i32(blockIdx.x) % parts * kColumns,
            rule.sequences.of(lane / rule.heads, R::kSize)};
  }
  BC_INLINE Chunk chunk(const Task& task, int turn) const {
    return rule.chunk(task.run, What == kGradients ? task.run.chunks - 1 - turn : turn, task.head);
  }

  // Producers also carry the results out, in whole lines, before they refill a stage.
  BC_INLINE void produce(Pipeline& pipeline, const Task& task) const {
    for (int turn = 0; turn < task.run.chunks + kStages; ++turn) {
      Stage& stage = pipeline.acquire(turn);
      const bool fills = turn < task.run.chunks;
      const Chunk next = chunk(task, turn);
      if (fills) fetch_all_but_values(stage, next);
      if (turn >= kStages) {
        tile::store_rows<kProducers>(stage.values, results.columns - task.column,
                                     results.of(chunk(task, turn - kStages), task.column));
      }
      if (!fills) continue;
      values.template fetch<kProducers>(stage.values, next, task.column);
      pipeline.full(turn).arrive_after_copies();
    }
  }

  BC_INLINE void fetch_all_but_values(Stage& stage, const Chunk& chunk) const {
    auto fetch_square = [](auto& tile, const auto& rows) {
      tile::fetch_matrix<kProducers>(tile, rows[0], R::kSize, R::kSize, R::kSize);
    };
    rule.k.template fetch<kProducers>(stage.keys[kKeys], chunk);
    fetch_square(stage.squares[kInverse], rule.solved[chunk.number].inverse);
    tile::fetch_whole<kProducers>(stage.factors, rule.factors[chunk.number]);
    if constexpr (kQueries) {
      rule.q.template fetch<kProducers>(stage.keys[kQueryRows], chunk);
      fetch_square(stage.squares[kScores], rule.solved[chunk.number].scores);
    }
    if constexpr (R::kPerChannel) {
      written.template fetch<kProducers>(stage.keys[kWritten], chunk);
      tile::fetch_whole<kProducers>(stage.channel_decays, channel_decays[chunk.number]);
    }
  }

  BC_INLINE void consume(Pipeline& pipeline, const Task& task, int top) const {
    State state{};
    auto with_stored = [&](const auto& stored, auto visit) {
      if (!stored.data) return;
      auto* corner = stored.at(task.sequence, task.head, 0, task.column + top);
      each_value(state, [&](Real& held, int v, int k) {
        if (task.column + top + v < value_size && k < key_size)
          visit(held, corner[k * stored.strides[2] + v * stored.strides[3]]);
      });
    };
    with_stored(first_state, [](Real& held, Real stored) { held = stored; });
    for (int turn = 0; turn < task.run.chunks; ++turn) {
      const Stage& stage = pipeline.wait(turn);
      Products::fence();
      if constexpr (What != kOutputs) {
        const i64 first = chunk(task, turn).number * value_size;
        auto row_at = [&, own = task.column + top](int v) {
          return own + v < value_size ? checkpoints + (first + own + v) * R::kDepth : nullptr;
        };
        state.write_sectors(R::kDepth, row_at, [](int) { return Real(1); });
      }
      if constexpr (What == kGradients)
        step_back(state, stage, top);
      else
        step(state, stage, top);
      pipeline.release_by_lane(turn);
    }
    with_stored(last_state, [](Real held, Real& stored) { stored = held; });
  }

  static BC_INLINE void weigh(Values& sums, const Real (&factors)[R::kSize]) {
    each_value(sums, [&](Real& x, int, int token) { x *= factors[token]; });
  }
  static BC_INLINE void decay(State& state, const Stage& stage) {
    const Real whole = stage.factors.whole_decay();
    each_value(state,
               [&](Real& x, int, int k) { x *= R::kPerChannel ? stage.channel_decays[k] : whole; });
  }

  static BC_INLINE void step(State& state, const Stage& stage, int top) {
    const auto own = columns_of(stage.values, top);
    auto s = tile::as_operand<T>(state);
    decay(state, stage);
    Values recalled, output, errors;
    Products::start_anew(recalled, s, rows_of(stage.keys[kKeys]));
    if constexpr (kQueries) Products::start_anew(output, s, rows_of(stage.keys[kQueryRows]));
    Products::load(errors, own);
    Products::template wait<kQueries>(recalled);
    errors.each([&](int slot, int n, int i) {
      const Real factor = stage.factors.recalling[errors.pair_column(n) + i];
      errors.at(slot, n, i) -= factor * recalled.at(slot, n, i);
    });
    auto residuals = tile::as_operand<T>(errors);
    Products::start_anew(errors, residuals, rows_of(stage.squares[kInverse]));
    Products::wait(errors, residuals, s);

    auto e = tile::as_operand<T>(errors);
    if constexpr (kQueries) {
      Products::wait(output), weigh(output, stage.factors.reading);
      Products::start(output, e, rows_of(stage.squares[kScores]));
    } else {
      output = errors;
    }
    weigh(errors, stage.factors.writing);
    auto terms = tile::as_operand<T>(errors);
    Products::start(state, terms, columns_of(stage.keys[kWritten]));
    Products::template wait<1>(output, e);
    __syncwarp(), Products::save(own, output);
    Products::wait(state, terms);
  }

  //   dV = U^T (P^T dO + D_last K dS)
  //   dS = exp(c_last) dS + Q^T (scale exp(c) dO) - K^T (exp(c) dV)
  static BC_INLINE void step_back(State& d_state, const Stage& stage, int top) {
    const auto own = columns_of(stage.values, top);
    auto ds = tile::as_operand<T>(d_state);
    decay(d_state, stage);
    Values d_errors, d_output, d_values;
    Products::start_anew(d_errors, ds, rows_of(stage.keys[kWritten]));
    Products::load(d_output, own);
    auto dy = tile::as_operand<T>(d_output);
    weigh(d_output, stage.factors.reading);
    auto read = tile::as_operand<T>(d_output);
    Products::wait(d_errors, ds);
    weigh(d_errors, stage.factors.writing);
    Products::start(d_errors, dy, columns_of(stage.squares[kScores]));
    Products::start(d_state, read, columns_of(stage.keys[kQueryRows]));
    Products::template wait<1>(d_errors, dy);

    auto de = tile::as_operand<T>(d_errors);
    Products::start_anew(d_values, de, columns_of(stage.squares[kInverse]));
    Products::wait(d_values, de, d_state, read);
    __syncwarp(), Products::save(own, d_values);
    each_value(d_values, [&](Real& x, int, int token) { x *= -stage.factors.recalling[token]; });
    auto recalled = tile::as_operand<T>(d_values);
    Products::start(d_state, recalled, columns_of(stage.keys[kKeys]));
    Products::wait(d_state, recalled);
  }
};

template <class S>
__global__ void __launch_bounds__(S::kThreads, 1) sweep(const __grid_constant__ S s) {
  constexpr int kConsumerWarps = 4 * S::kConsumers, kKept = 72;
  auto& pipeline = ptx::aligned_shared<typename S::Pipeline>();
  if (threadIdx.x == 0) pipeline.init(S::kProducers, kConsumerWarps * kWarp);
  __syncthreads();
  const int warp = tile::uniform(threadIdx.x / kWarp);
  if (warp >= kConsumerWarps) {
    S::template become_producer<kKept>(), s.produce(pipeline, s.task());
  } else {
    S::template become_consumer<kKept>(), s.consume(pipeline, s.task(), 16 * warp);
  }
}

}  // namespace bc::delta
