// Attention's forward pass on sm_90a, after FlashAttention 3 (Shah et al., 2024).
//
// A persistent block takes tiles of queries, 64 to each consumer, and meets their keys Step at a
// time. In step t a consumer issues S = Q K(t)^T and then O += P(t - 1) V(t - 1), and takes the
// softmax of S while the second product and the other consumers' run. The steps of all its tasks
// are one stream: a task's last product goes out with the next task's first, so the tensor cores
// never wait for a prologue or an epilogue.
#include "../tile/warpgroup_products.cuh"
#include "loaders.cuh"
#include "scores.cuh"
#include "tasks.cuh"

namespace bc {

// With HoldsQueries, Q is read into registers once, which spares shared memory's bandwidth and a
// stage.
template <class T, class Roles, int Step, int QkSize, int VSize, bool HoldsQueries>
struct ForwardTiling : Roles {
  static constexpr int kRows = 64 * Roles::kConsumers, kStep = Step, kQk = QkSize, kV = VSize;
  static constexpr bool kHoldsQueries = HoldsQueries;
  using Queries = HeadTile<T, kRows, QkSize>;
  using Keys = HeadTile<T, Step, QkSize>;
  using Values = HeadTile<T, Step, VSize>;

  static constexpr int kRoom = Roles::kBudget - 1024, kPair = sizeof(Keys) + sizeof(Values);
  static constexpr int kQueryStages =
      2 * sizeof(Queries) + (2 + HoldsQueries) * kPair <= kRoom ? 2 : 1;
  static constexpr int kFitting = (kRoom - kQueryStages * sizeof(Queries)) / kPair;
  static constexpr int kStages = kFitting < 4 ? kFitting : 4;
  static_assert(kStages >= 2);

  struct Shared {
    Queries q[kQueryStages];
    Keys k[kStages];
    Values v[kStages];
    tile::UniformPipeline<Nothing, kQueryStages> queries;
    tile::UniformPipeline<Note, kStages> keys;
    tile::UniformPipeline<Nothing, kStages> values;
    Tasks tasks;
  };
};

template <class L, class Loader>
struct ForwardOperands {
  HeadBoxes<false> q;
  Loader k, v;
  Schedule<L::kRows, false> schedule;
};

// V is loaded a step behind K, in the order that the consumers free their stages. A task that sees
// no key takes one step past the sequence's end, which is all zeros and all masked.
template <class L, class A, class Loader>
BC_INLINE void produce(typename L::Shared& shared, const A& a,
                       const ForwardOperands<L, Loader>& from, bool first_warp) {
  u32 n = 0, turn = 0;
  decltype(from.v.locate(a.head({}), 0)) values{};
  auto fetch_values = [&] {
    shared.values.acquire(turn - 1);
    from.v.fetch(shared.v[(turn - 1) % L::kStages], values, shared.values.full(turn - 1));
  };
  auto work = [&](const Task& task) {
    const auto head = a.head(task.place);
    auto fetch_queries = [&] {
      if (!first_warp) return;
      shared.queries.acquire(n);
      from.q.fetch(shared.q[n % L::kQueryStages], from.q.locate(head, task.first),
                   shared.queries.full(n));
    };
    auto coverage = [&](int tile) { return head.mask_coverage(task.first / L::kRows, tile); };
    // Backwards, so that a causal task starts on the diagonal, where rows mostly find their peaks.
    Walk<A::Variant::kMasks, -1> walk(head.keys_for(task.first, L::kRows), L::kStep);
    if (!walk.advance(coverage)) walk.at = ceil_div(head.keys.length, L::kStep);

    // The last task may hold its queries to its end, so these wait in L2, behind the first keys.
    if (first_warp) from.q.prefetch(shared.q[0], from.q.locate(head, task.first));
    for (bool opens = true, more = true; more; opens = false, ++turn) {
      const i32 tile = walk.at, j = tile * L::kStep;
      const auto keys = from.k.locate(head, j), next_values = from.v.locate(head, j);
      const bool whole = walk.coverage == kAll && head.contains(task.first, L::kRows, j, L::kStep);
      more = walk.advance(coverage);
      auto& note = shared.keys.acquire(turn);
      if (tile::leads<Loader::kProducers>()) note = Note::of(tile, !whole, !more);
      from.k.fetch(shared.k[turn % L::kStages], keys, shared.keys.full(turn));
      if (turn) fetch_values();
      values = next_values;
      if (opens) fetch_queries();
    }
  };

  if (first_warp) {
    from.schedule.each(a, [&](const Task& task) { shared.tasks.post(n, task), work(task), ++n; });
    shared.tasks.post(n, {});
  } else {
    for (; shared.tasks.state(n); ++n) {
      const Task task = shared.tasks.wait(n);
      shared.tasks.release_by_lane(n), work(task);
    }
  }
  if (turn) fetch_values();
  shared.values.drain(turn);  // no thread may exit with a cp.async in flight
}

template <class L, class Loader, class A>
BC_INLINE void consume(typename L::Shared& shared, const A& a, const Results<A>& results,
                       u32 warp) {
  using T = typename A::Element;
  using Softmax = OnlineSoftmax<T>;
  // With a short softmax, two consumers fall out of step by themselves, and do better so.
  constexpr bool kRotates = L::kConsumers > 2 || A::Variant::kScores;
  const tile::Rotation<kRotates ? L::kConsumers : 1> rotation(warp / 4);
  tile::Fragments<T, L::kQk> q;
  tile::WarpSums<f32, 16, L::kStep> s;
  tile::Fragments<T, L::kStep> p;
  tile::WarpSums<f32, 16, L::kV> o{};
  Softmax softmax;
  Note note;
  u32 n = 0, turn = 0;  // the task, and the step of the stream

  // A task stays in shared memory, and takes no registers while the sums do.
  auto head_of = [&](u32 n) { return a.head(shared.tasks.peek(n).place); };
  auto first_row = [&](u32 n) -> i32 { return shared.tasks.peek(n).first + 16 * warp; };

  auto open_task = [&] {
    if (!shared.tasks.state(n)) return false;
    shared.queries.wait(n);
    if constexpr (L::kHoldsQueries)
      q.load(shared.q[n % L::kQueryStages], 16 * warp), shared.queries.release(n);
    return true;
  };
  auto start_scores = [&] {
    const Note& posted = shared.keys.wait(turn);
    note = tile::uniform(threadIdx.x % kWarp ? Note{} : posted);  // by the lane that releases it
    Loader::acquire();
    const auto& k = shared.k[turn % L::kStages];
    rotation.take();
    if constexpr (L::kHoldsQueries)
      start_product_transposed(s, q, k);
    else
      tile::start_product_transposed<L::kQk>(s, shared.q[n % L::kQueryStages], warp / 4 * 64, k);
  };
  auto weigh = [&] {
    shared.keys.release(turn);
    if constexpr (!L::kHoldsQueries) shared.queries.release(n, note.is_last());
    return to_weights(head_of(n), s, {first_row(n), note.number() * L::kStep}, note.is_masked(),
                      softmax);
  };
  auto start_values = [&] {
    shared.values.wait(turn - 1), Loader::acquire();
    start_product(o, p, shared.v[(turn - 1) % L::kStages]);
  };
  auto await_values = [&] {
    ptx::wgmma_wait<0>(o.values, p.words), shared.values.release(turn - 1);
  };
  auto close_softmax = [&] {
    const auto factors = results.close(head_of(n - 1), first_row(n - 1), softmax);
    return softmax = {}, factors;
  };
  auto write = [&](const auto& factors) {
    const auto head = head_of(n - 1);
    o.write_sectors(
        results.output.data ? a.v_size : 0,
        [&](int row) { return head.query_row(results.output, first_row(n - 1) + row); },
        [&](int slot) { return factors[slot]; });
    shared.tasks.release_by_lane(n - 1);
  };

  if (!open_task()) return;
  start_scores(), rotation.pass();
  ptx::wgmma_wait<0>(s.values);
  weigh();
  for (;;) {
    p.round(s), ++turn;
    const bool ended = note.is_last();
    if (ended && (++n, !open_task())) break;
    start_scores(), start_values(), rotation.pass();
    typename Softmax::PerRow factors;
    if (ended) factors = close_softmax();
    ptx::wgmma_wait<1>(s.values);
    const auto shrink = weigh();
    await_values();
    if (ended)
      write(factors), o.fill(0);
    else
      softmax.rescale(o, shrink);
  }
  start_values();
  const auto factors = close_softmax();
  await_values(), write(factors);
}

// If `needed` is given, the kernel does nothing unless that is set.
template <class A, class L, class Loader>
__global__ void __launch_bounds__(L::kThreads, L::kBlocks)
    attention_forward(const __grid_constant__ A a,
                      const __grid_constant__ ForwardOperands<L, Loader> from,
                      const __grid_constant__ Results<A> results, const bool* needed) {
  constexpr int kConsumerWarps = 4 * L::kConsumers, kProducerWarps = Loader::kProducers / kWarp;
  constexpr int kKept = kProducerWarps > 1 ? 88 : L::kConsumers > 2 ? 32 : 40;
  if (needed && !*needed) return;
  auto& shared = ptx::aligned_shared<typename L::Shared>();
  if (threadIdx.x == 0) {
    shared.queries.init(1, kConsumerWarps);
    shared.keys.init(Loader::kArrivals, kConsumerWarps);
    shared.values.init(Loader::kArrivals, kConsumerWarps);
    shared.tasks.init(1, (kConsumerWarps + kProducerWarps - 1) * kWarp);
    ptx::publish_barriers();
  }
  __syncthreads();

  const u32 warp = tile::uniform(threadIdx.x / kWarp);
  if (warp >= kConsumerWarps) {
    L::template become_producer<kKept>();
    if (warp < kConsumerWarps + kProducerWarps)
      produce(shared, a, from, kProducerWarps == 1 || warp == kConsumerWarps);
  } else {
    L::template become_consumer<kKept>();
    consume<L, Loader>(shared, a, results, warp);
  }
}

}  // namespace bc
