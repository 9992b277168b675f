// GGUF matrices: rows of blocks. A block's traits give its kWeights and kBytes, and `run(b, t, r)`.
// For a block of 256, that is run `place(t, r)`; for a smaller one it is run r, and t plays no
// part. Its codes come from `b.codes` or pass through `b.own`, so that it decodes fragments too.
#pragma once

#include "staging.cuh"

namespace bc {

// The lowest four bits, each as a byte.
BC_INLINE u32 spread(u32 bits) { return (bits & 15) * 0x00204081 & kEachByte; }

// Bytes in shared memory, from `fixed` past `base`, which is a multiple of Align. `fixed` and each
// `at` are constants once inlined, so the choice of load is made by the compiler.
template <int Align, bool Fragment>
struct Bytes {
  const u8* base;
  u32 skew;  // base % 4
  int fixed;

  BC_INLINE u32 byte(u32 i) const { return (base + fixed)[i]; }
  BC_INLINE u32 half_bits(u32 i) const { return *reinterpret_cast<const u16*>(base + fixed + i); }
  BC_INLINE f32 half(u32 i) const { return ptx::widen_f16(half_bits(i)); }

  // The words at `at + moving`, where `moving` is a multiple of their size.
  template <int N = 4>
  BC_INLINE Pack<u32, N> words(int at, u32 moving = 0) const {
    at += fixed;
    const u32 shift = ((Align < 4 ? skew : 0) + at) % 4;
    const u32* from = reinterpret_cast<const u32*>(base + moving + at - shift);
    if (Align >= 4 * N && at % (4 * N) == 0) return load<N>(from);
    Pack<u32, N> w;
    BC_UNROLL for (int i = 0; i < N; ++i) {
      w[i] = Align >= 4 && at % 4 == 0 ? from[i]
                                       : __byte_perm(from[i], from[i + 1], 0x3210 + 0x1111 * shift);
    }
    return w;
  }
  BC_INLINE u32 word(int at, u32 moving = 0) const { return words<1>(at, moving)[0]; }

  // Of a byte for each weight of a run, those that the lane decodes.
  static BC_INLINE Quad own(Quad bytes) { return Fragment ? fragment_of(bytes) : bytes; }

  BC_INLINE Quad codes(int at, u32 moving = 0) const {
    if (!Fragment || Align < 2) return own(words(at, moving));
    return load_fragment(base + fixed + at + moving);
  }

  // The same of a bit for each weight, each as a byte.
  static BC_INLINE Quad own_bits(u32 bits) {
    if (!Fragment) return {spread(bits), spread(bits >> 4), spread(bits >> 8), spread(bits >> 12)};
    bits >>= threadIdx.x % 4 * 2;
    return {spread((bits & 3) | (bits >> 6 & 12))};
  }
};

// Bits [shift, shift + count) of each byte, moved to bit `to`.
BC_INLINE Quad field(Quad w, u32 shift, int count, u32 to = 0) {
  const u32 mask = (((1 << count) - 1) << to) * kEachByte;
  BC_UNROLL for (int i = 0; i < 4; ++i) {
    w[i] = (shift >= to ? w[i] >> (shift - to) : w[i] << (to - shift)) & mask;
  }
  return w;
}

BC_INLINE Quad operator|(Quad a, Quad b) {
  return {a[0] | b[0], a[1] | b[1], a[2] | b[2], a[3] | b[3]};
}

template <int Weights, int Size>
struct Block {
  static constexpr int kWeights = Weights, kBytes = Size;
  static BC_INLINE u32 place(u32 t, u32 r) { return 4 * t + r; }
  static BC_INLINE u32 lane_of(u32 place) { return place / 4; }
  static BC_INLINE u32 run_of(u32 place) { return place % 4; }
};

// A block whose bytes each hold inputs that are 32 apart, within each 128.
template <int Size>
struct InterleavedBlock : Block<256, Size> {
  static BC_INLINE u32 place(u32 t, u32 r) { return t / 2 * 8 + t % 2 + 2 * r; }
  static BC_INLINE u32 lane_of(u32 place) { return place / 8 * 2 + place % 2; }
  static BC_INLINE u32 run_of(u32 place) { return place / 2 % 4; }
};

// Align divides the bytes of a row, and those of 256 weights. For Ragged, see StagedRows.
template <class B, int Align, bool Ragged>
struct Gguf : PlainFormat {
  struct Matrix {
    const u8* blocks;
    i32 n, k;
  };

  static constexpr int kWarpBytes = kWarpDepth / B::kWeights * B::kBytes;
  static constexpr int kLaneBytes = B::kWeights < kWarpDepth ? kWarpBytes / 4 : 0;
  template <class Tiling>
  using Rows = StagedRows<Tiling, kWarpBytes, Align, Ragged>;
  template <class Tiling>
  static constexpr int kStageBytes = Rows<Tiling>::kBytes;

  static BC_INLINE u32 place(u32 t, u32 r) { return B::place(t, r); }

  template <class Tiling>
  static BC_INLINE Rows<Tiling> rows(const Matrix& w, const Tile<Tiling>& tile) {
    return {w.n, i32(u32(w.k) / B::kWeights * B::kBytes), tile};
  }

  static BC_INLINE void fetch(const Matrix& w, const auto& tile, auto copy) {
    rows(w, tile).fetch(w.blocks, copy);
  }

  template <bool Fragment, class Tiling>
  static BC_INLINE auto decode(const Matrix& w, const Tile<Tiling>& tile, u32 t, int r) {
    constexpr int kRuns = B::kWeights / 16, kAlign = (Align | kLaneBytes) & -(Align | kLaneBytes);
    auto run = [&](int h) {
      u32 row = output_of(Tiling::down(), Tiling::g(), h);
      u32 at = rows(w, tile).offset(row) + t * kLaneBytes;
      Bytes<kAlign, Fragment> bytes{tile.stage + at, at % 4, r / kRuns * B::kBytes};
      return B::run(bytes, t, r % kRuns);
    };
    return Array<decltype(run(0)), 2>{run(0), run(1)};
  }

  template <class Tiling>
  static BC_INLINE auto runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    return decode<false>(w, tile, Tiling::t(), r);
  }

  static BC_INLINE auto fragment(const Matrix& w, const auto& tile, int j) {
    return decode<true>(w, tile, B::lane_of(j), B::run_of(j));
  }
};

}  // namespace bc
