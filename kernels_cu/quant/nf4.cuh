// NF4 as bitsandbytes saves it, for K and blocks in multiples of 64: a lane's 64 weights of an
// output share one absmax. `Levels::at(code)` is the NormalFloat table.
#pragma once

#include "tile.cuh"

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
      u32 at = __byte_perm(codes[i / 4], 0, 0x4440 + i % 4) * (4 * kWarp) + threadIdx.x % kWarp * 4;
      w[i] = ptx::fma_pair<T>(*reinterpret_cast<const u32*>(table + at), twice<T>(scale), kNegated);
    }
    return w;
  }
};

// If Nested, absmax = map[byte] * the absmax of its own block + offset.
template <class Levels, bool Nested>
struct Nf4 : PlainFormat {
  struct Matrix {
    const u8* codes;
    const If<Nested, u8, f32>* absmax;
    const f32 *nested_absmax, *map;
    i64 blocks;
    f32 offset;
    i32 shift, nested_shift;  // log2 of the block sizes
    i32 n, k;
  };

  static constexpr int kMapBytes = Nested ? 1024 : 0, kScaleBytes = Nested ? 8 : 4;
  template <class T>
  static constexpr int kTableBytes = kMapBytes + (kHalf<T> ? 256 * 4 * kWarp : 64);
  template <class Tiling>
  using Rows = StagedRows<Tiling, kWarpDepth / 2, 16>;
  template <class Tiling>
  static constexpr int kStageBytes = Rows<Tiling>::kBytes + 2 * Tiling::kThreads * kScaleBytes;

  // Each lane stages the words that its own scales are made from.
  template <class Tiling>
  static BC_INLINE u8* scale_of(const Tile<Tiling>& tile, int h) {
    return tile.stage + Rows<Tiling>::kBytes + (h * Tiling::kThreads + threadIdx.x) * kScaleBytes;
  }

  template <class Tiling>
  static BC_INLINE i32 input_of(const Tile<Tiling>& tile) {
    return tile.k + Tiling::along() * kWarpDepth + Tiling::t() * 64;
  }

  template <class Tiling>
  static BC_INLINE i64 block_of(const Matrix& w, const Tile<Tiling>& tile, int h) {
    i32 n = least<i32>(tile.n + output_of(Tiling::down(), Tiling::g(), h), w.n - 1);
    return (i64(n) * w.k + least(input_of(tile), w.k - 1)) >> w.shift;
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    Rows<Tiling>{w.n, w.k / 2, tile}.fetch(w.codes, copy);
    BC_UNROLL for (int h = 0; h < 2; ++h) {
      const i64 block = block_of(w, tile, h), word = block & -4;
      u8* to = scale_of(tile, h);
      if constexpr (Nested) {
        copy.template head<4>(to + 4, w.absmax + word, least<i64>(w.blocks - word, 4));
        copy.template whole<4>(to, w.nested_absmax + (block >> w.nested_shift), true);
      } else {
        copy.template whole<4>(to, w.absmax + block, true);
      }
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

  template <class Tiling>
  static BC_INLINE Array<LevelRun, 2> runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    auto run = [&](int h) -> LevelRun {
      u32 at = Rows<Tiling>{w.n, w.k / 2, tile}.offset(output_of(Tiling::down(), Tiling::g(), h));
      Quad two =
          load<4>(reinterpret_cast<const u32*>(tile.stage + at + Tiling::t() * 32 + r / 2 * 16));
      f32 scale = *reinterpret_cast<const f32*>(scale_of(tile, h));
      if constexpr (Nested) {
        u8 code = scale_of(tile, h)[4 + (block_of(w, tile, h) & 3)];
        // Rounded twice, as bitsandbytes rounds it.
        scale = __fmul_rn(reinterpret_cast<const f32*>(tile.table)[code], scale) + w.offset;
      }
      return {{two[r % 2 * 2], two[r % 2 * 2 + 1]}, scale, tile.table + kMapBytes};
    };
    return {run(0), run(1)};
  }
};

}  // namespace bc
