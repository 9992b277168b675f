// What the casts to FP8 share.
#pragma once

#include <collective.cuh>
#include <pack.cuh>

namespace bc {

constexpr int kCastThreads = 256;

template <class Fp8, int N>
BC_INLINE Pack<u8, N> encode(const Pack<f32, N>& x, f32 scale) {
  if constexpr (N == 1) {
    return {{u8(ptx::saturate_fp8x2<Fp8>(x[0] * scale, 0))}};
  } else {
    Pack<u16, N / 2> pairs;
    BC_UNROLL for (int i = 0; i < N / 2; ++i) pairs[i] =
        ptx::saturate_fp8x2<Fp8>(x[2 * i] * scale, x[2 * i + 1] * scale);
    return bit_cast<Pack<u8, N>>(pairs);
  }
}

// Magnitudes order as their bits do, with NaN above infinity, so that NaN is never lost.
struct Amax {
  u32 bits = 0;

  static BC_INLINE u32 larger(u32 a, u32 b) { return a > b ? a : b; }

  template <int N>
  BC_INLINE void add(const Pack<f32, N>& x) {
    BC_UNROLL for (int i = 0; i < N; ++i) bits = larger(bits, bit_cast<u32>(x[i]) & 0x7fffffff);
  }

  // The whole block must call it. Few blocks raise the record, so most need no atomic.
  BC_INLINE void record(u32* amax) const {
    if (!amax) return;
    const u32 of_block =
        block_reduce(bits, [](u32 a, u32 b) { return larger(a, b); }, kCastThreads);
    if (threadIdx.x == 0 && of_block > *static_cast<volatile u32*>(amax)) atomicMax(amax, of_block);
  }
};

// The first `count` elements, then zeros. Unless it is Aligned, a pack moves element by element.
template <int N, bool Aligned, class T>
BC_INLINE Pack<T, N> load_some(const T* from, i64 count) {
  if (Aligned && count >= N) return load<N>(from);
  Pack<T, N> pack = {};
  BC_UNROLL for (int i = 0; i < N; ++i) {
    if (i < count) pack[i] = from[i];
  }
  return pack;
}

template <bool Aligned, int N>
BC_INLINE void store_some(u8* to, const Pack<u8, N>& pack, i64 count) {
  if (Aligned && count >= N) return store(to, pack);
  BC_UNROLL for (int i = 0; i < N; ++i) {
    if (i < count) to[i] = pack[i];
  }
}

}  // namespace bc
