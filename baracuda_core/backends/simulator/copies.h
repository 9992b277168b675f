// Asynchronous copies: cp.async and TMA.
#pragma once

#include "tensor_map.h"

namespace sim {
namespace {

void land_copies(long before) {
  for (auto& copies = self->copies; !copies.empty() && copies.front().group < before;
       copies.pop_front()) {
    const Copy& copy = copies.front();
    check_access(copy.to, copy.bytes, kWrite);
    std::memset(copy.to, 0, copy.bytes);
    if (copy.count) std::memcpy(copy.to, copy.from, copy.count);
  }
}

const TensorMap& map_of(const Box& box, const void* shared) {
  const auto& map = *static_cast<const TensorMap*>(box.map);
  if (map.mark != TensorMap::kEncoded) fail("TMA is given a tensor map that was never encoded");
  if (uintptr_t(shared) % std::max(128u, 8 * map.swizzle))
    fail("a box is misaligned in shared memory");
  if (box.x * long(map.element) % 16) fail("a box's first x is not a multiple of 16 bytes");
  if (map.swizzle && map.line_bytes() != map.swizzle)
    fail("a box's lines are shorter than their swizzle");
  if (shared_offset(static_cast<const char*>(shared), map.box_bytes()) < 0)
    fail("a box is not in shared memory");
  return map;
}

}  // namespace

void start_copy(void* shared, const void* global, unsigned bytes, unsigned count) {
  if ((uintptr_t(shared) | (count ? uintptr_t(global) : 0)) % bytes) fail("cp.async is misaligned");
  if (count > bytes) fail("cp.async reads more than it writes");
  if (count) check_access(global, bytes, kRead);
  check_access(shared, bytes, kWrite);
  std::memset(shared, kPoison, bytes);
  self->copies.push_back({static_cast<char*>(shared), global, bytes, count, self->copy_groups});
}

void commit_copies() { ++self->copy_groups; }
void wait_for_copies(int pending) { land_copies(self->copy_groups - pending); }

void arrive_after_copies(const void* barrier) {
  land_copies(self->copy_groups + 1);
  arrive(barrier, own_rank(), 0);
}

void load_box(void* shared, const Box& box, const void* barrier, unsigned ranks) {
  settle();
  const TensorMap& map = map_of(box, shared);
  auto* first = static_cast<const char*>(shared);
  for (unsigned rank = 0; ranks >> rank; ++rank) {
    if (!(ranks >> rank & 1)) continue;
    char* to = (char*)in_block(shared, rank);
    std::memset(to, 0, map.box_bytes());
    map.each_line(box, [&](long line, long skipped, const char* global, long bytes) {
      check_access(global, bytes, kRead);
      const char* at = first + line * map.line_bytes() + skipped;
      for (long i = 0; i < bytes; i += 16)
        std::memcpy(to + (swizzled(at + i, map.swizzle) - first), global + i,
                    std::min(16l, bytes - i));
    });
    signal(barrier, rank, 0, -map.box_bytes());
  }
}

void load_bulk(void* shared, const void* global, unsigned bytes, const void* barrier) {
  if (!bytes || (uintptr_t(shared) | uintptr_t(global) | bytes) % 16)
    fail("a bulk copy is misaligned");
  check_access(global, bytes, kRead);
  check_access(shared, bytes, kWrite);
  std::memcpy(shared, global, bytes);
  signal(barrier, own_rank(), 0, -bytes);
}

void store_box(const Box& box, const void* shared) {
  const TensorMap& map = map_of(box, shared);
  map.each_line(box, [&](long line, long skipped, char* global, long bytes) {
    check_access(global, bytes, kWrite);
    const char* at = static_cast<const char*>(shared) + line * map.line_bytes() + skipped;
    for (long i = 0; i < bytes; i += 16)
      std::memcpy(global + i, swizzled(at + i, map.swizzle), std::min(16l, bytes - i));
  });
}

void commit_stores() {}
void wait_for_stores(int) {}

}  // namespace sim

extern "C" int cuTensorMapEncodeTiled(void* encoded, int type, uint32_t, void* address,
                                      const uint64_t* sizes, const uint64_t* strides,
                                      const uint32_t* box, const uint32_t*, int, int swizzle, int,
                                      int) {
  using namespace sim;
  const TensorMap map{
      TensorMap::kEncoded,         static_cast<char*>(address), {sizes[0], sizes[1], sizes[2]},
      {strides[0], strides[1]},    {box[0], box[1], box[2]},    1u << type,
      swizzle ? 16u << swizzle : 0};
  std::memcpy(encoded, &map, sizeof map);
  if (!map.refusal()) return 0;
  std::strcpy(message, map.refusal());
  return 1;
}
