// Where the shared memory of each block of the cluster lies.
//
// A kernel's static variables have one address, so blocks take turns with them.
#pragma once

#include <cstdint>
#include <cstring>

#include "threads.h"

namespace sim {
namespace {

constexpr size_t kStaticSharedLimit = 48 << 10, kSharedLimit = 227 << 10;
constexpr int kPoison = 0xff;

const Entry* kernel;
size_t static_bytes, dynamic_bytes;
// Offsets are congruent to addresses modulo 16.
long static_offset, dynamic_offset;
alignas(1024) char dynamic_memories[kMostBlocks][kSharedLimit];
char parked[kMostBlocks][kStaticSharedLimit];
char* dynamic_memory;
const Block* resident;

void lay_out_shared(const Entry* entry, size_t dynamic) {
  kernel = entry, static_bytes = entry->end - entry->shared, dynamic_bytes = dynamic;
  static_offset = uintptr_t(entry->shared) % 16;
  dynamic_offset = (static_offset + static_bytes + 15) & -16;
}

void start_shared(const Block& block) {
  std::memset(parked[block.rank], kPoison, static_bytes);
  std::memset(dynamic_memories[block.rank], kPoison, dynamic_bytes);
  resident = nullptr;
}

void make_resident(const Block& block) {
  if (&block == resident) return;
  if (resident) std::memcpy(parked[resident->rank], kernel->shared, static_bytes);
  std::memcpy(kernel->shared, parked[block.rank], static_bytes);
  dynamic_memory = dynamic_memories[block.rank];
  resident = &block;
}

// The position in a block's shared memory, or -1.
long shared_offset(const char* at, size_t bytes) {
  if (at >= kernel->shared && at + bytes <= kernel->end)
    return static_offset + (at - kernel->shared);
  if (size_t(at - dynamic_memory) >= kSharedLimit) return -1;
  if (at + bytes > dynamic_memory + dynamic_bytes) fail("an access is past dynamic shared memory");
  return dynamic_offset + (at - dynamic_memory);
}

long required_offset(const void* address, size_t bytes, const char* what) {
  const long offset = shared_offset(static_cast<const char*>(address), bytes);
  if (offset < 0) fail("%s is not in shared memory", what);
  return offset;
}

void* in_block(const void* shared, unsigned rank) {
  const long offset = required_offset(shared, 1, "the address of a cluster access");
  if (rank >= unsigned(block_count))
    fail("it names block %u of a cluster of %d", rank, block_count);
  if (!blocks[rank].alive) fail("it reaches the shared memory of a block that has exited");
  if (&blocks[rank] == resident) return const_cast<void*>(shared);
  return offset < dynamic_offset ? parked[rank] + (offset - static_offset)
                                 : dynamic_memories[rank] + (offset - dynamic_offset);
}

}  // namespace

char* dynamic_shared() { return dynamic_memory; }

}  // namespace sim
