// The products of warp_products.cuh by wgmma, with 16 rows to a warp. Each starts one group of
// products; ptx::wgmma_wait ends it.
#pragma once

#include "mma.cuh"

namespace bc::tile {

// A warp's 16 rows of a left operand, in registers.
template <class T, int Depth>
struct Fragments {
  Pack<u32, 4> words[Depth / 16];

  template <int Blocks>
  BC_INLINE void round(const Accumulator<f32, Blocks, Depth>& sums, int block = 0) {
    BC_UNROLL for (int k = 0; k < Depth / 16; ++k) words[k] = sums.template fragment<T>(block, k);
  }
  template <class Tile>
  BC_INLINE void load(const Tile& tile, u32 row) {
    BC_UNROLL for (int k = 0; k < Depth / 16; ++k) {
      words[k] = ptx::load_matrices(tile.items + Tile::template fragment_index<false>(row, 16 * k));
    }
  }
  // The rows become the tile's columns.
  template <class Tile>
  BC_INLINE void store_transposed(Tile& tile, u32 line, u32 column) const {
    BC_UNROLL for (int k = 0; k < Depth / 16; ++k) {
      ptx::store_matrices<true>(
          tile.items + Tile::template fragment_index<true>(column, line + 16 * k), words[k]);
    }
  }
};

// The operand that starts at `first` of m or n, and at `k`. Only `first` may vary at run time.
template <Major M, class T, int Lines, int Width>
BC_INLINE ptx::SharedMatrix<T, M == kMnMajor, Lines> matrix(const SharedTile<T, Lines, Width>& tile,
                                                            u32 first, u32 k) {
  const u32 side = M == kMnMajor ? first * Lines : tile.unswizzled(first, 0);
  const u32 depth = M == kMnMajor ? tile.unswizzled(k, 0) : tile.unswizzled(0, k);
  return {tile.items + side, u32(sizeof(T)) * depth};
}

// sums = a[top...] b[first...]^T over Depth, where block i of the sums starts 64 i rows down.
template <int Depth, Major M = kKMajor, class S, class A, class B>
BC_INLINE void start_product_transposed(S& sums, const A& a, u32 top, const B& b, u32 first = 0) {
  ptx::wgmma_fence();
  BC_UNROLL for (int k = 0; k < Depth; k += 16) {
    BC_UNROLL for (int i = 0; i < S::kBlocks; ++i) {
      ptx::wgmma(sums.values[i], matrix<M>(a, top + 64 * i, k), matrix<kKMajor>(b, first, k), k);
    }
  }
  ptx::wgmma_commit();
}

// sums = a b^T
template <class S, class T, int Depth, class B>
BC_INLINE void start_product_transposed(S& sums, Fragments<T, Depth>& a, const B& b) {
  ptx::wgmma_fence();
  BC_UNROLL for (int k = 0; k < Depth; k += 16) {
    ptx::wgmma(sums.values[0], a.words[k / 16], matrix<kKMajor>(b, 0, k), k);
  }
  ptx::wgmma_commit();
}

// sums += weights b[:, first_column...], where that column is a multiple of 64.
template <class S, class T, int Depth, class B>
BC_INLINE void start_product(S& sums, Fragments<T, Depth>& weights, const B& b,
                             u32 first_column = 0) {
  ptx::pin(sums.values), ptx::pin(weights.words);
  ptx::wgmma_fence();
  BC_UNROLL for (int k = 0; k < Depth; k += 16) {
    ptx::wgmma(sums.values[0], weights.words[k / 16], matrix<kMnMajor>(b, first_column, k));
  }
  ptx::wgmma_commit();
}

}  // namespace bc::tile
