// Asynchronous copies: cp.async and TMA.
//
// cp.async poisons its target when it starts, and lands when it is waited for. TMA moves its bytes
// at once, and races.h keeps all others from them for as long as it might not have.
#pragma once

#include "mbarrier.h"
#include "tensor_map.h"

namespace sim {
namespace {

struct Copy {
  char* to;
  const void* from;
  unsigned bytes, count;
  long group;
};

struct Transfers {
  std::vector<Copy> copies;
  ReadGroups stores;
  long copy_groups, store_groups;
};
Transfers transfers[kMostThreads];

Chunk& chunk_of(const Copy& copy) {
  return shadows[own_rank()].chunks[required_offset(copy.to, copy.bytes, "cp.async's target") / 16];
}

void land_copies(long before_group, Mbarrier* barrier) {
  std::erase_if(transfers[self->index].copies, [&](const Copy& copy) {
    if (copy.group >= before_group) return false;
    check_access(copy.to, copy.bytes, kWrite);
    std::memset(copy.to, 0, copy.bytes);
    if (copy.count) std::memcpy(copy.to, copy.from, copy.count);
    Chunk& chunk = chunk_of(copy);
    --chunk.copies;
    if (!barrier || copy.bytes < 16) return true;
    settle();
    chunk.loaded = barrier->last_load = now, chunk.barrier = barrier->agent;
    return true;
  });
}

const TensorMap& map_of(const Box& box, const void* shared) {
  const auto& map = *static_cast<const TensorMap*>(box.map);
  if (map.mark != TensorMap::kEncoded) fail("TMA is given a tensor map that was never encoded");
  if (uintptr_t(shared) % std::max(128u, 8 * map.swizzle))
    fail("a box is misaligned in shared memory");
  if (box.x * long(map.element) % 16) fail("a box's first x is not a multiple of 16 bytes");
  if (map.swizzle && map.line_bytes() != map.swizzle)
    fail("a box's lines are shorter than their swizzle");
  return map;
}

// `move` is handed the target in block `rank`.
void load(void* shared, long bytes, const void* address, unsigned rank, auto move) {
  Mbarrier& barrier = mbarrier_at(address, rank);
  check_published(barrier);
  record_load(rank, required_offset(shared, bytes, "a TMA load's target"), bytes, barrier.agent);
  move(static_cast<char*>(in_block(shared, rank)));
  barrier.last_load = now;
  signal(barrier, 0, -bytes);
}

void start_store(const char* shared, long bytes) {
  settle();
  AsyncReader reader("a TMA store");
  for (long i = 0; i < bytes; i += 16) reader.read(shared + i);
  Transfers& own = transfers[self->index];
  own.stores.pending.push_back({reader.number(), own.store_groups});
}

void start_transfers(const Fiber& fiber) {
  transfers[fiber.index].copies.clear();
  transfers[fiber.index].stores.pending.clear();
}

void leave_transfers() {
  const Transfers& own = transfers[self->index];
  if (!own.copies.empty()) fail("it exits with a cp.async that has not been waited for");
  if (!own.stores.pending.empty())
    fail("it exits with a TMA store that has not been committed and waited for");
}

}  // namespace

void start_copy(void* shared, const void* global, unsigned bytes, unsigned count) {
  if ((uintptr_t(shared) | (count ? uintptr_t(global) : 0)) % bytes) fail("cp.async is misaligned");
  if (count > bytes) fail("cp.async reads more than it writes");
  if (count) check_access(global, bytes, kRead);
  check_access(shared, bytes, kWrite);
  std::memset(shared, kPoison, bytes);
  Transfers& own = transfers[self->index];
  own.copies.push_back({static_cast<char*>(shared), global, bytes, count, own.copy_groups});
  ++chunk_of(own.copies.back()).copies;
}

void commit_copies() { ++transfers[self->index].copy_groups; }

void wait_for_copies(int pending) {
  land_copies(transfers[self->index].copy_groups - pending, nullptr);
}

void arrive_after_copies(const void* address) {
  Mbarrier& barrier = mbarrier_at(address, own_rank());
  land_copies(LONG_MAX, &barrier);
  settle();
  signal(barrier, 1, 0);
}

void load_box(void* shared, const Box& box, const void* barrier, unsigned ranks) {
  const TensorMap& map = map_of(box, shared);
  if (!ranks) fail("a multicast names no block");
  check_access(map.address, 1, kRead);  // the hardware may, wherever the box is
  auto move = [&](char* to) {
    std::memset(to, 0, map.box_bytes());
    map.each_line(box, [&](long offset, const char* global, long bytes) {
      check_access(global, bytes, kRead);
      for (long i = 0; i < bytes; i += 16)
        std::memcpy(to + swizzled(offset + i, map.swizzle), global + i, std::min(16l, bytes - i));
    });
  };
  for (unsigned rank = 0; ranks >> rank; ++rank)
    if (ranks >> rank & 1) load(shared, map.box_bytes(), barrier, rank, move);
}

void load_bulk(void* shared, const void* global, unsigned bytes, const void* barrier) {
  if (!bytes || (uintptr_t(shared) | uintptr_t(global) | bytes) % 16)
    fail("a bulk copy is misaligned");
  check_access(global, bytes, kRead);
  load(shared, bytes, barrier, own_rank(), [&](char* to) { std::memcpy(to, global, bytes); });
}

void send(void* shared, const void* values, const void* barrier, unsigned rank) {
  if (uintptr_t(shared) % 16) fail("st.async is misaligned");
  load(shared, 16, barrier, rank, [&](char* to) { std::memcpy(to, values, 16); });
}

// The whole box counts as read, also where it lies outside the tensor.
void store_box(const Box& box, const void* shared) {
  const TensorMap& map = map_of(box, shared);
  auto* from = static_cast<const char*>(shared);
  start_store(from, map.box_bytes());
  map.each_line(box, [&](long offset, char* global, long bytes) {
    check_access(global, bytes, kWrite);
    for (long i = 0; i < bytes; i += 16)
      std::memcpy(global + i, from + swizzled(offset + i, map.swizzle), std::min(16l, bytes - i));
  });
}

void add_bulk(float* global, const void* shared, unsigned bytes) {
  if (!bytes || (uintptr_t(shared) | uintptr_t(global) | bytes) % 16)
    fail("a bulk copy is misaligned");
  start_store(static_cast<const char*>(shared), bytes);
  check_access(global, bytes, kWrite);
  for (unsigned i = 0; i < bytes / 4; ++i) global[i] += static_cast<const float*>(shared)[i];
}

void commit_stores() { ++transfers[self->index].store_groups; }

void wait_for_stores(int pending) {
  settle();
  Transfers& own = transfers[self->index];
  own.stores.end_before(own.store_groups - pending, touch());
}

}  // namespace sim
