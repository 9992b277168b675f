#pragma once

#include <pack.cuh>

namespace bc::ptx {

template <int N, class T>
Pack<T, N> load_once(const T* address) {
  return load<N>(address);
}

template <class T>
T load_from_l2(const T* address) {
  return *address;
}

inline void prefetch(const void*) {}
inline void prefetch_to_l1(const void*) {}

inline void atomic_add_x4(f32* address, const Pack<f32, 4>& values) {
  if (u64(address) % 16) sim::fail("a vector atomic is misaligned");
  for (int i = 0; i < 4; ++i) atomicAdd(address + i, values[i]);
}

}  // namespace bc::ptx
