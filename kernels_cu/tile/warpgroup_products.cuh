// The products of warp_products.cuh by wgmma, with 16 rows to a warp. Each starts one group of
// products; ptx::wgmma_wait ends it.
#pragma once

#include "mma.cuh"

namespace bc::tile {

// A warp's 16 rows of a left operand, in registers.
template <class T, int Depth>
struct Fragments {
  u32 words[Depth / 4];

  // Columns k to k + 15.
  BC_INLINE Pack<u32, 4> at(int k) const {
    return {{words[k / 4], words[k / 4 + 1], words[k / 4 + 2], words[k / 4 + 3]}};
  }

  template <class>
  BC_INLINE Pack<u32, 4> fragment(int, int k) const {
    return at(16 * k);
  }

  BC_INLINE void set(int k, const Pack<u32, 4>& four) {
    BC_UNROLL for (int i = 0; i < 4; ++i) words[k / 4 + i] = four[i];
  }

  template <int Blocks>
  BC_INLINE void round(const Accumulator<f32, Blocks, Depth>& sums, int block = 0) {
    BC_UNROLL for (int i = 0; i < Depth / 4; ++i) {
      words[i] = T::pair(sums.values[block][2 * i], sums.values[block][2 * i + 1]);
    }
  }
  // Leaves in the sums what rounding them lost.
  BC_INLINE void take_from(Accumulator<f32, 1, Depth>& sums) const {
    BC_UNROLL for (int i = 0; i < Depth / 2; ++i) {
      sums.values[0][i] -= convert_element<f32>(bit_cast<Pack<T, 2>>(words[i / 2]), i % 2);
    }
  }
  template <class Tile>
  BC_INLINE void load(const Tile& tile, u32 row) {
    BC_UNROLL for (int k = 0; k < Depth / 16; ++k) {
      set(16 * k,
          ptx::load_matrices(tile.items + Tile::template fragment_index<false>(row, 16 * k)));
    }
  }
  // The rows become the tile's columns.
  template <class Tile>
  BC_INLINE void store_transposed(Tile& tile, u32 line, u32 column) const {
    BC_UNROLL for (int k = 0; k < Depth / 16; ++k) {
      ptx::store_matrices<true>(
          tile.items + Tile::template fragment_index<true>(column, line + 16 * k), at(16 * k));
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
  // Hoisted out of a loop, the descriptors of a tile that stays would overflow the uniform
  // registers.
  ptx::pin(reinterpret_cast<u32(&)[1]>(top));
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
    ptx::wgmma(sums.values[0], a.at(k), matrix<kKMajor>(b, 0, k), k);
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
    ptx::wgmma(sums.values[0], weights.at(k), matrix<kMnMajor>(b, first_column, k));
  }
  ptx::wgmma_commit();
}

}  // namespace bc::tile
