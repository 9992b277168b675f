// Rows of e4m3 codes, with an f32 scale for each block of outputs and inputs. K is a multiple of
// 16, and a block's width a multiple of 128.
#pragma once

#include <ptx/fp8.cuh>
#include <shape.cuh>

#include "staging.cuh"

namespace bc {

struct Fp8Run {
  Quad codes;
  f32 scale;

  BC_INLINE Values values() const {
    Values w;
    BC_UNROLL for (int i = 0; i < 16; ++i) {
      const u32 pair = ptx::fp8x2_to_f16x2<e4m3>(codes[i / 4] >> i / 2 % 2 * 16);
      w[i] = ptx::widen_f16(pair >> i % 2 * 16) * scale;
    }
    return w;
  }

  // A code's fields, moved to those of a half, are its value over 2^(bias - 7). In f16 the scale
  // makes up for that, and so stays clear of the subnormals. A NaN code spoils the run's scale, as
  // it would spoil the sum.
  template <class T>
  BC_INLINE Pairs pairs() const {
    constexpr bool kF16 = kSame<T, f16>;
    u32 carries = 0;
    BC_UNROLL for (int i = 0; i < 4; ++i) carries |= (codes[i] & 0x7f * kEachByte) + kEachByte;
    const u32 factor = carries & 0x80 * kEachByte ? ~0u : twice<T>(kF16 ? 256 * scale : scale);
    Pairs w;
    BC_UNROLL for (int i = 0; i < 8; ++i) {
      const u32 magnitudes = codes[i / 2] & 0x7f * kEachByte, signs = codes[i / 2] ^ magnitudes;
      u32 pair = __byte_perm(magnitudes, 0, i % 2 ? 0x4342 : 0x4140) * (kF16 ? 128 : 16) +
                 __byte_perm(signs, 0, i % 2 ? 0x3424 : 0x1404);
      if constexpr (!kF16) pair = ptx::fma_pair<T>(pair, 0x7b807b80, kNegated);  // 2^120
      w[i] = ptx::fma_pair<T>(pair, factor, kNegated);
    }
    return w;
  }
};

struct Fp8Blocks : PlainFormat {
  struct Matrix {
    const u8* codes;
    const f32* scales;
    Divisor<i32> height, width;  // of a block
    i32 across;                  // blocks along K
    i32 n, k;
  };

  template <class Tiling>
  using Rows = StagedRows<Tiling, kWarpDepth, 16, false>;
  template <class Tiling>
  static constexpr int kStageBytes = Rows<Tiling>::kBytes + 4 * Tiling::kThreads;

  // Every other run, so that two rows and four lanes meet every bank.
  static BC_INLINE u32 place(u32 t, u32 r) { return r / 2 * 8 + 2 * t + r % 2; }

  // Lane t of each four stages the scale of output t % 2, for half t / 2 of the warp's inputs.
  template <class Tiling>
  static BC_INLINE u8* scale_of(const Tile<Tiling>& tile, u32 t) {
    return tile.stage + Rows<Tiling>::kBytes + 4 * (Tiling::thread() / 4 * 4 + t);
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    Rows<Tiling>{w.n, w.k, tile}.fetch(w.codes, copy);
    const u32 t = Tiling::t();
    const i32 n = tile.n + output_of(Tiling::down(), Tiling::g(), t % 2);
    const i32 k = tile.k + Tiling::along() * kWarpDepth + t / 2 * 128;
    const i64 block = i64(w.height.quotient(n)) * w.across + w.width.quotient(k);
    copy.template whole<4>(scale_of(tile, t), w.scales + block, n < w.n && k < w.k);
  }

  template <class Tiling>
  static BC_INLINE Array<Fp8Run, 2> runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    auto run = [&](int h) -> Fp8Run {
      const u32 row = output_of(Tiling::down(), Tiling::g(), h);
      const u8* codes = tile.stage + Rows<Tiling>{w.n, w.k, tile}.offset(row);
      return {load<4>(reinterpret_cast<const u32*>(codes) + 4 * place(Tiling::t(), r)),
              *reinterpret_cast<const f32*>(scale_of(tile, r / 2 * 2 + h))};
    };
    return {run(0), run(1)};
  }

  template <class Tiling>
  static BC_INLINE Array<Fp8Run, 2> fragment(const Matrix& w, const Tile<Tiling>& tile, int j) {
    auto run = [&](int h) -> Fp8Run {
      const u32 row = output_of(Tiling::down(), Tiling::g(), h);
      const u8* codes = tile.stage + Rows<Tiling>{w.n, w.k, tile}.offset(row);
      return {load_fragment(codes + 16 * j),
              *reinterpret_cast<const f32*>(scale_of(tile, j / 8 * 2 + h))};
    };
    return {run(0), run(1)};
  }
};

}  // namespace bc
