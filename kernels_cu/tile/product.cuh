// The skeleton of every product: a persistent, warp-specialised block.
//
// Its last warpgroup produces: it asks the scheduler for tasks, posts them, and fills the pipeline,
// running ahead into the next task. The others consume: they multiply, and finish their sums. A
// mainloop supplies what differs between products:
//
// Mma, Stage                       a consumer's sums (mma.cuh), and one step's operands
// kProducers, kArrivals            threads that produce, a warp or a warpgroup; arrivals at a stage
// kProducerRegisters
// kOverwrites                      if it is there, the sums need not start as zeros
// prefetch_maps()
// steps(task)
// produce(pipeline, task, turn)    fills a stage for each step, from `turn` on
// consume<Ragged>(sums, pipeline, task, turn, top, issued)
//                                  adds the products of the tile's rows from `top` on, and releases
//                                  the stages; it calls issued() once all products have started
//
// It may have Pipelines<Room> of its own in place of a Stage, and `prefetch(pipeline, task)`, which
// producers call with the scheduler's `first()` task while the kernel before this one still runs.
#pragma once

#include <ptx/overlap.cuh>

#include "epilogue.cuh"
#include "pipeline.cuh"
#include "roles.cuh"
#include "split_k.cuh"

namespace bc::tile {

template <class Mainloop, int Room, int Cluster>
struct Fitted {
  using Stage = typename Mainloop::Stage;
  static constexpr int kCount = Room / sizeof(Stage);
  static_assert(kCount >= 2 && sizeof(Stage) % 1024 == 0);
  using type = Pipeline<Stage, (kCount < 12 ? kCount : 12), Cluster>;
};
template <class Mainloop, int Room>
  requires requires { typename Mainloop::template Pipelines<Room>; }
struct Fitted<Mainloop, Room, 1> {
  using type = typename Mainloop::template Pipelines<Room>;
};

// Shared memory: the pipeline has as many stages as the rest leaves room for.
template <class Roles, class Mainloop, int Cluster, class Epilogue>
struct Storage {
  struct Posted {
    Task task;  // with no rows, it ends a consumer's work
    u32 turn;
  };
  struct Rest {
    typename Epilogue::template Storage<4 * Roles::kConsumers> epilogue;
    Pipeline<Posted, 2 * Roles::kTurns> tasks;
    ptx::Barrier tensor_cores[Roles::kTurns];
    SplitBarriers split;
  };

  typename Fitted<Mainloop, Roles::kBudget - int(sizeof(Rest)) - 1024, Cluster>::type pipeline;
  alignas(1024) Rest rest;
};

template <class Formula, class Finish, class Roles, class Mainloop, class Scheduler,
          class... Operands>
BC_INLINE void run_product(const Mainloop& mainloop, const Scheduler& scheduler,
                           const Operands&... operands) {
  using Mma = typename Mainloop::Mma;
  using Ending = Epilogue<Formula, Finish, Mma, Operands...>;
  constexpr int kTurns = Roles::kTurns, kProducers = Mainloop::kProducers;
  constexpr int kKept = Mainloop::kProducerRegisters;
  constexpr bool kSplits = requires { scheduler.splits; };
  // Threads that produce, but learn their tasks as consumers do.
  constexpr int kFollowers = requires { Scheduler::kDynamic; } ? kProducers - kWarp : 0;
  auto& [pipeline, rest] =
      ptx::aligned_shared<Storage<Roles, Mainloop, Scheduler::kCluster, Ending>>();

  if (threadIdx.x == 0) {
    mainloop.prefetch_maps();
    pipeline.init(Mainloop::kArrivals, Roles::kWarpsOfTile);
    rest.tasks.init(1, Roles::kWarpsOfTile * kWarp + kFollowers);
    rest.epilogue.init();
    for (auto& barrier : rest.tensor_cores) barrier.init(4);
    if constexpr (kSplits) scheduler.init(rest.split, Roles::kWarpsOfTile);
    ptx::publish_barriers();
  }
  if constexpr (requires { mainloop.prefetch(pipeline, scheduler.first()); }) {
    if (threadIdx.x / kWarpgroup == Roles::kConsumers)
      mainloop.prefetch(pipeline, scheduler.first());
  }
  bool clustered = Scheduler::kCluster > 1;
  if constexpr (kSplits) clustered = scheduler.splits > 1;
  if (clustered)
    ptx::cluster_arrive(), ptx::cluster_wait();
  else
    __syncthreads();
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();

  const u32 warp = uniform(threadIdx.x / kWarp), consumer = warp / 4;
  if (consumer == Roles::kConsumers) {
    Roles::template become_producer<kKept>();
    if (warp % 4 >= kProducers / kWarp) return;
    u32 posted = 0, turn = 0;
    auto post = [&, &tasks = rest.tasks](const Task& task) {
      if (warp % 4) return;
      auto& slot = tasks.acquire(posted);  // a lane that waited alone would diverge
      if (ptx::elect_one()) slot = {task, turn}, tasks.full(posted).arrive();
      ++posted;
    };
    auto produce = [&, &pipeline = pipeline](const Task& task) {
      post(task);
      mainloop.produce(pipeline, task, turn);
      turn += mainloop.steps(task);
    };
    if (kFollowers && warp % 4) {
      for (u32 n = 0;; ++n) {
        const Task task = uniform(rest.tasks.wait(n).task);
        rest.tasks.release_by_lane(n);
        if (!task.rows.count) break;
        produce(task);
      }
    } else {
      scheduler.each(produce);
    }
    for (int i = 0; i < kTurns; ++i) post({});
    pipeline.drain(turn);
  } else {
    Roles::template become_consumer<kKept>();
    Ending epilogue(rest.epilogue, warp);
    const u32 own = consumer % kTurns, top = kTurns > 1 ? 0 : consumer * Mma::kRows;
    auto pass_on = [&, &next = rest.tensor_cores[(own + 1) % kTurns]] {
      if (kTurns > 1 && ptx::elect_one()) next.arrive();
    };
    for (u32 n = own;; n += kTurns) {
      // The task stays in shared memory, and takes no registers while the sums do.
      const auto& [task, turn] = rest.tasks.wait(n);
      if (!uniform(task.rows.count)) break;
      const auto prepared = epilogue.prepare(task, top, scheduler, operands...);
      typename Mma::Sums sums;
      if constexpr (!requires { Mainloop::kOverwrites; }) sums.fill(0);
      if constexpr (kTurns > 1) rest.tensor_cores[own].wait(n / kTurns - (own == 0));
      if (uniform(mainloop.steps(task))) {
        mainloop.template consume<Scheduler::kRagged>(sums, pipeline, task, uniform(turn), top,
                                                      pass_on);
      } else {
        sums.fill(task.spoilt ? Fault::poison() : 0), pass_on();
      }
      bool whole = true;
      if constexpr (kSplits) whole = scheduler.join(sums, task, rest.split, &pipeline, warp);
      if (whole) epilogue.finish(sums, prepared, uniform(task), top, scheduler, operands...);
      rest.tasks.release_by_lane(n);
    }
    epilogue.drain();
  }
}

}  // namespace bc::tile
