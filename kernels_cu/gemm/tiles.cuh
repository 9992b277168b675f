// The skeleton of a tensor-core product a * b^T.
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

// A tile's row and column of tiles. Blocks go down bands of 8, so that those which run together
// share their operands in L2.
BC_INLINE Array<u32, 2> in_bands(u32 tile, u32 down, u32 across) {
  constexpr u32 kBand = 8;
  const u32 top = tile / (kBand * across) * kBand, within = tile - top * across;
  const u32 height = down - top < kBand ? down - top : kBand;
  return {{top + within % height, within / height}};
}

// Where this block's results lie, and this warp's among them.
struct Place {
  i64 row, column;
  int warp_row, warp_column;

  BC_INLINE Place(i64 rows, i64 columns, u32 tile = blockIdx.x) {
    const auto at =
        in_bands(tile, ceil_div<i64>(rows, kTileSide), ceil_div<i64>(columns, kTileSide));
    const u32 warp = threadIdx.x / kWarp;
    row = i64(at[0]) * kTileSide, column = i64(at[1]) * kTileSide;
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

// Height rows of Bytes in shared memory. Each row's 16-byte chunks are permuted, so that one chunk
// of any 8 neighbouring rows covers all 32 banks.
template <int Height, int Bytes>
struct Swizzled {
  static constexpr int kChunks = Bytes / 16;
  u8 bytes[Height * Bytes];

  static BC_INLINE int offset(u32 row, u32 chunk) {
    return row * Bytes + (chunk ^ (kChunks < 8 ? row * kChunks / 8 % kChunks : row % 8)) * 16;
  }

  // Starts to load a part of a matrix. What lies outside it becomes zeros.
  BC_INLINE void load(const Rows& from, i64 first_row, i64 first_byte) {
    u32 row = threadIdx.x / kChunks, chunk = threadIdx.x % kChunks;
    i64 start = first_byte + chunk * 16;
    const u8* source = from.data + (first_row + row) * from.stride + start;
    BC_UNROLL for (int i = 0; i < Height; i += kTileThreads / kChunks) {
      bool live = start < from.bytes && first_row + row + i < from.count;
      ptx::copy_async(bytes + offset(row + i, chunk), source + i * from.stride, live);
    }
  }

  template <bool Transposed = false>
  BC_INLINE Pack<u32, 4> matrices(u32 row, u32 chunk) const {
    return ptx::load_matrices<Transposed>(bytes + offset(row, chunk));
  }
};

// A step of an operand that is dense along the summed axis, which `chunk` counts. `left` gives
// mma's a, 16 rows of 2 chunks, and `right` its b, 8 rows of 4 chunks.
template <int Bytes>
struct Tile : Swizzled<kTileSide, Bytes> {
  static BC_INLINE int steps(const Rows& of) { return ceil_div<i64>(of.bytes, Bytes); }
  BC_INLINE void fetch(const Rows& from, i64 first_row, int step) {
    this->load(from, first_row, i64(step) * Bytes);
  }
  BC_INLINE Pack<u32, 4> left(int row, int chunk) const {
    return this->matrices(row + threadIdx.x % 16, chunk + threadIdx.x / 16 % 2);
  }
  BC_INLINE Pack<u32, 4> right(int row, int chunk) const {
    return this->matrices(row + threadIdx.x % 8, chunk + threadIdx.x / 8 % 4);
  }
};

// As Tile<128>, for 16-bit elements that are stored with the summed axis down the rows.
struct TransposedTile : Swizzled<64, 2 * kTileSide> {
  static BC_INLINE int steps(const Rows& of) { return ceil_div<i64>(of.count, 64); }
  BC_INLINE void fetch(const Rows& from, i64 first_row, int step) {
    load(from, i64(step) * 64, 2 * first_row);
  }
  BC_INLINE Pack<u32, 4> left(int row, int chunk) const {
    u32 lane = threadIdx.x % kWarp;
    return matrices<true>(8 * (chunk + lane / 16) + lane % 8, row / 8 + lane / 8 % 2);
  }
  BC_INLINE Pack<u32, 4> right(int row, int chunk) const {
    return matrices<true>(8 * chunk + threadIdx.x % kWarp, row / 8);
  }
};

// Calls multiply(a's tile, b's tile, step) along the summed axis, while the next Stages - 1 load.
template <int Stages, class ATile, class BTile>
BC_INLINE void for_each_tile(const Rows& a, const Rows& b, const Place& place, auto multiply) {
  struct Stage {
    ATile a;
    BTile b;
  };
  Stage* stages = ptx::dynamic_shared<Stage>();
  int steps = ATile::steps(a);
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

// A dense product, in steps of 128 bytes. mma(a piece's sums, a, b) adds the terms of 32 bytes.
template <class ATile, class BTile, class Sums>
BC_INLINE void accumulate(Sums (&sums)[kPiecesDown][kPiecesAcross], const Rows& a, const Rows& b,
                          const Place& place, auto mma) {
  for_each_tile<3, ATile, BTile>(a, b, place, [&](const auto& a_tile, const auto& b_tile, int) {
    BC_UNROLL for (int chunk = 0; chunk < 8; chunk += 4) {
      Pack<u32, 4> right[kPiecesAcross];
      BC_UNROLL for (int j = 0; j < kPiecesAcross; ++j) right[j] =
          b_tile.right(place.warp_column + 8 * j, chunk);
      BC_UNROLL for (int k = 0; k < 4; k += 2) {
        BC_UNROLL for (int i = 0; i < kPiecesDown; ++i) {
          auto left = a_tile.left(place.warp_row + 16 * i, chunk + k);
          BC_UNROLL for (int j = 0; j < kPiecesAcross; ++j)
              mma(sums[i][j], left, Pack<u32, 2>{right[j][k], right[j][k + 1]});
        }
      }
    }
  });
}

// Calls visit(Vec neighbouring sums of a row, row, column) for this lane's, within the result.
template <class Sum, int Vec, class Sums>
BC_INLINE void for_each_result(const Sums (&sums)[kPiecesDown][kPiecesAcross], const Place& place,
                               i64 rows, i64 columns, auto visit) {
  BC_UNROLL for (int i = 0; i < 2 * kPiecesDown; ++i) {
    BC_UNROLL for (int j = 0; j < 2 * kPiecesAcross; j += Vec) {
      i64 row = place.lane_row(i / 2) + i % 2 * 8, column = place.lane_column(j / 2) + j % 2;
      Pack<Sum, Vec> pack;
      BC_UNROLL for (int v = 0; v < Vec; ++v) pack[v] = sums[i / 2][j / 2][i % 2 * 2 + j % 2 + v];
      if (row < rows && column < columns) visit(pack, row, column);
    }
  }
}

}  // namespace bc
