// The products of warp_products.cuh for 16 rows of 16-bit floats and a tile of FP8, which is
// widened in registers. ldmatrix moves the codes in pairs, so a lane gets other elements than mma
// expects of it.
#pragma once

#include "../tile/fetch_rows.cuh"
#include "../tile/warp_products.cuh"

namespace bc {

// A lane gets 4 neighbours of each 16 along the depth. The order of a sum is free, so it takes the
// same 4 of a.
template <class S, class A, class B>
BC_INLINE void add_fp8_product_transposed(S& sums, const A& a, int first_row, const B& b) {
  using T = typename A::Element;
  using Fp8 = typename B::Element;
  const int lane = threadIdx.x % kWarp;
  BC_UNROLL for (int k = 0; k < A::kWidth; k += 32) {
    Pack<u32, 4> left[2];
    BC_UNROLL for (int i = 0; i < 4; ++i) {
      const T* four = a.at(first_row + S::slot_row(i % 2), k + i / 2 * 16 + lane % 4 * 4);
      const auto words = bit_cast<Pack<u32, 2>>(load<4>(four));
      left[i / 2][i % 2] = words[0], left[i / 2][i % 2 + 2] = words[1];
    }
    BC_UNROLL for (int n = 0; n < S::kPairs; n += 2) {
      const auto codes = ptx::load_matrices(b.at(8 * n + lane % 16, k + lane / 16 * 16));
      BC_UNROLL for (int i = 0; i < 4; ++i) {
        ptx::mma<T>(sums.piece(0, n + i % 2), left[i / 2], tile::widened_pair<T, Fp8>(codes[i], 0),
                    tile::widened_pair<T, Fp8>(codes[i], 1));
      }
    }
  }
}

// Weights are at most e^4, and are rounded to f16, which FP8 widens to in one instruction. Of each
// 16 columns, the first 8 of the sums stand for the even ones, and the others for the odd.
template <class S, class W, class B>
BC_INLINE void add_fp8_product(S& sums, W& weights, const B& b, int first_column) {
  using Fp8 = typename B::Element;
  const int lane = threadIdx.x % kWarp;
  BC_UNROLL for (int k = 0; k < B::kLines / 16; ++k) {
    const auto left = weights.template fragment<f16>(0, k);
    BC_UNROLL for (int n = 0; n < S::kPairs; n += 4) {
      auto codes =
          ptx::load_matrices<true>(b.at(16 * k + lane % 16, first_column + 8 * n + lane / 16 * 16));
      BC_UNROLL for (u32& word : codes.items) word = __byte_perm(word, 0, 0x3120);
      BC_UNROLL for (int i = 0; i < 4; ++i) {
        ptx::mma<f16>(sums.piece(0, n + i), left,
                      tile::widened_pair<f16, Fp8>(codes[i / 2 * 2], i % 2),
                      tile::widened_pair<f16, Fp8>(codes[i / 2 * 2 + 1], i % 2));
      }
    }
  }
}

// WarpSums::write for the sums of add_fp8_product, of which a lane holds 4 neighbours in each 16.
template <class S>
BC_INLINE void write_fp8_sums(S sums, int columns, auto row_at, auto scale) {
  BC_UNROLL for (int slot = 0; slot < S::kSlots; ++slot) {
    BC_UNROLL for (int n = 0; n < S::kPairs; n += 2) {
      const f32 third = sums.at(slot, n, 1);
      sums.at(slot, n, 1) = sums.at(slot, n + 1, 0), sums.at(slot, n + 1, 0) = third;
    }
  }
  sums.write(columns, row_at, scale,
             [](int n) -> int { return n / 2 * 16 + threadIdx.x % 4 * 4 + n % 2 * 2; });
}

}  // namespace bc
