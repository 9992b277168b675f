#pragma once

#include <ptx/warpgroup.cuh>

namespace bc::ptx {

class Barrier {
 public:
  SIM_UNCHECKED void init(u32 arrivals) { arrivals_ = missing_ = arrivals, phase_ = bytes_ = 0; }
  SIM_UNCHECKED void arrive() { arrive_expecting(0); }
  SIM_UNCHECKED void arrive_expecting(u32 bytes) { --missing_, receive(-bytes); }
  SIM_UNCHECKED void receive(i32 bytes) {
    bytes_ -= bytes;
    if (!missing_ && !bytes_) missing_ = arrivals_, ++phase_;
  }
  SIM_UNCHECKED void wait(u32 phase) {
    for (int tries = 0; (phase_ ^ phase) % 2 == 0; ++tries) {
      if (tries == 10000) sim::fail("deadlock: a barrier's phase does not end");
      sim::yield();
    }
    if (u16(phase + 1) != phase_) sim::fail("it waits for neither this phase nor the last");
  }

 private:
  u8 arrivals_, missing_;
  u16 phase_;
  i32 bytes_;
};

struct alignas(128) TensorMap {
  const char* data;
  i64 sizes[3], strides[2], lines;
};

template <u32 Lines>
void describe(TensorMap* map, TensorMap*, const void* data, const i32 (&sizes)[3],
              const i64 (&strides)[2]) {
  static_assert(Lines <= 256);
  if ((u64(data) | strides[0] | strides[1]) % 16 || strides[0] <= 0 || strides[1] <= 0 ||
      sizes[0] <= 0 || sizes[1] <= 0 || sizes[2] <= 0)
    sim::fail("a tensor map is misaligned or empty");
  *map = {static_cast<const char*>(data),
          {sizes[0], sizes[1], sizes[2]},
          {strides[0], strides[1]},
          Lines};
  __syncwarp();
}

// The box lands at once, which is the worst case for one who still reads what it replaces.
SIM_UNCHECKED inline void copy_box(void* shared, const TensorMap* map, i32 x, i32 y, i32 z,
                                   Barrier& arrived) {
  if (u64(shared) % 1024 || x % 8) sim::fail("a box is misaligned");
  sim::check_access(shared, map->lines * 128, sim::kSignalled);
  __builtin_memset(shared, 0, map->lines * 128);
  for (i64 line = 0; line < map->lines && y + line < map->sizes[1] && z < map->sizes[2]; ++line) {
    const char* from = map->data + z * map->strides[1] + (y + line) * map->strides[0] + x * 2;
    for (i64 i = 0; i < 64 && x + i < map->sizes[0]; i += 8) {
      const i64 bytes = 2 * (map->sizes[0] - x - i < 8 ? map->sizes[0] - x - i : 8);
      sim::check_access(from + 2 * i, bytes, sim::kRead);
      __builtin_memcpy(static_cast<char*>(shared) + line * 128 + (2 * i ^ line % 8 * 16),
                       from + 2 * i, bytes);
    }
  }
  arrived.receive(map->lines * 128);
}

}  // namespace bc::ptx
