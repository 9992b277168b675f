// How a block holds a tile of a quantised matrix [N, K] in shared memory.
//
// A warp takes 16 outputs by 256 inputs. Lane 4g + t decodes four runs (r = 0 to 3) of each of two
// outputs (h = 0, 1), as tensor cores want them. A format is a struct with:
//   Matrix                     the kernel argument, with sizes `n` and `k`
//   kStageBytes<Tiling>        of one tile, and kTableBytes<T>, of what all tiles share
//   kBulkCopies<Tiling>        that `fetch` makes, if the Tiling has them
//   output_of(warp, g, h)      which of the tile's outputs a lane holds
//   place(t, r)                which of the warp's 16 runs along K
//   fetch(matrix, tile, copy)  names the tile's bytes to `copy`, and zeros beyond K
//   prepare<T>(matrix, tile)   fills the table, for products in T
//   runs(matrix, tile, r)      the lane's run r of both outputs
//   fragment(matrix, tile, j)  two runs for wgmma, whose layout is fixed: their first four weights
//                              are inputs 16j + 2t + (0, 1, 8, 9) of the warp's output g + 8h. The
//                              rest are never used, so the compiler drops their decoding. Or it has
//                              `fragments<Count>(matrix, tile, first)`, for several at once.
#pragma once

#include "runs.cuh"

namespace bc {

constexpr int kWarpDepth = 256;

// A block of Down x Along warps. With Bulk, TMA brings the codes, and does not zero
// what lies beyond K: that must be a multiple of 256.
template <int Down, int Along, bool Bulk = false>
struct Tiling {
  static constexpr bool kBulk = Bulk;
  static constexpr int kDown = Down, kAlong = Along, kThreads = Down * Along * kWarp;
  static constexpr int kOutputs = 16 * Down, kDepth = kWarpDepth * Along;
  // Where a tiling is one warpgroup, a block may have several.
  static BC_INLINE u32 thread() { return kThreads == 128 ? threadIdx.x % 128 : threadIdx.x; }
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
  template <class Tiling>
  static constexpr int kBulkCopies = Tiling::kOutputs;
  static BC_INLINE u32 output_of(u32 warp, u32 g, int h) { return 16 * warp + g + 8 * h; }
  static BC_INLINE u32 place(u32 t, u32 r) { return 4 * t + r; }
  template <class T>
  static BC_INLINE void prepare(const auto&, const auto&) {}
};

template <class T>
BC_INLINE T least(T a, T b) {
  return a < b ? a : b;
}

}  // namespace bc
