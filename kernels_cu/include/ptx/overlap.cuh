// For a kernel that is launched with `overlaps=True`: from sm_90 on, its blocks may start while the
// kernel before it still runs, which hides the launch.
#pragma once

#include <base.cuh>

namespace bc::ptx {

// The next kernel may start once every block of this one has called this, or has exited.
BC_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernel before this one has finished, and its writes can be seen. Every thread
// must call it before it touches global memory that an earlier kernel may be using.
BC_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts `bytes` on their way to L2; they and the address are multiples of 16. This alone may come
// before the wait, since L2 never holds stale data.
BC_INLINE void prefetch_to_l2(const void* address, u32 bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
#endif
}

}  // namespace bc::ptx
