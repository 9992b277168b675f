// How a block holds a tile of a quantised matrix [N, K] in shared memory.
//
// A warp takes 16 outputs by 256 inputs. Lane 4g + t decodes four runs (r = 0 to 3) of each of two
// outputs (h = 0, 1), as tensor cores want them. A format is a struct with:
//   Matrix                     the kernel argument, with sizes `n` and `k`
//   kStageBytes<Tiling>        of one tile, and kTableBytes<T>, of what all tiles share
//   output_of(warp, g, h)      which of the tile's outputs a lane holds
//   place(t, r)                which of the warp's 16 runs along K
//   fetch(matrix, tile, copy)  names the tile's bytes to `copy`, and zeros beyond K
//   prepare<T>(matrix, tile)   fills the table, for products in T
//   runs(matrix, tile, r)      the lane's run r of both outputs
#pragma once

#include <ptx/global.cuh>
#include <ptx/tensor_core.cuh>

#include "runs.cuh"

namespace bc {

constexpr int kWarpDepth = 256;

// A block of Down x Along warps.
template <int Down, int Along>
struct Tiling {
  static constexpr int kDown = Down, kAlong = Along, kThreads = Down * Along * kWarp;
  static constexpr int kOutputs = 16 * Down, kDepth = kWarpDepth * Along;
  static BC_INLINE u32 down() { return threadIdx.x / kWarp % Down; }
  static BC_INLINE u32 along() { return threadIdx.x / kWarp / Down % Along; }
  static BC_INLINE u32 lane() { return threadIdx.x % kWarp; }
  static BC_INLINE u32 g() { return lane() / 4; }
  static BC_INLINE u32 t() { return lane() % 4; }
};

template <class Tiling>
struct Tile {
  i32 n, k;  // its first output and input
  u8 *stage, *table;
};

// What most formats share.
struct PlainFormat {
  template <class T>
  static constexpr int kTableBytes = 0;
  static BC_INLINE u32 output_of(u32 warp, u32 g, int h) { return 16 * warp + g + 8 * h; }
  static BC_INLINE u32 place(u32 t, u32 r) { return 4 * t + r; }
  template <class T>
  static BC_INLINE void prepare(const auto&, const auto&) {}
};

template <class T>
BC_INLINE T least(T a, T b) {
  return a < b ? a : b;
}

// `whole` moves Bytes or, if not `live`, zeros. `head` moves the first `count`, and zeros the rest.
struct ToShared {
  template <int Bytes = 16>
  BC_INLINE void whole(u8* to, const void* from, bool live) const {
    if constexpr (Bytes == 16)
      ptx::copy_async(to, from, live);
    else
      ptx::copy_head_async<Bytes>(to, from, live ? Bytes : 0);
  }
  template <int Bytes = 16>
  BC_INLINE void head(u8* to, const void* from, i32 count) const {
    ptx::copy_head_async<Bytes>(to, from, count < 0 ? 0 : least(count, Bytes));
  }
};

// L2 is coherent, so this is safe even while an earlier kernel still writes the weights.
struct ToCache {
  template <int Bytes = 16>
  BC_INLINE void whole(u8*, const void* from, bool live) const {
    if (live) ptx::prefetch(from);
  }
  template <int Bytes = 16>
  BC_INLINE void head(u8* to, const void* from, i32 count) const {
    whole(to, from, count > 0);
  }
};

// Tiles of a row-major matrix that has WarpBytes for 256 inputs. A warp's bytes start on a multiple
// of Align; below 16, the aligned window around a tile's row is copied.
template <class Tiling, int WarpBytes, int Align>
struct StagedRows {
  static constexpr int kChunks = ceil_div(Tiling::kAlong * WarpBytes + 16 - Align, 16);
  // Odd, so that eight rows meet every bank. Misaligned words are read with one more word.
  static constexpr int kPitch = 16 * ((kChunks + (Align < 4)) | 1);
  static constexpr int kBytes = Tiling::kOutputs * kPitch;

  i32 rows, row_bytes;
  Tile<Tiling> tile;

  BC_INLINE i32 column() const { return u32(tile.k) / kWarpDepth * WarpBytes; }
  // Rows beyond the matrix repeat its last.
  BC_INLINE i64 start(i32 row) const {
    return i64(least(tile.n + row, rows - 1)) * row_bytes + column();
  }
  BC_INLINE u32 skew(i32 row) const { return Align == 16 ? 0 : start(row) & 15; }

  // Where this warp's bytes of a row are in the stage.
  BC_INLINE u32 offset(i32 row) const {
    return row * kPitch + skew(row) + Tiling::along() * WarpBytes;
  }

  BC_INLINE void fetch(const u8* data, auto copy) const {
    constexpr int kLanes = 2 * Tiling::kAlong;
    const i32 row = threadIdx.x / kLanes, first = threadIdx.x % kLanes * 16;
    const u8* from = data + (start(row) - skew(row) + first);
    u8* to = tile.stage + row * kPitch + first;
    const i32 left = row_bytes - column() + i32(skew(row)) - first;
    BC_UNROLL for (int at = 0; at < 16 * kChunks; at += 16 * kLanes) {
      if (at + 16 * kLanes > 16 * kChunks && at + first >= 16 * kChunks) break;
      if constexpr (Align == 16)
        copy.whole(to + at, from + at, at < left);
      else
        copy.head(to + at, from + at, left - at);
    }
  }
};

// A row of 256 dense values in shared memory, as the lanes use it: each t has its four runs
// together, padded so that a quarter of a warp meets every bank.
template <class Format, class T>
struct DenseRow {
  static constexpr int kWidth = 16 / sizeof(T), kLanePitch = 64 * sizeof(T) + 16;
  static constexpr int kPitch = 4 * kLanePitch;

  static BC_INLINE u32 offset(u32 t, u32 r) { return t * kLanePitch + r * 16 * sizeof(T); }

  // Calls `move(offset in the row, input)` for this lane's 16-byte chunks.
  static BC_INLINE void each_chunk(auto move) {
    BC_UNROLL for (u32 pass = 0; pass < sizeof(T) / 2; ++pass) {
      u32 i = (pass * kWarp + threadIdx.x % kWarp) * kWidth, t = i / 64, r = i / 16 % 4;
      move(offset(t, r) + i % 16 * u32(sizeof(T)), i32(16 * Format::place(t, r) + i % 16));
    }
  }
};

}  // namespace bc
