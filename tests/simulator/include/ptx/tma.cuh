#pragma once

#include <ptx/barrier.cuh>

namespace bc::ptx {

struct alignas(64) TensorMap {
  u64 words[16];
};

struct Corner {
  i32 x, y, z, w;
};

inline void prefetch_map(const TensorMap&) {}
inline void prefetch_box(const TensorMap&, Corner) {}

inline void multicast_box(void* shared, const TensorMap& map, Corner at, Barrier& arrived,
                          u16 ranks) {
  sim::load_box(shared, {&map, at.x, at.y, at.z, at.w}, &arrived, ranks);
}

inline void load_box(void* shared, const TensorMap& map, Corner at, Barrier& arrived) {
  multicast_box(shared, map, at, arrived, 1 << sim::own_rank());
}

inline void load_bulk(void* shared, const void* global, u32 bytes, Barrier& arrived) {
  sim::load_bulk(shared, global, bytes, &arrived);
}

inline void store_box(const TensorMap& map, Corner at, const void* shared) {
  sim::store_box({&map, at.x, at.y, at.z, at.w}, shared);
}

inline void add_bulk(f32* global, const void* shared, u32 bytes) {
  sim::add_bulk(global, shared, bytes);
}

inline void commit_stores() { sim::commit_stores(); }

template <int Pending>
void wait_for_stores() {
  sim::wait_for_stores(Pending);
}

}  // namespace bc::ptx
