// Products of whole tiles by one warp, whose results feed further products: attention's, and the
// chunked scans'. 16-bit floats run on mma.sync; f32 and f64 run plain loops over the same layout.
#pragma once

#include "accumulator.cuh"
#include "shared_tile.cuh"

namespace bc::tile {

// sums += a[first_row...] b^T
template <class S, class A, class B>
BC_INLINE void add_product_transposed(S& sums, const A& a, int first_row, const B& b) {
  using T = typename A::Element;
  constexpr int kDepth = A::kWidth;
  const int lane = threadIdx.x % kWarp;
  if constexpr (kHalf<T>) {
    BC_UNROLL for (int k = 0; k < kDepth; k += 16) {
      Pack<u32, 4> left[S::kBlocks];
      BC_UNROLL for (int m = 0; m < S::kBlocks; ++m) {
        left[m] = ptx::load_matrices(a.at(first_row + 16 * m + lane % 16, k + lane / 16 * 8));
      }
      BC_UNROLL for (int n = 0; n < S::kPairs; n += 2) {
        auto right = ptx::load_matrices(b.at(8 * n + lane / 16 * 8 + lane % 8, k + (lane & 8)));
        BC_UNROLL for (int m = 0; m < S::kBlocks; ++m) {
          ptx::mma<T>(sums.piece(m, n), left[m], right[0], right[1]);
          ptx::mma<T>(sums.piece(m, n + 1), left[m], right[2], right[3]);
        }
      }
    }
  } else {
    _Pragma("unroll 4") for (int k = 0; k < kDepth; ++k) {
      S::each([&](int slot, int n, int i) {
        sums.at(slot, n, i) +=
            *a.at(first_row + S::slot_row(slot), k) * convert<T>(*b.at(S::pair_column(n) + i, k));
      });
    }
  }
}

// sums += weights b[:, first_column...]
template <class S, class W, class B>
BC_INLINE void add_product(S& sums, W& weights, const B& b, int first_column = 0) {
  using T = typename B::Element;
  constexpr int kDepth = B::kLines;
  const int lane = threadIdx.x % kWarp;
  if constexpr (kHalf<T>) {
    BC_UNROLL for (int k = 0; k < kDepth / 16; ++k) {
      Pack<u32, 4> left[S::kBlocks];
      BC_UNROLL for (int m = 0; m < S::kBlocks; ++m) left[m] = weights.template fragment<T>(m, k);
      BC_UNROLL for (int n = 0; n < S::kPairs; n += 2) {
        auto right = ptx::load_matrices<true>(
            b.at(16 * k + lane % 16, first_column + 8 * n + lane / 16 * 8));
        BC_UNROLL for (int m = 0; m < S::kBlocks; ++m) {
          ptx::mma<T>(sums.piece(m, n), left[m], right[0], right[1]);
          ptx::mma<T>(sums.piece(m, n + 1), left[m], right[2], right[3]);
        }
      }
    }
  } else {
    _Pragma("unroll 1") for (int holder = 0; holder < 4; ++holder) {
      W::each([&](int slot, int k, int j) {
        const auto weight = shuffle(weights.at(slot, k, j), (lane & ~3) + holder);
        const T* from = b.at(8 * k + 2 * holder + j, first_column);
        BC_UNROLL for (int n = 0; n < S::kPairs; ++n) {
          sums.at(slot, n, 0) += weight * convert<Wide<T>>(from[S::pair_column(n)]);
          sums.at(slot, n, 1) += weight * convert<Wide<T>>(from[S::pair_column(n) + 1]);
        }
      });
    }
  }
}

}  // namespace bc::tile
