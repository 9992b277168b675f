#pragma once

#include <base.cuh>

namespace bc::ptx {

template <class T>
T* dynamic_shared() {
  return reinterpret_cast<T*>(sim::dynamic_shared());
}

template <class T>
T& aligned_shared() {
  return *dynamic_shared<T>();
}

inline void fence_async_proxy() { sim::fence_async_proxy(); }
inline u32 shared_address(const void* pointer) { return u64(pointer); }

inline void cluster_arrive() { sim::cluster_arrive(); }
inline void cluster_wait() { sim::cluster_wait(); }

inline u32 load_from_block(const u32* local, u32 rank) { return sim::load_from_block(local, rank); }

}  // namespace bc::ptx
