// Dynamic shared memory, and that of the other blocks in a cluster (sm_90 and newer).
#pragma once

#include <base.cuh>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define BC_SM90A(...) asm volatile(__VA_ARGS__)
#else
#define BC_SM90A(...) __trap()
#endif

namespace bc::ptx {

template <class T>
BC_INLINE T* dynamic_shared() {
  extern __shared__ __align__(128) u8 bytes[];
  return reinterpret_cast<T*>(bytes);
}

// The same from a multiple of 1024 bytes, as swizzled tiles need.
template <class T>
BC_INLINE T& aligned_shared() {
  extern __shared__ __align__(1024) u8 aligned_bytes[];
  return *reinterpret_cast<T*>(aligned_bytes);
}

// TMA and wgmma reach shared memory through the async proxy. Before they read what ordinary stores
// or cp.async wrote, the writer must call this, or a thread that has since acquired the writes.
BC_INLINE void fence_async_proxy() { BC_SM90A("fence.proxy.async.shared::cta;" :: : "memory"); }

BC_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

#if __CUDA_ARCH__ >= 900
BC_INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
BC_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
#else
BC_INLINE void cluster_arrive() { __trap(); }
BC_INLINE void cluster_wait() { __trap(); }
#endif

// The word at `local`'s place in the shared memory of block `rank`.
BC_INLINE u32 load_from_block(const u32* local, u32 rank) {
  u32 remote, value;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(remote)
      : "r"(shared_address(local)), "r"(rank));
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(value) : "r"(remote) : "memory");
  return value;
}

}  // namespace bc::ptx
