// mbarriers. A wait sees only a phase's parity, so a waiter must be ordered after the end of the
// phase before its own, and before the end of the next.
#pragma once

#include <bitset>
#include <deque>
#include <optional>

#include "races.h"

namespace sim {
namespace {

struct Mbarrier : Phases {
  long offset;  // in dynamic shared memory or, if negative, before it
  int arrivals, missing;
  long bytes = 0;  // that are expected and have not come
  Touch init;
  std::optional<Touch> publication;
  Time last_load = 0;
  std::vector<Touch> waits;  // for the last phase
};

struct Mbarriers {
  std::deque<Mbarrier> all;
  std::vector<Touch> remote_arrivals;
  int unpublished = 0;
  Released exited;
};
Mbarriers mbarriers[kMostBlocks];

// What an mbarrier's own 8 bytes hold.
struct MbarrierMark {
  static constexpr unsigned kInitialised = 0x7261626d;
  unsigned state, index;
};

Mbarrier& mbarrier_at(const void* address, unsigned rank) {
  settle();
  const auto mark = *static_cast<const MbarrierMark*>(in_block(address, rank));
  Mbarrier* barrier =
      mark.state == MbarrierMark::kInitialised ? &mbarriers[rank].all[mark.index] : nullptr;
  if (barrier && knows(barrier->init)) return *barrier;
  if (rank != own_rank())
    fail("it uses another block's mbarrier, with no cluster barrier since that was initialised");
  fail("it uses an mbarrier that is not initialised, or with no barrier since it was");
}

void check_published(const Mbarrier& barrier) {
  if (!barrier.publication || !knows(*barrier.publication))
    fail(
        "TMA or another block uses an mbarrier, with no publish_barriers and barrier after its "
        "init");
}

// Lanes of a warp wait together, so one that is ordered stands for all.
void check_waits_are_over(Mbarrier& barrier) {
  std::bitset<32> ordered;
  for (const Touch& wait : barrier.waits) {
    const int warp = wait.fiber().thread / 32;
    ordered[warp] = ordered[warp] || barrier.released.clock().covers(kSeen, wait);
  }
  for (const Touch& wait : barrier.waits)
    if (!ordered[wait.fiber().thread / 32])
      fail("the mbarrier at %ld can run two phases ahead of thread %d, which waits for it",
           barrier.offset, wait.fiber().thread);
  barrier.waits.clear();
}

void signal(Mbarrier& barrier, int arrivals, long bytes) {
  if (arrivals > barrier.missing) fail("the mbarrier at %ld has too many arrivals", barrier.offset);
  if (!barrier.knows_end(barrier.last_end))
    fail("the mbarrier at %ld %s, or its last phase was not waited for", barrier.offset,
         arrivals ? "has too many arrivals" : "gets more bytes than it expects");
  barrier.missing -= arrivals, barrier.bytes += bytes;
  barrier.released.add(*self);
  if (barrier.missing || barrier.bytes > 0) return;
  if (barrier.bytes)
    fail("the mbarrier at %ld gets %ld more bytes than it expects", barrier.offset, -barrier.bytes);
  check_waits_are_over(barrier);
  barrier.missing = barrier.arrivals;
  barrier.end();
}

void start_mbarriers(const Block& block) {
  Mbarriers& own = mbarriers[block.rank];
  if (!own.all.empty()) own = {};
}

// A block's shared memory goes with its last thread, so nothing may still be on its way there.
void leave_mbarriers() {
  Mbarriers& own = mbarriers[own_rank()];
  if (own.all.empty()) return;
  own.exited.add(*self);
  if (self->block->alive) return;
  const Clock& known = own.exited.clock();
  for (const Mbarrier& barrier : own.all)
    if (barrier.last_load && barrier.last_load >= known.at(kSeen, barrier.agent))
      fail("the block exits with a load in flight, to the mbarrier at %ld", barrier.offset);
  for (const Touch& arrival : own.remote_arrivals)
    if (!known.covers(kSeen, arrival))
      fail("the block may have exited when thread %d of block %u arrives at its mbarrier",
           arrival.fiber().thread, arrival.fiber().block->index.x);
}

}  // namespace

void init_barrier(void* address, unsigned arrivals) {
  if (uintptr_t(address) % 8) fail("an mbarrier is misaligned");
  if (!arrivals || arrivals >> 20) fail("an mbarrier cannot count %u arrivals", arrivals);
  const long offset = required_offset(address, 8, "an mbarrier");
  Mbarriers& own = mbarriers[own_rank()];
  check_shared(static_cast<char*>(address), offset, 8, kWrite);
  *static_cast<MbarrierMark*>(address) = {MbarrierMark::kInitialised, unsigned(own.all.size())};
  Mbarrier& barrier = own.all.emplace_back();
  barrier.offset = offset - dynamic_offset, barrier.init = touch();
  barrier.arrivals = barrier.missing = arrivals;
  ++own.unpublished;
}

void publish_barriers() {
  Mbarriers& own = mbarriers[own_rank()];
  if (!own.unpublished) return;
  for (Mbarrier& barrier : own.all)
    if (!barrier.publication && barrier.init.thread == self->index)
      barrier.publication = touch(), --own.unpublished;
}

void fence_async_proxy() {
  settle();
  record_fence();
}

void arrive(const void* address, unsigned rank, unsigned expected_bytes) {
  if (expected_bytes >> 20) fail("an mbarrier cannot expect %u bytes", expected_bytes);
  Mbarrier& barrier = mbarrier_at(address, rank);
  if (rank != own_rank()) {
    check_published(barrier);
    mbarriers[rank].remote_arrivals.push_back(touch());
  }
  signal(barrier, 1, expected_bytes);
}

void wait_for_phase(const void* address, unsigned phase) {
  Mbarrier& barrier = mbarrier_at(address, own_rank());
  const unsigned ended = barrier.ended + !((barrier.ended ^ phase) & 1);
  barrier.waiters.until(
      [&] { return barrier.ended >= ended; },
      [&] {
        return formatted(
            "the mbarrier at %ld, whose phase %u lacks %d of %d arrivals and %ld bytes%s",
            barrier.offset, barrier.ended, barrier.missing, barrier.arrivals, barrier.bytes,
            barrier.knows_end(barrier.last_end) ? "" : " (or it has run two phases ahead)");
      });
  if (barrier.ended > ended)
    fail("the mbarrier at %ld has run two phases ahead of this wait", barrier.offset);
  if (!barrier.knows_end(barrier.end_before))
    fail("it may wait two phases ahead of the mbarrier at %ld, and so pass at once",
         barrier.offset);
  barrier.waits.push_back(touch());
  acquire(barrier.opened);
}

}  // namespace sim
