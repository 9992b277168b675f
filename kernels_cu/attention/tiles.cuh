// The tiles of flash attention, and the two warp-wide products that all its passes are made of.
// 16-bit floats run on tensor cores; f32 and f64 run plain loops over the same layout.
#pragma once

#include <collective.cuh>
#include <math.cuh>
#include <ptx/tensor_core.cuh>

namespace bc {

// Rows in shared memory. Sixteen bytes of padding put any eight neighbours in different banks.
template <class T, int Rows, int Columns>
struct alignas(16) Tile {
  static constexpr int kVec = 16 / sizeof(T), kColumns = Columns;
  T rows[Rows][Columns + kVec];

  // Starts copying row_at(r), which is null past the end, to each row r. The rest reads as zero.
  template <int Threads>
  BC_INLINE void fetch(int columns, auto row_at) {
    constexpr int kPacks = Columns / kVec, kLanes = kPacks % 8 ? 4 : 8, kStep = Threads / kLanes;
    BC_UNROLL for (int i = 0; i < ceil_div(Rows, kStep); ++i) {
      const int r = i * kStep + threadIdx.x / kLanes;
      if (Rows % kStep && r >= Rows) break;
      const T* from = row_at(r);
      BC_UNROLL for (int k = 0; k < kPacks / kLanes; ++k) {
        const int c = (k * kLanes + threadIdx.x % kLanes) * kVec;
        ptx::copy_async(&rows[r][c], from + c, from && c < columns);
      }
    }
  }
};

// A warp's Rows x Columns sums, in the layout of mma's result. A lane holds two rows in each 16,
// its "slots", and two neighbouring columns in each 8.
template <class C, int Rows, int Columns>
struct Sums {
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

  // Writes scale(slot) times each row to row_at(row), unless that is null.
  BC_INLINE void write(int columns, auto row_at, auto scale) {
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
template <class T, class S, int ARows, int BRows, int Depth>
BC_INLINE void add_product_transposed(S& sums, const Tile<T, ARows, Depth>& a, int first_row,
                                      const Tile<T, BRows, Depth>& b) {
  const int lane = threadIdx.x % kWarp;
  if constexpr (kHalf<T>) {
    BC_UNROLL for (int k = 0; k < Depth; k += 16) {
      Pack<u32, 4> left[S::kM];
      BC_UNROLL for (int m = 0; m < S::kM; ++m) {
        left[m] = ptx::load_matrices(&a.rows[first_row + 16 * m + lane % 16][k + lane / 16 * 8]);
      }
      BC_UNROLL for (int n = 0; n < S::kN; n += 2) {
        auto right = ptx::load_matrices(&b.rows[8 * n + lane / 16 * 8 + lane % 8][k + (lane & 8)]);
        BC_UNROLL for (int m = 0; m < S::kM; ++m) {
          ptx::mma<T>(sums.parts[m][n], left[m], right[0], right[1]);
          ptx::mma<T>(sums.parts[m][n + 1], left[m], right[2], right[3]);
        }
      }
    }
  } else {
    _Pragma("unroll 4") for (int k = 0; k < Depth; ++k) {
      S::each([&](int slot, int n, int i) {
        sums.at(slot, n, i) += a.rows[first_row + S::row(slot)][k] * b.rows[S::column(n) + i][k];
      });
    }
  }
}

// sums += weights b[:, first_column...]. Two neighbouring 16 x 8 results are laid out as one 16 x
// 16 left operand is, so the weights never leave their registers.
template <class T, class S, class W, int Depth, int Columns>
BC_INLINE void add_product(S& sums, W& weights, const Tile<T, Depth, Columns>& b,
                           int first_column = 0) {
  const int lane = threadIdx.x % kWarp;
  if constexpr (kHalf<T>) {
    BC_UNROLL for (int k = 0; k < Depth / 16; ++k) {
      Pack<u32, 4> left[S::kM];
      BC_UNROLL for (int m = 0; m < S::kM; ++m) {
        BC_UNROLL for (int word = 0; word < 4; ++word) {
          const f32* pair = weights.parts[m][2 * k + word / 2] + word % 2 * 2;
          left[m][word] = T::pair(pair[0], pair[1]);
        }
      }
      BC_UNROLL for (int n = 0; n < S::kN; n += 2) {
        auto right = ptx::load_matrices<true>(
            &b.rows[16 * k + lane % 16][first_column + 8 * n + lane / 16 * 8]);
        BC_UNROLL for (int m = 0; m < S::kM; ++m) {
          ptx::mma<T>(sums.parts[m][n], left[m], right[0], right[1]);
          ptx::mma<T>(sums.parts[m][n + 1], left[m], right[2], right[3]);
        }
      }
    }
  } else {
    _Pragma("unroll 1") for (int holder = 0; holder < 4; ++holder) {
      W::each([&](int slot, int k, int j) {
        const T weight = shuffle(weights.at(slot, k, j), (lane & ~3) + holder);
        const T* from = b.rows[8 * k + 2 * holder + j] + first_column;
        BC_UNROLL for (int n = 0; n < S::kN; ++n) {
          sums.at(slot, n, 0) += weight * from[S::column(n)];
          sums.at(slot, n, 1) += weight * from[S::column(n) + 1];
        }
      });
    }
  }
}

}  // namespace bc
