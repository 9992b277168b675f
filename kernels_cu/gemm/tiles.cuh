// The skeleton of a tensor-core product a * b^T, where both are dense along the summed axis.
// A block of 8 warps computes 128 x 128 results, and each warp 64 x 32 of them in 16 x 8 pieces.
#pragma once

#include <ptx/packed_mma.cuh>
#include <ptx/tensor_core.cuh>

namespace bc {

constexpr int kTileSide = 128, kTileThreads = 256, kPiecesDown = 4, kPiecesAcross = 4;

// A matrix whose rows are made of whole, aligned chunks of 16 bytes.
struct Rows {
  const u8* data;
  i64 count, bytes, stride;
};

// Where this block's results lie, and this warp's among them.
struct Place {
  i64 row, column;
  int warp_row, warp_column;

  // Blocks go down bands of 8 tiles, so that those which run together share their operands in L2.
  BC_INLINE Place(i64 rows, i64 columns) {
    constexpr u32 kBand = 8;
    u32 down = ceil_div<i64>(rows, kTileSide), across = ceil_div<i64>(columns, kTileSide);
    u32 top = blockIdx.x / (kBand * across) * kBand, within = blockIdx.x - top * across;
    u32 height = down - top < kBand ? down - top : kBand, warp = threadIdx.x / kWarp;
    row = i64(top + within % height) * kTileSide, column = i64(within / height) * kTileSide;
    warp_row = warp % 2 * 64, warp_column = warp / 2 * 32;
  }

  // Of the first sum that this lane holds of a piece.
  BC_INLINE i64 lane_row(int piece) const {
    return row + warp_row + 16 * piece + threadIdx.x % kWarp / 4;
  }
  BC_INLINE i64 lane_column(int piece) const {
    return column + warp_column + 8 * piece + threadIdx.x % 4 * 2;
  }
};

// 128 rows of Bytes in shared memory. Each row's 16-byte chunks are permuted, so that one chunk of
// any 8 neighbouring rows covers all 32 banks.
template <int Bytes>
struct Tile {
  static constexpr int kChunks = Bytes / 16;
  u8 bytes[kTileSide * Bytes];

  static BC_INLINE int offset(u32 row, u32 chunk) {
    return row * Bytes + (chunk ^ (row * kChunks / 8 % kChunks)) * 16;
  }

  // Starts to load the `step`th run of Bytes. What lies outside the matrix becomes zeros.
  BC_INLINE void fetch(const Rows& from, i64 first_row, int step) {
    constexpr int kRowsAtOnce = kTileThreads / kChunks;
    u32 row = threadIdx.x / kChunks, chunk = threadIdx.x % kChunks;
    i64 start = i64(step) * Bytes + chunk * 16;
    const u8* source = from.data + (first_row + row) * from.stride + start;
    BC_UNROLL for (int i = 0; i < kTileSide; i += kRowsAtOnce) {
      bool live = start < from.bytes && first_row + row + i < from.count;
      ptx::copy_async(bytes + offset(row + i, chunk), source + i * from.stride, live);
    }
  }

  // mma's `a`: 16 rows of 2 chunks.
  BC_INLINE Pack<u32, 4> left(int row, int chunk) const {
    return ptx::load_matrices(bytes + offset(row + threadIdx.x % 16, chunk + threadIdx.x / 16 % 2));
  }

  // mma's `b`: 8 rows of 4 chunks.
  BC_INLINE Pack<u32, 4> right(int row, int chunk) const {
    return ptx::load_matrices(bytes + offset(row + threadIdx.x % 8, chunk + threadIdx.x / 8 % 4));
  }
};

// Calls multiply(a's tile, b's tile, step) along the summed axis, while the next Stages - 1 load.
template <int Stages, int ABytes, int BBytes>
BC_INLINE void for_each_tile(const Rows& a, const Rows& b, const Place& place, auto multiply) {
  struct Stage {
    Tile<ABytes> a;
    Tile<BBytes> b;
  };
  Stage* stages = ptx::dynamic_shared<Stage>();
  int steps = ceil_div<i64>(a.bytes, ABytes);
  auto fetch = [&](int step) {
    if (step < steps) {
      stages[u32(step) % Stages].a.fetch(a, place.row, step);
      stages[u32(step) % Stages].b.fetch(b, place.column, step);
    }
    ptx::commit_copies();  // empty groups too, so that the number to wait for stays the same
  };
  BC_UNROLL for (int step = 0; step < Stages - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    ptx::wait_for_copies<Stages - 2>();
    __syncthreads();  // all of this stage has arrived, and no warp still reads the one before it
    fetch(step + Stages - 1);
    multiply(stages[u32(step) % Stages].a, stages[u32(step) % Stages].b, step);
  }
  ptx::wait_for_copies<0>();
}

}  // namespace bc
