// setmaxnreg. A block is taken to have its SM to itself, and so to start with all that it can have.
#pragma once

#include "barriers.h"

namespace sim {
namespace {

// Counts are for one lane of a warp.
struct RegisterPool {
  int free;
  int gained[32];  // by each warp, since the launch
  Waiters waiters;
};
RegisterPool register_pools[kMostBlocks];

void start_registers(const Block& block) { register_pools[block.rank] = {}; }

}  // namespace

void set_registers(int count, bool grows) {
  if (count % 8 || count < 24 || count > 256)
    fail("setmaxnreg's %d is not a multiple of 8 from 24 to 256", count);
  if (self->thread / 128 >= block_warps / 4) fail("setmaxnreg is run by part of a warpgroup");
  RegisterPool& pool = register_pools[self->block->rank];
  const int at_launch = std::min(65536 / (32 * block_warps) / 8 * 8, 256);
  int& gained = pool.gained[self->thread / 32];
  as_warp(nullptr, [&](const Exchanged&) {
    const int more = count - at_launch - gained;
    if (more > 0 && !grows) fail("setmaxnreg shrinks %d registers to %d", count - more, count);
    pool.waiters.until([&] { return more <= pool.free; },
                       [&] {
                         return formatted(
                             "setmaxnreg to give it %d registers, %d more, of which %d are free",
                             count, more, pool.free);
                       });
    pool.free -= more, gained += more;
    pool.waiters.wake();
  });
  exchange(~0u, nullptr, 0);
}

}  // namespace sim
