// Happens-before, by vector clocks, so that a fault shows whichever way the threads happen to run.
//
// Time advances whenever threads synchronise. A clock has an entry for each agent: the cluster, a
// block, a warp, a thread or a barrier. It covers all that the agent did before the entry's time.
// Warp, block and cluster barriers need only a time each, so most kernels never make a clock.
#pragma once

#include <algorithm>
#include <climits>
#include <memory>

#include "threads.h"

#ifdef __x86_64__
#define SIM_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define SIM_VECTORISED
#endif

namespace sim {
namespace {

using Time = int;
Time now, cluster_start;

// Something that a thread did.
struct Touch {
  Time time;
  unsigned short thread, atomic;  // its index in the cluster

  bool operator==(const Touch&) const = default;
  const Fiber& fiber() const { return fibers[thread]; }
};

Touch touch(bool atomic = false) { return {now, (unsigned short)self->index, atomic}; }

constexpr int kClusterAgent = 0;
int block_agent(const Fiber& of) { return 1 + of.block->rank; }
int warp_agent(const Fiber& of) { return 1 + kMostBlocks + of.index / 32; }
int thread_agent(int index) { return 1 + kMostBlocks + block_count * block_warps + index; }
int agent_count;

// kFenced is the part of kSeen that happened before a proxy fence, which itself is seen.
enum Order { kSeen, kFenced };

SIM_VECTORISED void raise_to(Time* __restrict times, const Time* __restrict others, size_t count) {
  for (size_t i = 0; i < count; ++i) times[i] = std::max(times[i], others[i]);
}

struct Clock {
  std::vector<Time> times[2];

  Time at(Order order, size_t agent) const {
    return agent < times[order].size() ? times[order][agent] : 0;
  }
  bool covers(Order order, const Touch& past) const {
    for (int agent : {warp_agent(past.fiber()), thread_agent(past.thread),
                      block_agent(past.fiber()), kClusterAgent})
      if (past.time < at(order, agent)) return true;
    return false;
  }
  void raise(Order order, size_t agent, Time time) {
    if (time <= at(order, agent)) return;
    if (agent >= times[order].size()) times[order].resize(agent_count);
    times[order][agent] = time;
  }
  void join(Order order, const std::vector<Time>& others) {
    if (times[order].size() < others.size()) times[order].resize(others.size());
    raise_to(times[order].data(), others.data(), others.size());
  }
  void join(const Clock& other) {
    for (Order order : {kSeen, kFenced}) join(order, other.times[order]);
  }
};
// Threads that know the same share one clock, so a warp joins once for all its lanes.
using SharedClock = std::shared_ptr<const Clock>;

// What happened before a point in a thread.
struct View {
  Time block, warp, own, cluster;  // a cluster barrier counts as the block's too
  SharedClock clock;

  bool covers(const Fiber& viewer, const Touch& past) const {
    const Time bound = past.thread == viewer.index             ? own
                       : past.thread / 32 == viewer.index / 32 ? std::max(warp, block)
                       : past.fiber().block == viewer.block    ? block
                                                               : cluster;
    return past.time < bound || (clock && clock->covers(kSeen, past));
  }
};

// Each thread's view now, and at a proxy fence that its clock has yet to take in.
View views[kMostThreads], fences[kMostThreads];
View* view;
// Whether a warp's lanes may know different things.
bool diverged[kMostWarps];

bool knows(const Touch& past) { return view->covers(*self, past); }
// Whether the barrier that is `agent` is known to have opened after `time`.
bool knows_opening(int agent, Time time) {
  return view->clock && time < view->clock->at(kSeen, agent);
}
bool knows_fenced(const Touch& past) {
  return (view->clock && view->clock->covers(kFenced, past)) ||
         fences[self->index].covers(*self, past);
}
bool has_clock(const Fiber& fiber) { return views[fiber.index].clock || fences[fiber.index].own; }

void record_fence() {
  fences[self->index] = *view;
  fences[self->index].own = ++now;
  diverged[self->warp->index] = true;
}

// What the threads that come to a barrier release.
class Released {
 public:
  void add(const Fiber& fiber) {
    add(kSeen, fiber, views[fiber.index], ++now);
    if (const View& fence = fences[fiber.index]; fence.own) add(kFenced, fiber, fence, fence.own);
  }
  Clock& clock() { return clock_; }
  SharedClock share() const {
    return clock_.times[kSeen].empty() ? nullptr : std::make_shared<Clock>(clock_);
  }

 private:
  void add(Order order, const Fiber& fiber, const View& from, Time own) {
    if (from.clock && from.clock != joined_[order]) {
      order == kSeen ? clock_.join(*from.clock) : clock_.join(kFenced, from.clock->times[kSeen]);
      joined_[order] = from.clock;
    }
    clock_.raise(order, thread_agent(fiber.index), own);
    clock_.raise(order, warp_agent(fiber), from.warp);
    clock_.raise(order, block_agent(fiber), from.block);
    clock_.raise(order, kClusterAgent, from.cluster);
  }

  Clock clock_;
  SharedClock joined_[2];
};

void acquire(const SharedClock& released) {
  static SharedClock first, second, joined;
  if (!released || released == view->clock) return;
  if (view->clock != first || released != second) {
    auto both = std::make_shared<Clock>(*released);
    if (view->clock) both->join(*view->clock);
    first = view->clock, second = released, joined = both;
  }
  view->clock = joined;
  diverged[self->warp->index] = true;
}

// The lanes that are `present` meet. That orders the accesses of the whole warp.
void order_warp(const Warp& warp, unsigned present) {
  const int first = 32 * warp.index;
  const Time time = ++now;
  for (int lane = 0; lane < 32; ++lane) views[first + lane].warp = time;
  if (!diverged[warp.index]) return;
  diverged[warp.index] = present != warp.alive;
  auto each = [&](auto visit) {
    for (int lane = 0; lane < 32; ++lane)
      if (present >> lane & 1) visit(first + lane);
  };
  const SharedClock& any = views[first + __builtin_ctz(present)].clock;
  bool agree = true;
  each([&](int i) { agree &= views[i].clock == any && !fences[i].own; });
  if (agree) return;
  Released all;
  each([&](int i) { all.add(fibers[i]); });
  const SharedClock clock = all.share();
  each([&](int i) { views[i].clock = clock, fences[i] = {}; });
}

// A barrier that opens again and again. Nothing may count towards a phase unless it knows that the
// last has ended, or in another schedule it would count towards that one.
struct Phases {
  int agent = agent_count++;
  unsigned ended = 0;
  Time last_end = 0, end_before = 0;
  Released released;
  SharedClock opened;
  Waiters waiters;

  bool knows_end(Time end) const { return !end || knows_opening(agent, end - 1); }
  void end() {
    ++ended, end_before = last_end, last_end = ++now;
    released.clock().raise(kSeen, agent, last_end);
    opened = released.share();
    waiters.wake();
  }
};

// All that earlier clusters did is in the past.
void start_clocks() {
  const int threads = 32 * block_count * block_warps;
  const Time time = cluster_start = ++now;
  agent_count = thread_agent(threads);
  for (int i = 0; i < threads; ++i) views[i] = {time, time, INT_MAX, time}, fences[i] = {};
}

}  // namespace
}  // namespace sim
