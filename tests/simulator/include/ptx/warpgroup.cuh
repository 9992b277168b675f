#pragma once

#include <pack.cuh>
#include <ptx/shared.cuh>

namespace bc::ptx {

inline void publish_to_products() {}
inline void begin_products() {}
inline void commit_products() {}
void pin(auto&) {}
template <int Pending>
void wait_for_products(auto&...) {}

#define SIM_FAST(inlining) SIM_UNCHECKED __attribute__((optimize("O2"), inlining))

template <class T>
SIM_FAST(always_inline)
inline f32 widened(u16 bits) {
  return kSame<T, f16> ? f32(__builtin_bit_cast(_Float16, bits))
                       : __builtin_bit_cast(f32, u32(bits) << 16);
}

// The hardware swizzles addresses, not coordinates.
template <class T, bool Across, int Apart = 64>
SIM_FAST(always_inline)
inline f32 element(const void* first, int n, int k) {
  const u64 at = u64(first) + (Across ? (n / 64 * Apart + k) * 128 + n % 64 * 2 : n * 128 + k * 2);
  return widened<T>(*reinterpret_cast<const u16*>(at ^ (at >> 7 & 7) << 4));
}

template <class T, bool Across, int Apart, int Count>
SIM_FAST(always_inline)
inline void add_outer(f32 (&sums)[Count], f32 upper, f32 lower, const void* b, int k) {
  const int column = threadIdx.x % 4 * 2;
  for (int i = 0; i < Count / 2; ++i) {
    const f32 right = element<T, Across, Apart>(b, i / 2 * 8 + column + i % 2, k);
    sums[i / 2 * 4 + i % 2] += upper * right, sums[i / 2 * 4 + i % 2 + 2] += lower * right;
  }
}

template <class T, bool AAcross, bool BAcross, bool Adds = true, int Count>
SIM_FAST(noinline)
void warpgroup_mma(f32 (&sums)[Count], const void* a, const void* b) {
  const int row = threadIdx.x / 32 % 4 * 16 + sim::lane() / 4;
  if (!Adds) __builtin_memset(sums, 0, sizeof sums);
  for (int k = 0; k < 16; ++k) {
    add_outer<T, BAcross, 64>(sums, element<T, AAcross>(a, row, k),
                              element<T, AAcross>(a, row + 8, k), b, k);
  }
}

template <class T, int Apart, int Count>
SIM_FAST(noinline)
void warpgroup_mma(f32 (&sums)[Count], const Pack<u32, 4>& a, const void* b) {
  const sim::Exchanged& all = sim::exchange(~0u, &a, sizeof a);
  for (int k = 0; k < 16; ++k) {
    auto* halves = reinterpret_cast<const u16*>(all.lanes[sim::lane() / 4 * 4 + k % 8 / 2]);
    halves += k / 8 * 4 + k % 2;
    add_outer<T, true, Apart>(sums, widened<T>(halves[0]), widened<T>(halves[2]), b, k);
  }
}

template <class T, int Pair, int Count>
SIM_FAST(noinline)
void warpgroup_mma_sparse(f32 (&sums)[Count], const void* a, const void* b, u32 positions) {
  const sim::Exchanged& all = sim::exchange(~0u, &positions, sizeof positions);
  const int row = threadIdx.x / 32 % 4 * 16 + sim::lane() / 4;
  for (int kept = 0; kept < 16; ++kept) {
    const u32 word =
        *reinterpret_cast<const u32*>(all.lanes[sim::lane() / 4 * 4 + 2 * Pair + kept / 8]);
    const int upper = word >> kept % 8 * 2 & 3, lower = word >> 16 + kept % 8 * 2 & 3;
    add_outer<T, false, 64>(sums, element<T, false>(a, row, kept), 0, b, kept / 2 * 4 + upper);
    add_outer<T, false, 64>(sums, 0, element<T, false>(a, row + 8, kept), b, kept / 2 * 4 + lower);
  }
}

}  // namespace bc::ptx
