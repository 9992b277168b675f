#pragma once

#include <dtypes.cuh>
#include <ptx/shared.cuh>

namespace bc::ptx {

inline void publish_to_products() {}
inline void begin_products() {}
inline void commit_products() {}
template <int Pending>
void wait_for_products(f32 (&)[128]) {}

// The hardware swizzles addresses, not coordinates.
template <class T, bool Across>
SIM_UNCHECKED __attribute__((optimize("O2"), always_inline)) inline f32 element(const void* first,
                                                                                int n, int k) {
  const u64 at = u64(first) + (Across ? n / 64 * 8192 + k * 128 + n % 64 * 2 : n * 128 + k * 2);
  const u16 bits = *reinterpret_cast<const u16*>(at ^ (at >> 7 & 7) << 4);
  return kSame<T, f16> ? f32(__builtin_bit_cast(_Float16, bits))
                       : __builtin_bit_cast(f32, u32(bits) << 16);
}

template <class T, bool AAcross, bool BAcross>
SIM_UNCHECKED __attribute__((optimize("O2"), noinline)) void warpgroup_mma(f32 (&sums)[128],
                                                                           const void* a,
                                                                           const void* b) {
  const int lane = sim::lane(), row = threadIdx.x / 32 % 4 * 16 + lane / 4;
  for (int k = 0; k < 16; ++k) {
    const f32 upper = element<T, AAcross>(a, row, k), lower = element<T, AAcross>(a, row + 8, k);
    for (int i = 0; i < 64; ++i) {
      const f32 right = element<T, BAcross>(b, i / 2 * 8 + lane % 4 * 2 + i % 2, k);
      sums[i / 2 * 4 + i % 2] += upper * right, sums[i / 2 * 4 + i % 2 + 2] += lower * right;
    }
  }
}

}  // namespace bc::ptx
