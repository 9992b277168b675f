// NF4 as bitsandbytes saves it, for rows of whole blocks of 64 to 256 weights: a lane's 64 of an
// output share one absmax. `Levels::at(code)` is the NormalFloat table.
#pragma once

#include <ptx/lookup.cuh>

#include "staging.cuh"

namespace bc {

// The table is, for halves, each byte's pair of levels, repeated for each bank so that no two lanes
// collide; for f32, the 16 levels.
struct LevelRun {
  Pack<u32, 2> codes;  // the first of each two is a byte's high nibble
  f32 scale;
  const u8* table;

  BC_INLINE Values values() const {
    Values w;
    BC_UNROLL for (int i = 0; i < 16; ++i) {
      w[i] = reinterpret_cast<const f32*>(table)[codes[i / 8] >> 4 * (i % 8 ^ 1) & 15] * scale;
    }
    return w;
  }

  template <class T>
  BC_INLINE Pairs pairs() const {
    Pairs w;
    BC_UNROLL for (int i = 0; i < 8; ++i) {
      const u32 pair =
          ptx::look_down<kWarp>(reinterpret_cast<const u32*>(table) + threadIdx.x % kWarp,
                                __byte_perm(codes[i / 4], 0, 0x4440 + i % 4));
      w[i] = ptx::fma_pair<T>(pair, twice<T>(scale), kNegated);
    }
    return w;
  }
};

// If Nested, absmax = map[byte] * the absmax of its own block + offset. Align divides the bytes of
// absmax for a row, and for 256 weights. If Ragged, 16 does not divide them all. The offset is a
// number, or the address of one.
template <class Levels, int BlockSize, bool Nested, int Align, bool Ragged, class Offset = f32>
struct Nf4 : PlainFormat {
  using Absmax = If<Nested, u8, f32>;
  struct Matrix {
    const u8 *codes, *absmax;
    const f32 *nested_absmax, *map;
    Offset offset;
    i32 nested_shift;  // log2 of its block size
    i32 n, k;
  };

  static constexpr int kMapBytes = Nested ? 1024 : 0;
  template <class T>
  static constexpr int kTableBytes = kMapBytes + (kHalf<T> ? 256 : 1) * 4 * kWarp;
  template <class Tiling>
  using Rows = StagedRows<Tiling, kWarpDepth / 2, 16, false>;
  template <class Tiling>
  using Scales = StagedRows<Tiling, kWarpDepth / BlockSize * sizeof(Absmax), Align, Ragged, false>;
  template <class Tiling>
  static constexpr int kOuterAt = Rows<Tiling>::kBytes + Scales<Tiling>::kBytes;
  template <class Tiling>
  static constexpr int kStageBytes = kOuterAt<Tiling> + Nested * 8 * Tiling::kThreads;

  template <class Tiling>
  static BC_INLINE Scales<Tiling> scales(const Matrix& w, Tile<Tiling> tile) {
    tile.stage += Rows<Tiling>::kBytes;
    return {w.n, i32(u32(w.k) / BlockSize * sizeof(Absmax)), tile};
  }

  // Each lane stages its own nested absmax.
  template <class Tiling>
  static BC_INLINE u8* outer(const Tile<Tiling>& tile, int h, u32 t) {
    return tile.stage + kOuterAt<Tiling> +
           4 * (h * Tiling::kThreads + Tiling::thread() - Tiling::t() + t);
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    Rows<Tiling>{w.n, w.k / 2, tile}.fetch(w.codes, copy);
    scales(w, tile).fetch(w.absmax, copy);
    BC_UNROLL for (int h = 0; h < 2 * Nested; ++h) {
      const u32 n = tile.n + output_of(Tiling::down(), Tiling::g(), h);
      const u32 k = tile.k + Tiling::along() * kWarpDepth + Tiling::t() * 64;
      const u32 block = n * (u32(w.k) / BlockSize) + k / BlockSize;
      copy.template whole<4>(outer(tile, h, Tiling::t()),
                             w.nested_absmax + (block >> w.nested_shift), n < w.n && k < w.k);
    }
  }

  template <class T, class Tiling>
  static BC_INLINE void prepare(const Matrix& w, const Tile<Tiling>& tile) {
    u8* levels = tile.table + kMapBytes;
    for (u32 i = threadIdx.x; i < kMapBytes / 4; i += Tiling::kThreads) {
      reinterpret_cast<f32*>(tile.table)[i] = w.map[i];
    }
    if constexpr (kHalf<T>) {
      const f32 mine = Levels::at(threadIdx.x % 16);
      for (u32 i = threadIdx.x; i < 256 * 8; i += Tiling::kThreads) {
        u32 pair = T::pair(__shfl_sync(kAllLanes, mine, i / 128),
                           __shfl_sync(kAllLanes, mine, i / 8 % 16));
        store(reinterpret_cast<u32*>(levels) + 4 * i, splat<4>(pair));
      }
    } else if (threadIdx.x < 16) {
      reinterpret_cast<f32*>(levels)[threadIdx.x] = Levels::at(threadIdx.x);
    }
  }

  // Run r of lane t or, for a Fragment, this lane's part of it.
  template <bool Fragment, class Tiling>
  static BC_INLINE Array<LevelRun, 2> decode(const Matrix& w, const Tile<Tiling>& tile, u32 t,
                                             int r) {
    auto run = [&](int h) -> LevelRun {
      const u32 row = output_of(Tiling::down(), Tiling::g(), h);
      const u8* words = tile.stage + Rows<Tiling>{w.n, w.k / 2, tile}.offset(row) + t * 32;
      const u8* staged = scales(w, tile).tile.stage + scales(w, tile).offset(row);
      const Absmax absmax = reinterpret_cast<const Absmax*>(staged)[t * 64 / BlockSize];
      f32 scale = absmax;
      if constexpr (Nested) {
        // Rounded twice, as bitsandbytes rounds it.
        scale = __fmul_rn(reinterpret_cast<const f32*>(tile.table)[absmax],
                          *reinterpret_cast<const f32*>(outer(tile, h, t)));
        if constexpr (kSame<Offset, f32>)
          scale += w.offset;
        else
          scale += *w.offset;
      }
      return {load_nibbles<Fragment>(words, r), scale, tile.table + kMapBytes};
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
