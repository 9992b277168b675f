// Sorts each access by where it lies, and fails those outside the plan's buffers.
#pragma once

#include "wgmma.h"

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace sim {
namespace {

constexpr int kMostPolls = 1 << 16;

struct Region {
  const char *begin, *end;
  long writable;
};
std::span<Region> regions;

// While blocks run from last to first, one that waits for another stalls the launch.
bool blocks_descend, stalled;
const void* polled;
int polls;

[[noreturn]] void stall() {
  stalled = true;
  fail("it waits for another block");
}

}  // namespace

void check_access(const void* address, unsigned long bytes, Access access) {
  auto* at = static_cast<const char*>(address);
  if (size_t(at - self->stack) < kStackBytes) return check_registers(at, access);
  if (long offset = shared_offset(at, bytes); offset >= 0)
    return check_shared(at, offset, bytes, access);
  if (blocks_descend) {
    polls = std::exchange(polled, address) == address ? polls + 1 : 0;
    if (polls == kMostPolls) stall();
  }
  const bool write = access != kRead;
  for (Region& region : regions) {
    if (at < region.begin || at + bytes > region.end || (write && !region.writable)) continue;
    if (&region != regions.data()) std::swap(region, (&region)[-1]);  // the busiest come first
    return;
  }
  // The runtime's own data holds threadIdx and what lanes exchange.
  bool constant = (at >= kernel->image && at < kernel->shared) || (at >= __ehdr_start && at < _end);
  if (!write && constant) return;
  fail("it %s %lu bytes outside the plan's %s", write ? "writes" : "reads", bytes,
       write ? "outputs" : "buffers");
}

}  // namespace sim
