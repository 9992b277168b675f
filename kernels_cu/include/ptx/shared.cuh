// Dynamic shared memory, and that of the other blocks in a cluster (sm_90 and newer).
#pragma once

#include <base.cuh>

namespace bc::ptx {

template <class T>
BC_INLINE T* dynamic_shared() {
  extern __shared__ __align__(128) u8 bytes[];
  return reinterpret_cast<T*>(bytes);
}

BC_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

BC_INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
BC_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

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
