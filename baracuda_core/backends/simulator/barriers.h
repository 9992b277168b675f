// Where threads meet: warp primitives, and block, cluster and named barriers.
#pragma once

#include <optional>
#include <utility>

#include "races.h"

namespace sim {
namespace {

constexpr int kExchangeRing = 8, kNamedBarriers = 16;

struct Exchange {
  unsigned arrived, count, masks[32];
  const Exchanged *delivered[32], *unclaimed;
  unsigned named_phase;  // that the warp last came to
  Exchanged inbox, published[kExchangeRing];
};
Exchange exchanges[kMostWarps];

// A block or cluster barrier. Threads that have exited take no part.
struct Meeting {
  int arrived = 0, votes = 0, tally = 0;
  unsigned openings = 0;
  Time time = 0;
  Released released;
  SharedClock opened;
  Waiters waiters;

  void arrive() {
    settle();
    ++arrived;
    if (has_clock(*self)) released.add(*self);
  }
  void open_for(int threads) {
    if (!arrived || arrived < threads) return;
    tally = votes, arrived = votes = 0, ++openings, time = ++now, opened = released.share();
    waiters.wake();
  }
  void wait(unsigned opening, const char* name) {
    waiters.until([&] { return openings >= opening; }, [&] { return name; });
    view->block = std::max(view->block, time);
    acquire(opened);
  }
};
Meeting block_meetings[kMostBlocks], cluster_meeting;
unsigned cluster_arrivals[kMostThreads];

struct NamedBarrier : Phases {
  unsigned arrived = 0, threads = 0;
};
std::optional<NamedBarrier> named_barriers[kMostBlocks][kNamedBarriers];

void release_lanes(Warp& warp, unsigned mask) {
  Exchange& at = exchanges[warp.index];
  const unsigned present = mask & warp.alive;
  if ((at.arrived & present) != present) return;
  Exchanged& result = at.published[at.count++ % kExchangeRing] = at.inbox;
  result.present = present;
  at.arrived &= ~present, at.unclaimed = &result;
  for (int lane = 0; lane < 32; ++lane)
    if (present >> lane & 1) at.delivered[lane] = &result;
  warp.runnable |= present & ~(1u << lane());
  order_warp(warp, present);
}

// The warp meets, and one lane acts for it before any other goes on. Each hands in a pointer.
void as_warp(const void* mine, auto act) {
  const Exchanged& all = exchange(~0u, &mine, sizeof mine);
  if (std::exchange(exchanges[self->warp->index].unclaimed, nullptr)) act(all);
}

void open_cluster_barrier() {
  int alive = 0;
  for (const Block& block : std::span(blocks, block_count)) alive += block.alive;
  cluster_meeting.open_for(alive);
}

void start_barriers() {
  cluster_meeting = {};
  std::fill_n(cluster_arrivals, 32 * block_count * block_warps, 0);
  for (Exchange& each : std::span(exchanges, block_count * block_warps)) each.arrived = 0;
  for (int rank = 0; rank < block_count; ++rank) {
    block_meetings[rank] = {};
    for (auto& barrier : named_barriers[rank]) barrier.reset();
  }
}

// After the thread is no longer counted as alive.
void leave_barriers() {
  block_meetings[self->block->rank].open_for(self->block->alive);
  cluster_meeting.arrived -= cluster_arrivals[self->index] > cluster_meeting.openings;
  if (cluster_meeting.arrived) open_cluster_barrier();
  const Exchange& at = exchanges[self->warp->index];
  for (int lane = 0; lane < 32 && at.arrived; ++lane)
    if (at.arrived >> lane & 1) release_lanes(*self->warp, at.masks[lane]);
}

}  // namespace

const Exchanged& exchange(unsigned mask, const void* data, int bytes) {
  if (!(mask >> lane() & 1)) fail("a lane calls a warp primitive whose mask leaves it out");
  settle();
  Exchange& at = exchanges[self->warp->index];
  std::memcpy(at.inbox.lanes[lane()], data, bytes);
  at.arrived |= 1u << lane();
  at.masks[lane()] = mask;
  const Exchanged*& delivered = at.delivered[lane()] = nullptr;
  release_lanes(*self->warp, mask);
  wait_until([&] { return delivered; }, [] { return "the rest of its warp"; });
  return *delivered;
}

int block_barrier(bool predicate) {
  Meeting& meeting = block_meetings[self->block->rank];
  const unsigned opening = meeting.openings + 1;
  meeting.arrive();
  meeting.votes += predicate;
  meeting.open_for(self->block->alive);
  meeting.wait(opening, "__syncthreads");
  fences[self->index] = {};
  return meeting.tally;
}

void cluster_arrive() {
  if (cluster_arrivals[self->index]++ > cluster_meeting.openings)
    fail("it arrives at the cluster barrier twice, with no wait between");
  cluster_meeting.arrive();
  open_cluster_barrier();
}

void cluster_wait() {
  settle();
  if (!cluster_arrivals[self->index]) fail("it waits at the cluster barrier before it arrives");
  cluster_meeting.wait(cluster_arrivals[self->index], "the cluster barrier");
  view->cluster = cluster_meeting.time;
}

void named_barrier(unsigned id, unsigned threads, bool waits) {
  if (!id || id >= kNamedBarriers) fail("named barrier %u is not from 1 to 15", id);
  if (!threads || threads % 32) fail("a named barrier for %u threads splits a warp", threads);
  auto& barrier = named_barriers[self->block->rank][id];
  unsigned& phase = exchanges[self->warp->index].named_phase;
  as_warp(nullptr, [&](const Exchanged&) {
    if (!barrier) barrier.emplace();
    if (barrier->arrived && barrier->threads != threads)
      fail("warps come to named barrier %u with counts of %u and %u", id, barrier->threads,
           threads);
    if (!barrier->knows_end(barrier->last_end))
      fail("it comes to named barrier %u, with no wait for its last opening", id);
    phase = barrier->ended, barrier->threads = threads;
    barrier->released.add(*self);
    if ((barrier->arrived += 32) == threads) barrier->arrived = 0, barrier->end();
  });
  if (!waits) return;
  barrier->waiters.until([&] { return barrier->ended > phase; },
                         [&] {
                           return formatted("named barrier %u, which has %u of %u threads", id,
                                            barrier->arrived, threads);
                         });
  acquire(barrier->opened);
}

}  // namespace sim
