// A warp's sums, in the layout that mma.sync and wgmma share.
#pragma once

#include <base.cuh>

namespace bc::tile {

// Blocks of 16 rows. With g = lane / 4 and c = lane % 4 * 2, values[block][4j..4j + 3] are
// (g, 8j + c), the next column, and both again 8 rows down.
template <class S, int Blocks, int Columns>
struct Accumulator {
  using Sum = S;
  static constexpr int kBlocks = Blocks, kColumns = Columns;
  Sum values[Blocks][Columns / 2];

  // Where value i lies in its block.
  static BC_INLINE int row(int i) { return threadIdx.x % kWarp / 4 + i / 2 % 2 * 8; }
  static BC_INLINE int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  // Columns 8j to 8j + 7, as one mma.sync takes them.
  BC_INLINE auto& piece(int block, int j) {
    return reinterpret_cast<Sum(&)[4]>(values[block][4 * j]);
  }

  BC_INLINE void fill(Sum value) {
    BC_UNROLL for (auto& block : values) { BC_UNROLL for (Sum& each : block) each = value; }
  }
};

}  // namespace bc::tile
