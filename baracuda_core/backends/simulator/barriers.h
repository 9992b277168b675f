// mbarriers, named barriers and register budgets.
#pragma once

namespace sim {
namespace {

Warp& own_warp() { return self->block->warps[self->thread / 32]; }

// The whole warp meets, and one lane acts for it before any other goes on.
void as_warp(const void* mine, auto act) {
  const Exchanged& all = exchange(~0u, &mine, sizeof mine);
  if (all.present != ~0u) fail("only part of a warp runs an instruction that takes all of it");
  if (std::exchange(own_warp().unclaimed, nullptr)) act(all);
}

Barrier& barrier_at(const void* address, unsigned rank) {
  in_block(address, rank);
  auto& barriers = blocks[rank].barriers;
  const auto found = barriers.find(
      static_cast<const char*>(address) - shared_offset(static_cast<const char*>(address), 8) ==
              kernel->shared
          ? address
          : (const void*)(static_cast<const char*>(address) - dynamic_memory));
  if (found == barriers.end()) fail("it uses an mbarrier that is not initialised");
  return found->second;
}

void signal(const void* address, unsigned rank, int arrivals, int bytes) {
  settle();
  Barrier& barrier = barrier_at(address, rank);
  if ((barrier.missing -= arrivals) < 0) fail("an mbarrier has too many arrivals");
  barrier.bytes += bytes;
  ++progress;
  for (Block& block : blocks) ++block.epoch;
  if (!barrier.missing && !barrier.bytes) barrier.missing = barrier.arrivals, ++barrier.phase;
}

}  // namespace

unsigned own_rank() { return self->block - blocks.data(); }

void init_barrier(const void* address, unsigned arrivals) {
  auto* at = static_cast<const char*>(address);
  self->block->barriers[at - shared_offset(at, 8) == kernel->shared
                            ? address
                            : (const void*)(at - dynamic_memory)] = {int(arrivals), int(arrivals),
                                                                     0, 0};
}

void publish_barriers() {}
void fence_async_proxy() {}
void set_registers(int, bool) {}

void arrive(const void* barrier, unsigned rank, unsigned bytes) { signal(barrier, rank, 1, bytes); }

void wait_for_phase(const void* address, unsigned phase) {
  settle();
  const Barrier& barrier = barrier_at(address, own_rank());
  wait_until([&] { return (barrier.phase ^ phase) & 1; });
}

void named_barrier(unsigned id, unsigned threads, bool waits) {
  if (id < 1 || id > 15 || threads % 32) fail("a named barrier has a wrong number or count");
  exchange(~0u, nullptr, 0);
  Block& block = *self->block;
  const unsigned opened = block.named_opened[id];
  if (++block.named[id] == threads) block.named[id] = 0, ++block.named_opened[id], ++block.epoch;
  if (waits) wait_until([&] { return block.named_opened[id] != opened; });
}

}  // namespace sim
