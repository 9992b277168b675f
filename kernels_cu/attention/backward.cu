// Attention's backward pass on sm_90a, in five products, after FlashAttention 3.
//
// A persistent block takes tiles of 128 keys, whose dK and dV its two consumers keep in registers,
// and meets the queries of all the heads that share them, Step at a time:
//
//   S^T = K Q^T     dP^T = V dO^T     dV += P^T dO     dK += dS^T Q     dQ^T = K^T dS^T
//
// Being transposed, P and dS are left operands as they stand. Only dQ needs both consumers' dS, in
// shared memory. It is made a step late, so that they need not keep in step: one issues its five
// products while the other turns S and dP into P and dS. L2 adds up the tiles' parts of dQ.
#include <ptx/global.cuh>

#include "backward.cuh"

namespace bc {

// Wide heads take one launch ForK, which makes dQ too, and one ForV, as both would not fit in
// registers. With Bulk, dQ leaves through shared memory, so that no warp waits for L2 to take it.
template <class T, class Roles, int Step, int QkSize, int VSize, bool ForK, bool ForV, bool Bulk>
struct BackwardTiling : Roles {
  static constexpr int kRows = 128, kStep = Step, kQk = QkSize, kV = VSize;
  static constexpr bool kForK = ForK, kForV = ForV, kBulk = Bulk;
  using Sums = QuerySums<Step, QkSize>;
  using Queries = HeadTile<T, Step, QkSize>;
  using Cotangents = HeadTile<T, Step, VSize>;

  struct Held {
    HeadTile<T, kRows, QkSize> k;
    HeadTile<T, ForK ? kRows : 8, VSize> v;
    HeadTile<T, ForK ? Step : 8, kRows> ds[2];
  };
  using Leaving = If<Bulk, typename Sums::Share[Sums::kWarps], Nothing>;
  static constexpr int kRoom = Roles::kBudget - 512 - sizeof(Held) - sizeof(Leaving);
  static constexpr int kQueryBytes = sizeof(Queries) + sizeof(typename Sums::Record);
  static constexpr int kPairs = kRoom / (kQueryBytes + sizeof(Cotangents));
  static constexpr int kStages = kPairs < 2 ? 2 : kPairs < 4 ? kPairs : 4;
  static constexpr int kCotangentStages = kPairs < 2 ? 1 : kStages;
  static_assert(kPairs >= 2 || !ForV);

  struct alignas(16) Visit {
    Note note;  // its number is the turn of this tile of keys at the record
    i32 head, query, record;
  };
  struct Shared : Held {
    Queries q[kStages];
    Cotangents dy[kCotangentStages];
    Leaving dq;
    typename Sums::Record records[kStages];
    tile::Pipeline<Visit, kStages> queries;
    tile::Pipeline<Nothing, kCotangentStages> cotangents;
    tile::Pipeline<Nothing, 2> exchange;
    tile::Pipeline<Nothing, 1> keys, values;
    Tasks tasks;
  };
  static_assert(sizeof(Shared) <= Roles::kBudget);
};

// A task has `members` of a group's heads. If that is not all, dK and dV have a head for each task.
template <class L, class Out>
struct BackwardOperands {
  HeadBoxes<false> q, dy;
  HeadBoxes<true> k, v;
  Schedule<L::kRows, true> schedule;
  typename L::Sums sums;
  Rows<Out> grad_k, grad_v;

  BC_INLINE i32 members() const { return schedule.all.head_step; }
};

// How many tiles of keys before `key_tile` meet a tile of queries. A whole warp calls it.
template <class L>
BC_INLINE u32 earlier_tiles(const auto& head, i32 query_tile, i32 key_tile) {
  u32 count = 0;
  const i32 first = head.keys_for(query_tile * L::kStep, L::kStep).first / L::kRows;
  _Pragma("unroll 1") for (i32 tile = first + threadIdx.x % kWarp; tile < key_tile; tile += kWarp)
      count += head.mask_coverage(query_tile, tile) != kNone;
  return warp_reduce(count, Plus());
}

template <class L, class A, class Out>
BC_INLINE void produce(typename L::Shared& shared, const A& a,
                       const BackwardOperands<L, Out>& from) {
  u32 n = 0, held = 0, turn = 0;
  from.schedule.each(a, [&](Task task) {
    auto head = a.head(task.place);
    const i32 key_tile = task.first / L::kRows, end = head.head + from.members();
    const Walk<L::kStep, A::Variant::kMasks> start(head.queries_for(task.first, L::kRows));
    auto walk = start;
    auto advance = [&] {
      while (!walk.advance([&](int tile) { return head.mask_coverage(tile, key_tile); })) {
        if (walk = start; ++head.head == end) return false;
      }
      return true;
    };
    bool more = advance();
    if (!more) task.state = Task::kEmpty;
    shared.tasks.post(n++, task);

    // The last task holds K and V to its end, so these wait in L2, behind the first queries.
    const auto keys = from.k.locate(head, task.first), values = from.v.locate(head, task.first);
    if (more) from.k.prefetch(shared.k, keys);
    if (more && L::kForK) from.v.prefetch(shared.v, values);
    for (bool opens = true; more; opens = false, ++turn) {
      const i32 i = walk.tile * L::kStep;
      const auto queries = from.q.locate(head, i), cotangents = from.dy.locate(head, i);
      typename L::Visit visit{
          {}, head.head, i, from.sums.tiles.number(a.queries, head, head.queries.first, walk.tile)};
      const u32 earlier =
          L::kForK && from.sums.turns ? earlier_tiles<L>(head, walk.tile, key_tile) : 0;
      const bool whole = walk.coverage == kAll && head.contains(i, L::kStep, task.first, L::kRows);
      more = advance();
      visit.note = Note::of(earlier, !whole, !more);

      auto& slot = shared.queries.acquire(turn);
      auto& record = shared.records[turn % L::kStages];
      if (ptx::elect_one()) slot = visit;
      from.q.fetch(shared.q[turn % L::kStages], queries, shared.queries.full(turn), sizeof record);
      if (ptx::elect_one())
        ptx::load_bulk(&record, from.sums.records + visit.record, sizeof record,
                       shared.queries.full(turn));
      shared.cotangents.acquire(turn);
      from.dy.fetch(shared.dy[turn % L::kCotangentStages], cotangents,
                    shared.cotangents.full(turn));
      if (!opens) continue;
      if constexpr (L::kForK)
        shared.values.acquire(held), from.v.fetch(shared.v, values, shared.values.full(held));
      shared.keys.acquire(held), from.k.fetch(shared.k, keys, shared.keys.full(held));
      ++held;
    }
  });
  shared.tasks.post(n, {});
  shared.keys.drain(held);
}

// Adds a warp's part of a tile's dQ to the sums. With `turns`, tiles of keys do so in their order,
// which is that of the tasks: the one that is waited for has been drawn already.
template <class L>
BC_INLINE void add_to_sums(typename L::Shared& shared, const typename L::Sums& to,
                           typename L::Sums::Part& dq, i32 record, i32 turn, u32 warp) {
  const u32 lane = threadIdx.x % kWarp, own = record * to.kWarps + warp;
  if constexpr (L::kBulk) {
    if (ptx::elect_one()) ptx::wait_for_stores<0>();
    __syncwarp();
    to.each_pack(dq, [&](int k, f32(&x)[4]) {
      store(shared.dq[warp][k][lane].items, Pack<f32, 4>{x[0], x[1], x[2], x[3]});
    });
    ptx::fence_async_proxy(), __syncwarp();
    if (ptx::elect_one())
      ptx::add_bulk(to.sums[own][0][0].items, shared.dq[warp], sizeof *to.sums),
          ptx::commit_stores();
  } else {
    volatile i32* count = to.turns + own;
    if (to.turns) {
      while (*count < turn) __nanosleep(32);
      __threadfence();
    }
    to.each_pack(dq, [&](int k, f32(&x)[4]) {
      ptx::atomic_add_x4(to.sums[own][k][lane].items, {x[0], x[1], x[2], x[3]});
    });
    if (!to.turns) return;
    __threadfence(), __syncwarp();
    if (lane == 0) atomicAdd(to.turns + own, 1);
  }
}

template <class L, class A, class Out>
BC_INLINE void consume(typename L::Shared& shared, const A& a, const BackwardOperands<L, Out>& to,
                       u32 warp) {
  using T = typename A::Element;
  using Scores = tile::WarpSums<f32, 16, L::kStep>;
  const tile::Rotation<2> rotation(warp / 4);
  const u32 top = warp / 4 * 64;
  u32 held = 0, turn = 0;

  for (u32 n = 0; const Task::State state = shared.tasks.state(n); shared.tasks.finish(n++)) {
    const Task& task = shared.tasks.peek(n);
    tile::WarpSums<f32, 16, L::kQk> dk{};
    tile::WarpSums<f32, 16, L::kV> dv{};
    Scores s, dp{};
    tile::Fragments<T, L::kStep> p, ds;
    typename L::Sums::Part dq;
    typename L::Visit visit, before{};

    auto start_scores = [&] {
      visit = await_note(shared.queries, turn);
      tile::start_product_transposed<L::kQk>(s, shared.k, top, shared.q[turn % L::kStages]);
    };
    auto finish_scores = [&] {
      shared.cotangents.wait(turn);
      if constexpr (L::kForK)
        tile::start_product_transposed<L::kV>(dp, shared.v, top,
                                              shared.dy[turn % L::kCotangentStages]);
      rotation.pass();
      ptx::wgmma_wait<0>(s.values, dp.values);
      if constexpr (!L::kForV) shared.cotangents.release(turn);
      if constexpr (L::kForK) shared.values.release(held, visit.note.is_last());
    };
    auto differentiate = [&] {
      const auto& record = shared.records[turn % L::kStages];
      auto head = a.head(task.place);
      head.head = visit.head;
      to_gradients(
          head, s, dp, Corner<true>{task.first + i32(16 * warp), visit.query},
          visit.note.is_masked() | tile::uniform(record.large),
          [&](int, int n, int i) { return load<2>(record.rows + Scores::pair_column(n))[i]; },
          [&](f32 weight, int, int n, int i) {
            return weight * record.factors[Scores::pair_column(n) + i];
          });
      p.round(s), ds.round(dp);
      if constexpr (L::kForK) {
        shared.exchange.acquire(turn);
        ds.store_transposed(shared.ds[turn % 2], 0, 16 * warp);
        ptx::fence_async_proxy(), __syncwarp();
        shared.exchange.full(turn).arrive(threadIdx.x % kWarp == 0);
      }
    };
    auto start_keys = [&] {
      if constexpr (L::kForV) start_product(dv, p, shared.dy[turn % L::kCotangentStages]);
      if constexpr (L::kForK) start_product(dk, ds, shared.q[turn % L::kStages]);
    };
    // These two are of the step before.
    auto start_queries = [&] {
      shared.exchange.wait(turn - 1);
      tile::start_product_transposed<L::kRows, tile::kMnMajor>(
          dq, shared.k, to.sums.first_column(warp), shared.ds[(turn - 1) % 2],
          to.sums.first_query(warp));
    };
    auto send_queries = [&] {
      shared.exchange.release(turn - 1);
      add_to_sums<L>(shared, to.sums, dq, before.record, before.note.number(), warp);
    };
    auto release_step = [&] {
      shared.queries.release(turn - 1);
      if constexpr (L::kForV) shared.cotangents.release(turn - 1);
    };
    auto write = [&](auto& sums, const Rows<Out>& rows, int size, f32 scale) {
      auto head = a.head(task.place);
      head.key_head = head.head / to.members();
      sums.write_sectors(
          size, [&](int row) { return head.key_row(rows, task.first + 16 * warp + row); },
          [&](int) { return scale; });
    };

    if (state == Task::kLive) {
      shared.keys.wait(held);
      if constexpr (L::kForK) shared.values.wait(held);
      rotation.take(), start_scores(), finish_scores();
      for (bool opens = true;; opens = false) {
        differentiate();
        rotation.take();
        if (!L::kForK || opens) {
          start_keys();
        } else {
          start_queries(), start_keys();
          ptx::wgmma_wait<1 + L::kForV>(dq.values), send_queries();
        }
        before = visit, ++turn;
        if (visit.note.is_last()) break;
        // Each product starts once the registers of an earlier one are free.
        if constexpr (L::kForK && L::kForV) ptx::wgmma_wait<1>(dv.values, p.words);
        start_scores();
        ptx::wgmma_wait<1>(dk.values, dv.values, p.words, ds.words), release_step();
        finish_scores();
      }
      if constexpr (L::kForK) start_queries();
      rotation.pass();
      ptx::wgmma_wait<0>(dk.values, dv.values, p.words, ds.words, dq.values);
      release_step(), shared.keys.release(held++);
      if constexpr (L::kForK) send_queries();
    }
    if constexpr (L::kForV) write(dv, to.grad_v, a.v_size, 1);
    if constexpr (L::kForK) write(dk, to.grad_k, a.qk_size, a.scale);
  }
  if (L::kBulk && ptx::elect_one()) ptx::wait_for_stores<0>();
}

template <class A, class L, class Out>
__global__ void __launch_bounds__(L::kThreads, 1)
    attention_backward(const __grid_constant__ A a,
                       const __grid_constant__ BackwardOperands<L, Out> operands) {
  constexpr int kConsumerWarps = 8, kKept = 24;
  auto& shared = ptx::aligned_shared<typename L::Shared>();
  if (threadIdx.x == 0) {
    shared.queries.init(1, kConsumerWarps), shared.cotangents.init(1, kConsumerWarps);
    shared.keys.init(1, kConsumerWarps), shared.values.init(1, kConsumerWarps);
    shared.exchange.init(kConsumerWarps, kConsumerWarps);
    shared.tasks.init(1, kConsumerWarps * kWarp);
    ptx::publish_barriers();
  }
  __syncthreads();

  const u32 warp = tile::uniform(threadIdx.x / kWarp);
  if (warp >= kConsumerWarps) {
    L::template become_producer<kKept>();
    if (warp == kConsumerWarps) produce(shared, a, operands);
  } else {
    L::template become_consumer<kKept>();
    consume(shared, a, operands, warp);
  }
}

}  // namespace bc
