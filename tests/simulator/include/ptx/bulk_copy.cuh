#pragma once

#include <ptx/tensor_copy.cuh>

namespace bc::ptx {

// The bytes land at once, which is the worst case for one who still reads what they replace.
SIM_UNCHECKED inline void copy_bulk(void* shared, const void* global, u32 bytes, Barrier& arrived) {
  if (!bytes || (u64(shared) | u64(global) | bytes) % 16) sim::fail("a bulk copy is misaligned");
  sim::check_access(global, bytes, sim::kRead);
  sim::check_access(shared, bytes, sim::kWrite);
  __builtin_memcpy(shared, global, bytes);
  arrived.receive(bytes);
}

}  // namespace bc::ptx
