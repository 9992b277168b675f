#pragma once

#include <base.cuh>

namespace bc::ptx {

// Simulated kernels run one after another, as they do before sm_90.
inline void let_next_kernel_start() {}
inline void wait_for_previous_kernel() {}

inline void prefetch_to_l2(const void* address, u32 bytes) {
  if ((u64(address) | bytes) % 16) sim::fail("a bulk prefetch is misaligned");
  if (bytes) sim::check_access(address, bytes, sim::kRead);
}

}  // namespace bc::ptx
