// The reduce schedule. Formula::apply(operands) gives a term for each of a Joint's reducers, then
// the results of any outputs of full size. Formula::finish(their fields, operands) gives the
// others.
//
// gridDim.y blocks may split each reduction. They then leave their states in `partials`, laid out
// [split][output], for reduce_partials. Every order is fixed, so results repeat bit for bit.
#include <collective.cuh>
#include <operands.cuh>
#include <reducers.cuh>

namespace bc {

constexpr int kReduceThreads = 256;
// On an SM, for a split reduction to be one wave, by the bytes of a thread's states.
template <int Bytes>
constexpr int kReduceBlocks = Bytes <= 64    ? 4
                              : Bytes <= 128 ? 3
                                             : 1;

template <class Formula>
BC_INLINE void finish(const auto& state, const auto& at, const auto&... operands) {
  const auto results = Formula::finish(state.result(), value_for_row(operands, at)...);
  (store_for_row(operands, at, results), ...);
}

// Axis 0 is reduced. Coordinates are [reduced..., kept...], and `threads` share an output.
// `reduced` counts elements. If it is flat, a row may have any length, and start
// dot(kept coordinates, phase_strides) elements past an aligned pack: its head and tail go element
// by element.
template <class Formula, class Reducer, int Vec, int Unroll, class Reduced, class Kept,
          class... Operands>
__global__ void __launch_bounds__(kReduceThreads)
    reduce_inner(Reduced reduced, Kept kept, Reducer* partials, i32 threads,
                 Array<i32, Kept::kRank> phase_strides, Operands... operands) {
  using Index = typename Kept::Index;
  using Coordinates = Array<Index, Reduced::kRank + Kept::kRank>;
  const int shift = __ffs(threads) - 1, member = threadIdx.x & (threads - 1);
  const Index output = Index(blockIdx.x) * (kReduceThreads >> shift) + (threadIdx.x >> shift);
  const Index length = output < kept.count ? reduced.count : 0;
  Coordinates origin{};
  kept.split(output, origin.items + Reduced::kRank);

  Reducer state = Reducer::identity();
  auto take = [&]<int N, int U>(Index first, Index step, Index end) {
    Coordinates at[U];
    bool live[U];
    BC_UNROLL for (int u = 0; u < U; ++u) {
      at[u] = origin;
      reduced.split(first + u * step, at[u].items);
      live[u] = first + u * step < end;
    }
    evaluate<Formula, N>(
        live, [&](const auto& operand, int u) { return operand.template load<N>(at[u]); },
        [&](int u, const auto& results) {
          state.add(results, first + u * step);
          (operands.store(at[u], results), ...);
        },
        operands...);
  };
  auto take_singly = [&](Index from, Index to) {
    if constexpr (Vec > 1 && Reduced::kRank == 1) {
      if (blockIdx.y == 0)
        for (Index n = from + member; n < to; n += threads)
          take.template operator()<1, 1>(n, 0, to);
    }
  };

  u32 phase = 0;
  BC_UNROLL for (int d = 0; d < Kept::kRank; ++d) {
    phase += u32(origin[Reduced::kRank + d]) * phase_strides[d];
  }
  const Index head = minimum(Index(-phase % Vec), length);
  const Index body_end = length - (length - head) % Vec, step = threads * Vec;
  take_singly(0, head);
  for (Index n = head + (Index(blockIdx.y) * Unroll * threads + member) * Vec; n < body_end;
       n += Index(gridDim.y) * Unroll * step)
    take.template operator()<Vec, Unroll>(n, step, body_end);
  take_singly(body_end, length);

  state = block_reduce(state, Merge<Reducer>(), threads);
  if (member != 0 || output >= kept.count) return;
  if (partials)
    partials[blockIdx.y * kept.count + output] = state;
  else
    finish<Formula>(state, origin, operands...);
}

// Axis 0 is kept. Coordinates are [kept..., reduced...]. A block is `lanes` packs of outputs wide,
// and its kReduceThreads / lanes rows of threads share the reduced positions.
template <class Formula, class Reducer, int Vec, int Unroll, class Reduced, class Kept,
          class... Operands>
__global__ void __launch_bounds__(kReduceThreads, kReduceBlocks<sizeof(Reducer) * Vec>)
    reduce_outer(Reduced reduced, Kept kept, Reducer* partials, i32 lanes, Operands... operands) {
  using Index = typename Kept::Index;
  using Coordinates = Array<Index, Kept::kRank + Reduced::kRank>;
  const int shift = __ffs(lanes) - 1, rows = kReduceThreads >> shift, row = threadIdx.x >> shift;
  const Index output = (Index(blockIdx.x) * lanes + (threadIdx.x & (lanes - 1))) * Vec;
  const Index length = output < kept.count ? reduced.count : 0;
  Coordinates origin{};
  kept.split(output, origin.items);

  Reducer states[Vec];
  BC_UNROLL for (int i = 0; i < Vec; ++i) states[i] = Reducer::identity();
  for (Index n = Index(blockIdx.y) * Unroll * rows + row; n < length;
       n += Index(gridDim.y) * Unroll * rows) {
    Coordinates at[Unroll];
    bool live[Unroll];
    BC_UNROLL for (int u = 0; u < Unroll; ++u) {
      at[u] = origin;
      reduced.split(n + u * rows, at[u].items + Kept::kRank);
      live[u] = n + u * rows < length;
    }
    auto add = [&]<class Results>(int u, const Array<Results, Vec>& results) {
      BC_UNROLL for (int i = 0; i < Vec; ++i) {
        states[i].add(Array<Results, 1>{{results[i]}}, n + u * rows);
      }
      (operands.store(at[u], results), ...);
    };
    evaluate<Formula, Vec>(
        live, [&](const auto& operand, int u) { return operand.template load<Vec>(at[u]); }, add,
        operands...);
  }

  __shared__ Reducer of_thread[Vec][kReduceThreads];
  for (int half = rows / 2; half; half /= 2) {
    // Each round writes rows that no later round reads, so one barrier a round is enough.
    if (row >= half && row < 2 * half) {
      BC_UNROLL for (int i = 0; i < Vec; ++i) of_thread[i][threadIdx.x] = states[i];
    }
    __syncthreads();
    if (row >= half) continue;
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      states[i] = Reducer::merge(states[i], of_thread[i][threadIdx.x + half * lanes]);
    }
  }
  if (row != 0 || output >= kept.count) return;
  BC_UNROLL for (int i = 0; i < Vec; ++i, ++origin[0]) {
    if (partials)
      partials[blockIdx.y * kept.count + output + i] = states[i];
    else
      finish<Formula>(states[i], origin, operands...);
  }
}

// `threads` share an output. The kept coordinates start at KeptAt among Rank.
template <class Formula, class Reducer, int KeptAt, int Rank, class Kept, class... Operands>
__global__ void __launch_bounds__(kReduceThreads)
    reduce_partials(Kept kept, const Reducer* partials, i32 splits, i32 threads,
                    Operands... operands) {
  using Index = typename Kept::Index;
  const int member = threadIdx.x % threads;
  const Index output = Index(blockIdx.x) * (kReduceThreads / threads) + threadIdx.x / threads;
  Reducer state = Reducer::identity();
  if (output < kept.count) {
    _Pragma("unroll 4") for (int split = member; split < splits; split += threads) {
      state = Reducer::merge(state, partials[split * kept.count + output]);
    }
  }
  state = block_reduce(state, Merge<Reducer>(), threads);
  if (member != 0 || output >= kept.count) return;
  Array<Index, Rank> at{};
  kept.split(output, at.items + KeptAt);
  finish<Formula>(state, at, operands...);
}

}  // namespace bc
