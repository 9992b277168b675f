// Products of whole tiles by one warp, whose results feed further products: attention's, and the
// chunked scans'. 16-bit floats run on mma.sync; f32 and f64 run plain loops over the same layout.
#pragma once

#include "accumulator.cuh"
#include "shared_tile.cuh"

namespace bc::tile {

// A tile as an operand [m or n, k], from `first` of its m or n.
template <Major M, class Tile>
struct Side {
  using Element = typename Tile::Element;
  static constexpr Major kMajor = M;
  static constexpr bool kMn = M == kMnMajor;
  static constexpr int kDepth = kMn ? Tile::kLines : Tile::kWidth;
  const Tile& tile;
  int first;

  BC_INLINE const Element* at(int mn, int k) const {
    return kMn ? tile.at(k, first + mn) : tile.at(first + mn, k);
  }
  // This lane's row of the four 8 x 8 matrices from (mn, k): in the order of ptx::mma's `a` or, if
  // Right, of two pairs b0, b1.
  template <bool Right>
  BC_INLINE const Element* matrix_row(int mn, int k) const {
    const int lane = threadIdx.x % kWarp;
    const int line = kMn ? k : first + mn, column = kMn ? first + mn : k;
    return Right == kMn ? tile.at(line + lane % 16, column + lane / 16 * 8)
                        : tile.at(line + lane / 16 * 8 + lane % 8, column + (lane & 8));
  }
  template <bool Right = false>
  BC_INLINE Pack<u32, 4> matrices(int mn, int k) const {
    return ptx::load_matrices<kMn>(matrix_row<Right>(mn, k));
  }

  template <class T>
  BC_INLINE Pack<u32, 4> fragment(int block, int k) const {
    return matrices(16 * block, 16 * k);
  }
};

template <class Tile>
BC_INLINE Side<kKMajor, Tile> rows_of(const Tile& tile, int first = 0) {
  return {tile, first};
}
template <class Tile>
BC_INLINE Side<kMnMajor, Tile> columns_of(const Tile& tile, int first = 0) {
  return {tile, first};
}

// sums += a b^T, where b is a Side, and a is one too or lies in registers.
template <class S, class A, class B>
BC_INLINE void multiply(S& sums, A&& a, const B& b) {
  using T = typename B::Element;
  using Sum = typename S::Sum;
  if constexpr (kHalf<T>) {
    BC_UNROLL for (int k = 0; k < B::kDepth / 16; ++k) {
      Pack<u32, 4> left[S::kBlocks];
      BC_UNROLL for (int m = 0; m < S::kBlocks; ++m) left[m] = a.template fragment<T>(m, k);
      BC_UNROLL for (int n = 0; n < S::kPairs; n += 2) {
        const auto right = b.template matrices<true>(8 * n, 16 * k);
        BC_UNROLL for (int m = 0; m < S::kBlocks; ++m) {
          ptx::mma<T>(sums.piece(m, n), left[m], right[0], right[1]);
          ptx::mma<T>(sums.piece(m, n + 1), left[m], right[2], right[3]);
        }
      }
    }
  } else if constexpr (requires { a.tile; }) {
    _Pragma("unroll 4") for (int k = 0; k < B::kDepth; ++k) {
      S::each([&](int slot, int n, int i) {
        sums.at(slot, n, i) +=
            *a.at(S::slot_row(slot), k) * convert<Sum>(*b.at(S::pair_column(n) + i, k));
      });
    }
  } else {
    _Pragma("unroll 1") for (int holder = 0; holder < 4; ++holder) {
      a.each([&](int slot, int k, int j) {
        const Sum weight = shuffle(a.at(slot, k, j), (threadIdx.x % kWarp & ~3) + holder);
        BC_UNROLL for (int n = 0; n < 2 * S::kPairs; ++n) {
          sums.at(slot, n / 2, n % 2) +=
              weight * convert<Sum>(*b.at(S::pair_column(n / 2) + n % 2, 8 * k + 2 * holder + j));
        }
      });
    }
  }
}

// sums += a[first_row...] b^T
template <class S, class A, class B>
BC_INLINE void add_product_transposed(S& sums, const A& a, int first_row, const B& b) {
  multiply(sums, rows_of(a, first_row), rows_of(b));
}

// sums += weights b[:, first_column...]
template <class S, class W, class B>
BC_INLINE void add_product(S& sums, W& weights, const B& b, int first_column = 0) {
  multiply(sums, weights, columns_of(b, first_column));
}

}  // namespace bc::tile
