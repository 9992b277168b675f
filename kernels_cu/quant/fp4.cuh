// MXFP4 and NVFP4 as safetensors files hold them: rows of e2m1 codes, and apart from those a byte
// of scale for each Group of inputs. That is e8m0 for 32, and e4m3 for 16.
#pragma once

#include "staging.cuh"

namespace bc {

// A code's exponent and mantissa, moved to the same fields of a half, are its value over
// 2^(bias - 1). Subnormal codes become subnormal halves, so this holds for them too.
struct Fp4Run {
  Pack<u32, 2> codes;  // the first of each two is a byte's low nibble
  const u32* scale;    // an f32, or for halves a pair

  template <class T>
  BC_INLINE u32 levels(int i) const {
    constexpr u32 kShift = kSame<T, f16> ? 9 : 6, kUnit = kSame<T, f16> ? 0x74007400 : 0x7e807e80;
    // Ones between the code's sign and the half's, along which the sign is carried.
    constexpr u32 kCarry = (0x8000 - (8 << kShift)) * kEachHalf;
    const u32 word = codes[i / 4];
    const u32 two = __byte_perm(word, word >> 4, 0x4400 + i % 4 * 0x1111) & 15 * kEachHalf;
    const u32 small = ((two << kShift) + kCarry) & (0x8000 | 7 << kShift) * kEachHalf;
    return ptx::fma_pair<T>(small, kUnit, kNegated);
  }

  BC_INLINE Values values() const {
    Values w;
    BC_UNROLL for (int i = 0; i < 16; ++i) {
      const u32 pair = levels<bf16>(i / 2);
      w[i] = bit_cast<f32>(i % 2 ? pair & 0xffff0000 : pair << 16) * bit_cast<f32>(*scale);
    }
    return w;
  }

  template <class T>
  BC_INLINE Pairs pairs() const {
    Pairs w;
    BC_UNROLL for (int i = 0; i < 8; ++i) w[i] = ptx::fma_pair<T>(levels<T>(i), *scale, kNegated);
    return w;
  }
};

// K is a multiple of 32. Align divides the bytes of scales for a row, and for 256 weights. If
// Ragged, 16 does not divide them all. The table is each byte's scale, times the global one.
template <int Group, int Align, bool Ragged>
struct Fp4 : PlainFormat {
  struct Matrix {
    const u8 *codes, *scales;
    const f32* global_scale;  // or null
    i32 n, k;
  };

  template <class T>
  static constexpr int kTableBytes = 1024;
  template <class Tiling>
  using Rows = StagedRows<Tiling, kWarpDepth / 2, 16, false>;
  template <class Tiling>
  using Scales = StagedRows<Tiling, kWarpDepth / Group, Align, Ragged, false>;
  template <class Tiling>
  static constexpr int kStageBytes = Rows<Tiling>::kBytes + Scales<Tiling>::kBytes;

  template <class Tiling>
  static BC_INLINE Scales<Tiling> scales(const Matrix& w, Tile<Tiling> tile) {
    tile.stage += Rows<Tiling>::kBytes;
    return {w.n, i32(u32(w.k) / Group), tile};
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    Rows<Tiling>{w.n, w.k / 2, tile}.fetch(w.codes, copy);
    scales(w, tile).fetch(w.scales, copy);
  }

  // e8m0 is 2^(byte - 127), and 255 is NaN.
  static BC_INLINE f32 scale_of(u32 byte) {
    if constexpr (Group == 16) return e4m3{u8(byte)}.wide();
    return bit_cast<f32>(byte << 23 | u32(byte == 0 || byte == 255) << 22);
  }

  template <class T, class Tiling>
  static BC_INLINE void prepare(const Matrix& w, const Tile<Tiling>& tile) {
    const f32 global = w.global_scale ? *w.global_scale : 1;
    u32* table = reinterpret_cast<u32*>(tile.table);
    for (u32 byte = threadIdx.x; byte < 256; byte += Tiling::kThreads) {
      if constexpr (kHalf<T>)
        table[byte] = twice<T>(scale_of(byte) * global);
      else
        table[byte] = bit_cast<u32>(scale_of(byte) * global);
    }
  }

  // Run r of lane t or, for a Fragment, this lane's part of it.
  template <bool Fragment, class Tiling>
  static BC_INLINE Array<Fp4Run, 2> decode(const Matrix& w, const Tile<Tiling>& tile, u32 t,
                                           int r) {
    auto run = [&](int h) -> Fp4Run {
      const u32 row = output_of(Tiling::down(), Tiling::g(), h);
      const u8* codes = tile.stage + Rows<Tiling>{w.n, w.k / 2, tile}.offset(row) + t * 32;
      const u8* staged = scales(w, tile).tile.stage + scales(w, tile).offset(row);
      const u8 byte = staged[t * (64 / Group) + 16 * r / Group];
      return {load_nibbles<Fragment>(codes, r), reinterpret_cast<const u32*>(tile.table) + byte};
    };
    return {run(0), run(1)};
  }

  template <class Tiling>
  static BC_INLINE auto runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    return decode<false>(w, tile, Tiling::t(), r);
  }

  static BC_INLINE auto fragment(const Matrix& w, const auto& tile, int j) {
    return decode<true>(w, tile, j / 4, j % 4);
  }
};

}  // namespace bc
