// Accesses to global memory that C++ cannot spell.
#pragma once

#include <pack.cuh>

namespace bc::ptx {

// For data that is read once: its lines are the first to leave the caches.
template <int N, class T>
BC_INLINE Pack<T, N> load_once(const T* address) {
  Words<T, N> w;
  if constexpr (sizeof w == 16)
    asm("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
        : "l"(address));
  else if constexpr (sizeof w == 8)
    asm("ld.global.cs.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(address));
  else
    return load<N>(address);
  return bit_cast<Pack<T, N>>(w);
}

// Leaves nothing in L1, so that a later load cannot find a stale copy there.
template <class T>
BC_INLINE T load_from_l2(const T* address) {
  If<sizeof(T) == 8, u64, u32> word;
  if constexpr (sizeof(T) == 8)
    asm volatile("ld.global.cg.u64 %0, [%1];" : "=l"(word) : "l"(address));
  else
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(address));
  return bit_cast<T>(word);
}

// Starts a line on its way to L2, at no cost in registers.
BC_INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

BC_INLINE void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Four atomic adds, which from sm_90 on are one request to L2.
BC_INLINE void atomic_add_x4(f32* address, const Pack<f32, 4>& v) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(v[0]), "f"(v[1]),
               "f"(v[2]), "f"(v[3])
               : "memory");
#else
  BC_UNROLL for (int i = 0; i < 4; ++i) atomicAdd(address + i, v[i]);
#endif
}

}  // namespace bc::ptx
