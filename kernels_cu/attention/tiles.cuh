// The tiles of flash attention, and the two warp-wide products that all its passes are made of.
// 16-bit floats run on tensor cores; f32 and f64 run plain loops over the same layout.
#pragma once

#include <collective.cuh>
#include <math.cuh>
#include <ptx/tensor_core.cuh>

#include "../tile/shared_tile.cuh"

namespace bc {

// Starts copying row_at(r), which is null past the end, to each row r. The rest reads as zero.
template <int Threads, class To>
BC_INLINE void fetch_rows(To& tile, int columns, auto row_at) {
  constexpr int kPacks = To::kWidth / To::kChunk, kLanes = kPacks % 8 ? 4 : 8;
  constexpr int kStep = Threads / kLanes;
  BC_UNROLL for (int i = 0; i < ceil_div(To::kLines, kStep); ++i) {
    const int r = i * kStep + threadIdx.x / kLanes;
    if (To::kLines % kStep && r >= To::kLines) break;
    const auto* from = row_at(r);
    BC_UNROLL for (int k = 0; k < kPacks / kLanes; ++k) {
      const int c = (k * kLanes + threadIdx.x % kLanes) * To::kChunk;
      auto* to = const_cast<typename To::Element*>(tile.at(r, c));
      ptx::copy_async(to, from + c, from && c < columns);
    }
  }
}

// Rows in shared memory. Sixteen bytes of padding put any eight neighbours in different banks.
template <class T, int Rows, int Columns>
struct alignas(16) PaddedTile {
  using Element = T;
  static constexpr int kChunk = 16 / sizeof(T), kLines = Rows, kWidth = Columns;
  T rows[Rows][Columns + kChunk];

  BC_INLINE const T* at(int row, int column) const { return &rows[row][column]; }
};

// The same in swizzled panels 128 bytes wide, which need no padding and which wgmma can read.
template <class T, int Rows, int Columns>
using Panels = tile::SharedTile<T, Rows, Columns>;

// The copies fill aligned lines faster than padded ones. Plain loops need rows in one piece.
template <bool OnTensorCores, class T, int Rows, int Columns>
using FastestTile = If<OnTensorCores && Columns * sizeof(T) % 128 == 0, Panels<T, Rows, Columns>,
                       PaddedTile<T, Rows, Columns>>;

// A warp's Rows x Columns sums, in the layout of mma's result. A lane holds two rows in each 16,
// its "slots", and two neighbouring columns in each 8.
template <class C, int Rows, int Columns>
struct WarpSums {
  static constexpr int kM = Rows / 16, kN = Columns / 8, kSlots = 2 * kM;
  C parts[kM][kN][4] = {};

  static BC_INLINE int row(int slot) { return slot * 8 + threadIdx.x % kWarp / 4; }
  static BC_INLINE int column(int n) { return n * 8 + threadIdx.x % 4 * 2; }
  BC_INLINE C& at(int slot, int n, int i) { return parts[slot / 2][n][slot % 2 * 2 + i]; }

  // Calls visit(slot, n, i) for each element that this lane holds; its column is column(n) + i.
  static BC_INLINE void each(auto visit) {
    BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      BC_UNROLL for (int n = 0; n < kN; ++n) visit(slot, n, 0), visit(slot, n, 1);
    }
  }

  // Columns 16 k to 16 k + 15 of rows 16 m on. Two neighbouring 16 x 8 results are laid out as one
  // 16 x 16 left operand is, so weights never leave their registers.
  template <class T>
  BC_INLINE Pack<u32, 4> operand(int m, int k) const {
    Pack<u32, 4> words;
    BC_UNROLL for (int word = 0; word < 4; ++word) {
      const C* pair = parts[m][2 * k + word / 2] + word % 2 * 2;
      words[word] = T::pair(pair[0], pair[1]);
    }
    return words;
  }

  // Writes scale(slot) times each row to row_at(row), unless that is null.
  BC_INLINE void write(int columns, auto row_at, auto scale) {
    write(columns, row_at, scale, [](int n) { return column(n); });
  }
  BC_INLINE void write(int columns, auto row_at, auto scale, auto column) {
    BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      auto* to = row_at(row(slot));
      const C by = scale(slot);
      BC_UNROLL for (int n = 0; n < kN; ++n) {
        Pack<C, 2> pair{{at(slot, n, 0) * by, at(slot, n, 1) * by}};
        if (to && column(n) < columns) store_as(to + column(n), pair);
      }
    }
  }

 private:
  template <class T>
  static BC_INLINE void store_as(T* to, Pack<C, 2> pair) {
    store(to, convert_pack<T>(pair));
  }
};

// sums += a[first_row...] b^T
template <class S, class A, class B>
BC_INLINE void add_product_transposed(S& sums, const A& a, int first_row, const B& b) {
  using T = typename A::Element;
  constexpr int kDepth = A::kWidth;
  const int lane = threadIdx.x % kWarp;
  if constexpr (kHalf<T>) {
    BC_UNROLL for (int k = 0; k < kDepth; k += 16) {
      Pack<u32, 4> left[S::kM];
      BC_UNROLL for (int m = 0; m < S::kM; ++m) {
        left[m] = ptx::load_matrices(a.at(first_row + 16 * m + lane % 16, k + lane / 16 * 8));
      }
      BC_UNROLL for (int n = 0; n < S::kN; n += 2) {
        auto right = ptx::load_matrices(b.at(8 * n + lane / 16 * 8 + lane % 8, k + (lane & 8)));
        BC_UNROLL for (int m = 0; m < S::kM; ++m) {
          ptx::mma<T>(sums.parts[m][n], left[m], right[0], right[1]);
          ptx::mma<T>(sums.parts[m][n + 1], left[m], right[2], right[3]);
        }
      }
    }
  } else {
    _Pragma("unroll 4") for (int k = 0; k < kDepth; ++k) {
      S::each([&](int slot, int n, int i) {
        sums.at(slot, n, i) +=
            *a.at(first_row + S::row(slot), k) * convert<T>(*b.at(S::column(n) + i, k));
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
      Pack<u32, 4> left[S::kM];
      BC_UNROLL for (int m = 0; m < S::kM; ++m) left[m] = weights.template operand<T>(m, k);
      BC_UNROLL for (int n = 0; n < S::kN; n += 2) {
        auto right = ptx::load_matrices<true>(
            b.at(16 * k + lane % 16, first_column + 8 * n + lane / 16 * 8));
        BC_UNROLL for (int m = 0; m < S::kM; ++m) {
          ptx::mma<T>(sums.parts[m][n], left[m], right[0], right[1]);
          ptx::mma<T>(sums.parts[m][n + 1], left[m], right[2], right[3]);
        }
      }
    }
  } else {
    _Pragma("unroll 1") for (int holder = 0; holder < 4; ++holder) {
      W::each([&](int slot, int k, int j) {
        const auto weight = shuffle(weights.at(slot, k, j), (lane & ~3) + holder);
        const T* from = b.at(8 * k + 2 * holder + j, first_column);
        BC_UNROLL for (int n = 0; n < S::kN; ++n) {
          sums.at(slot, n, 0) += weight * convert<Wide<T>>(from[S::column(n)]);
          sums.at(slot, n, 1) += weight * convert<Wide<T>>(from[S::column(n) + 1]);
        }
      });
    }
  }
}

}  // namespace bc
