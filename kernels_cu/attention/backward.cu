// Attention's backward pass on sm_90a, in five products, after FlashAttention 3.
//
// A persistent block takes tiles of 128 keys, whose dK and dV its two consumers keep in registers,
// and meets the queries of all the heads that share them, Step at a time:
//
//   S^T = K Q^T     dP^T = V dO^T     dV += P^T dO     dK += dS^T Q     dQ^T = K^T dS^T
//
// Being transposed, P and dS are left operands as they stand. Only dQ needs both consumers' dS, in
// shared memory. It is made a step late, so that they need not keep in step: one issues its five
// products while the other turns S and dP into P and dS. L2 adds up the tiles' parts of dQ, in no
// fixed order.
#include <ptx/global.cuh>

#include "backward.cuh"

namespace bc {

// A launch makes the gradients that are asked For; those of wide heads do not all fit in registers.
// One for dQ alone has a fixed order. It is the launch for dK with the sides swapped: K and V below
// then stand for Q and dO, and the reverse.
//
// With Bulk, dQ leaves through shared memory, so that no warp waits for L2 to take it.
template <class T, class Roles, int Step, int QkSize, int VSize, bool ForQ, bool ForK, bool ForV,
          bool Bulk>
struct BackwardTiling : Roles {
  static constexpr int kRows = 128, kStep = Step, kQk = QkSize, kV = VSize;
  static constexpr bool kOfKeys = ForK || ForV, kForK = ForK || !kOfKeys, kForV = ForV;
  static constexpr bool kAddsToQ = ForQ && kOfKeys, kBulk = Bulk && kAddsToQ;
  using Sums = QuerySums<Step, QkSize>;
  using Queries = HeadTile<T, Step, QkSize>;
  using Cotangents = HeadTile<T, Step, VSize>;
  using Record = If<kOfKeys, typename Sums::Record, Nothing>;

  struct Held {
    HeadTile<T, kRows, QkSize> k;
    If<kForK, HeadTile<T, kRows, VSize>, Nothing> v;
    If<kAddsToQ, HeadTile<T, Step, kRows>, Nothing> ds[2];
  };
  using Leaving = If<kBulk, typename Sums::Share[Sums::kWarps], Nothing>;
  static constexpr int kRoom = Roles::kBudget - 512 - sizeof(Held) - sizeof(Leaving);
  static constexpr int kPairs = kRoom / (sizeof(Queries) + sizeof(Cotangents) + sizeof(Record));
  static constexpr int kStages = kPairs < 2 ? 2 : kPairs < 4 ? kPairs : 4;
  static constexpr int kCotangentStages = kPairs < 2 ? 1 : kStages;
  static_assert(kPairs >= 2 || !ForV);

  struct alignas(8) Visit {
    Note note;
    i32 head;
  };
  struct Shared {
    Queries q[kStages];
    Cotangents dy[kCotangentStages];
    Held held;
    Leaving dq;
    Record records[kStages];
    tile::UniformPipeline<Visit, kStages> queries;
    tile::UniformPipeline<Nothing, kCotangentStages> cotangents;
    tile::UniformPipeline<Nothing, 2> exchange;
    tile::UniformPipeline<Nothing, 1> keys, values;
    Tasks tasks;
  };
  static_assert(sizeof(Shared) <= Roles::kBudget);
};

// A task has `members` of a group's heads. If that is not all, dK and dV have a head for each task.
template <class T, class L>
struct BackwardOperands {
  HeadBoxes<!L::kOfKeys> q, dy;
  HeadBoxes<L::kOfKeys> k, v;
  Schedule<L::kRows, L::kOfKeys> schedule;
  typename L::Sums sums;
  Rows<T> grad_k, grad_v;

  BC_INLINE i32 members() const { return schedule.all.head_step; }
};

template <class L, class A, class T>
BC_INLINE void produce(typename L::Shared& shared, const A& a, const BackwardOperands<T, L>& from) {
  u32 n = 0, held = 0, turn = 0;
  from.schedule.each(a, [&](Task task) {
    auto head = a.head(task.place);
    auto member = [&](i32 at) {
      auto made = head;
      return made.head = task.place.head + at % from.members(), made;
    };
    auto coverage = [&, own = task.first / L::kRows](i32 at) {
      return L::kOfKeys ? member(at).mask_coverage(at / from.members(), own)
                        : head.mask_coverage(own, at);
    };
    // From a causal diagonal on, neighbouring tasks are a few steps apart. So they find their
    // operands in L2, and do not add to the same sums at once.
    Walk<A::Variant::kMasks, 1> walk(head.template band_of<L::kOfKeys>(task.first, L::kRows),
                                     L::kStep, from.members());
    bool more = walk.advance(coverage);
    if (!more) task.state = Task::kEmpty;
    shared.tasks.post(n++, task);
    if (!more) return;

    // The last task holds K and V to its end, so these wait in L2, behind the first queries.
    const auto keys = from.k.locate(head, task.first), values = from.v.locate(head, task.first);
    from.k.prefetch(shared.held.k, keys);
    if constexpr (L::kForK) from.v.prefetch(shared.held.v, values);
    for (bool opens = true; more; opens = false, ++turn) {
      const i32 tile = walk.at / from.members(), i = tile * L::kStep;
      head.head = member(walk.at).head;
      const auto queries = from.q.locate(head, i), cotangents = from.dy.locate(head, i);
      const auto* record = from.sums.records + from.sums.number(a, head, tile);
      const bool whole =
          walk.coverage == kAll && (L::kOfKeys ? head.contains(i, L::kStep, task.first, L::kRows)
                                               : head.contains(task.first, L::kRows, i, L::kStep));
      more = walk.advance(coverage);

      auto& visit = shared.queries.acquire(turn);
      ptx::Barrier& full = shared.queries.full(turn);
      if (ptx::elect_one()) visit = {Note::of(tile, !whole, !more), head.head};
      from.q.fetch(shared.q[turn % L::kStages], queries, full, L::kOfKeys * sizeof *record);
      if (L::kOfKeys && ptx::elect_one())
        ptx::load_bulk(&shared.records[turn % L::kStages], record, sizeof *record, full);
      shared.cotangents.acquire(turn);
      from.dy.fetch(shared.dy[turn % L::kCotangentStages], cotangents,
                    shared.cotangents.full(turn));
      if (!opens) continue;
      if constexpr (L::kForK)
        shared.values.acquire(held), from.v.fetch(shared.held.v, values, shared.values.full(held));
      shared.keys.acquire(held), from.k.fetch(shared.held.k, keys, shared.keys.full(held));
      ++held;
    }
  });
  shared.tasks.post(n, {});
}

// Adds a warp's part of a tile's dQ to its share of the sums.
template <class L>
BC_INLINE void add_to_sums(typename L::Sums::Share& to, typename L::Sums::Part& dq,
                           typename L::Leaving& leaving, u32 warp) {
  const u32 lane = threadIdx.x % kWarp;
  if constexpr (L::kBulk) {
    if (ptx::elect_one()) ptx::wait_for_stores<0>();
    __syncwarp();
    L::Sums::each_pack(dq, [&](int k, f32(&x)[4]) {
      store(leaving[warp][k][lane].items, Pack<f32, 4>{x[0], x[1], x[2], x[3]});
    });
    ptx::fence_async_proxy(), __syncwarp();
    if (ptx::elect_one())
      ptx::add_bulk(to[0][0].items, leaving[warp], sizeof to), ptx::commit_stores();
    ptx::reconverge();
  } else {
    L::Sums::each_pack(dq, [&](int k, f32(&x)[4]) {
      ptx::atomic_add_x4(to[k][lane].items, {x[0], x[1], x[2], x[3]});
    });
  }
}

// The statistics of an accumulator's queries: of its columns, from the stage's record, or else of
// its rows, which are the task's own.
template <class Scores, class Record>
struct OfColumns {
  const Record& record;

  BC_INLINE bool is_large() const { return tile::uniform(record.large); }
  BC_INLINE auto statistics(int, int n, int i) const {
    return load<2>(record.rows + Scores::pair_column(n))[i];
  }
  BC_INLINE f32 factor(int, int n, int i) const {
    return record.factors[Scores::pair_column(n) + i];
  }
};

struct OfRows {
  Statistics<f32> rows[2];
  f32 factors[2];
  bool large;

  template <class Sums>
  BC_INLINE void read(const Sums& from, const auto& head, i32 first) {
    BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
      const i32 i = minimum(first + Sums::Part::slot_row(slot), head.queries.length - 1);
      const auto& record = from.records[from.number(head.all, head, i / Sums::kStep)];
      rows[slot] = record.rows[i % Sums::kStep], factors[slot] = record.factors[i % Sums::kStep];
    }
    large = __any_sync(kAllLanes, fmax(fabs(rows[0].lse), fabs(rows[1].lse)) > kLargeScore);
  }
  BC_INLINE bool is_large() const { return large; }
  BC_INLINE auto statistics(int slot, int, int) const { return rows[slot]; }
  BC_INLINE f32 factor(int slot, int, int) const { return factors[slot]; }
};

template <class L, class A, class T>
BC_INLINE void consume(typename L::Shared& shared, const A& a, const BackwardOperands<T, L>& to,
                       u32 warp) {
  using Scores = tile::WarpSums<f32, 16, L::kStep>;
  auto& k = shared.held.k;
  const u32 top = warp / 4 * 64;
  u32 held = 0, turn = 0;

  for (u32 n = 0; const Task::State state = shared.tasks.state(n);
       shared.tasks.release_by_lane(n++)) {
    const Task& task = shared.tasks.peek(n);
    tile::WarpSums<f32, 16, L::kQk> dk{};
    tile::WarpSums<f32, 16, L::kV> dv{};
    Scores s, dp{};
    tile::Fragments<T, L::kStep> p, ds;
    typename L::Sums::Part dq;
    typename L::Visit visit, before{};
    OfRows own;

    auto head_of = [&](const auto& visit) {
      auto head = a.head(task.place);
      return head.head = visit.head, head;
    };
    auto start_scores = [&] {
      visit = tile::uniform(shared.queries.wait(turn));
      tile::start_product_transposed<L::kQk>(s, k, top, shared.q[turn % L::kStages]);
    };
    auto finish_scores = [&] {
      shared.cotangents.wait(turn);
      if constexpr (L::kForK)
        tile::start_product_transposed<L::kV>(dp, shared.held.v, top,
                                              shared.dy[turn % L::kCotangentStages]);
      ptx::wgmma_wait<0>(s.values, dp.values);
      if constexpr (!L::kForV) shared.cotangents.release(turn);
      if constexpr (L::kForK) shared.values.release(held, visit.note.is_last());
    };
    auto differentiate = [&](const auto& of) {
      const Corner<L::kOfKeys> corner{task.first + i32(16 * warp), visit.note.number() * L::kStep};
      to_gradients(
          head_of(visit), s, dp, corner, visit.note.is_masked(), of.is_large(),
          [&](auto... at) { return of.statistics(at...); },
          [&](f32 weight, auto... at) { return weight * of.factor(at...); },
          [&] { p.round(s), ds.round(dp); });
      if constexpr (L::kAddsToQ) {
        shared.exchange.acquire(turn);
        ds.store_transposed(shared.held.ds[turn % 2], 0, 16 * warp);
        ptx::fence_async_proxy(), __syncwarp();
        shared.exchange.full(turn).arrive_if(threadIdx.x % kWarp == 0), ptx::reconverge();
      }
    };
    auto start_keys = [&] {
      if constexpr (L::kForV) start_product(dv, p, shared.dy[turn % L::kCotangentStages]);
      if constexpr (L::kForK) start_product(dk, ds, shared.q[turn % L::kStages]);
    };
    // These three are of the step before.
    auto start_queries = [&] {
      if constexpr (L::kAddsToQ) {
        shared.exchange.wait(turn - 1);
        tile::start_product_transposed<L::kRows, tile::kMnMajor>(dq, k, to.sums.first_column(warp),
                                                                 shared.held.ds[(turn - 1) % 2],
                                                                 to.sums.first_query(warp));
      }
    };
    auto send_queries = [&] {
      if constexpr (L::kAddsToQ) {
        shared.exchange.release(turn - 1);
        const i32 number = to.sums.number(a, head_of(before), before.note.number());
        add_to_sums<L>(to.sums.sums[number * to.sums.kWarps + warp], dq, shared.dq, warp);
      }
    };
    auto release_step = [&] {
      shared.queries.release_by_lane(turn - 1);
      if constexpr (L::kForV) shared.cotangents.release(turn - 1);
    };
    auto write = [&](auto& sums, const Rows<T>& rows, int size, f32 scale) {
      auto head = a.head(task.place);
      head.key_head = head.head / to.members();
      auto row_at = [&](int row) {
        row += task.first + 16 * warp;
        return L::kOfKeys ? head.key_row(rows, row) : head.query_row(rows, row);
      };
      sums.write_sectors(size, row_at, [&](int) { return scale; });
    };

    if (state == Task::kLive) {
      if constexpr (!L::kOfKeys) own.read(to.sums, a.head(task.place), task.first + 16 * warp);
      shared.keys.wait(held);
      if constexpr (L::kForK) shared.values.wait(held);
      start_scores(), finish_scores();
      for (bool opens = true;; opens = false) {
        if constexpr (L::kOfKeys)
          differentiate(OfColumns<Scores, typename L::Record>{shared.records[turn % L::kStages]});
        else
          differentiate(own);
        if (!L::kAddsToQ || opens) {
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
      start_queries();
      ptx::wgmma_wait<0>(dk.values, dv.values, p.words, ds.words, dq.values);
      release_step(), shared.keys.release(held++), send_queries();
    }
    if constexpr (L::kForV) write(dv, to.grad_v, a.v_size, 1);
    if constexpr (L::kForK) write(dk, to.grad_k, a.qk_size, a.scale);
  }
  if (L::kBulk && ptx::elect_one()) ptx::wait_for_stores<0>();
}

template <class A, class L>
__global__ void __launch_bounds__(L::kThreads, 1)
    attention_backward(const __grid_constant__ A a,
                       const __grid_constant__ BackwardOperands<typename A::Element, L> operands) {
  constexpr int kConsumerWarps = 8, kKept = 24;
  auto& shared = ptx::aligned_shared<typename L::Shared>();
  if (threadIdx.x == 0) {
    shared.queries.init(1, kConsumerWarps * kWarp), shared.cotangents.init(1, kConsumerWarps);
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
