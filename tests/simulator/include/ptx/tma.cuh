#pragma once

#include <ptx/barrier.cuh>

namespace bc::ptx {

struct alignas(64) TensorMap {
  u64 words[16];
};

inline void prefetch_map(const TensorMap&) {}
inline void prefetch_box(const TensorMap&, i32, i32, i32) {}

inline void multicast_box(void* shared, const TensorMap& map, i32 x, i32 y, i32 z, Barrier& arrived,
                          u16 ranks) {
  sim::load_box(shared, {&map, x, y, z}, &arrived, ranks);
}

inline void load_box(void* shared, const TensorMap& map, i32 x, i32 y, i32 z, Barrier& arrived) {
  multicast_box(shared, map, x, y, z, arrived, 1 << sim::own_rank());
}

inline void load_bulk(void* shared, const void* global, u32 bytes, Barrier& arrived) {
  sim::load_bulk(shared, global, bytes, &arrived);
}

inline void store_box(const TensorMap& map, i32 x, i32 y, i32 z, const void* shared) {
  sim::store_box({&map, x, y, z}, shared);
}

inline void commit_stores() { sim::commit_stores(); }

template <int Pending>
void wait_for_stores() {
  sim::wait_for_stores(Pending);
}

}  // namespace bc::ptx
