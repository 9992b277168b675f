// Three ways for a warpgroup to multiply tiles into Rows x Columns sums. Each has:
//
// Sums                   a warp's Accumulator, whose block i starts at (row(i), column())
// multiply(sums, a, top, b)   adds a's rows from `top` on, times b^T, for the first Blocks
// kAsync                 whether that may still be running when it returns
// wait<Pending>(sums)    waits until at most Pending calls are
#pragma once

#include <collective.cuh>

#include "accumulator.cuh"
#include "shared_tile.cuh"

namespace bc::tile {

constexpr int kWarpgroup = 4 * kWarp;

BC_INLINE u32 warp_in_group() { return threadIdx.x / kWarp % 4; }

// The shuffle tells the compiler that a warp agrees. Descriptors and TMA's operands stay in uniform
// registers only if they, and every branch around them, follow from such values.
template <class T>
BC_INLINE T uniform(const T& value) {
  return shuffle(value, 0);
}

// wgmma. A warp has 16 of each 64 rows. A product that does not accumulate needs no cleared sums.
template <class Sum, int Rows, int Columns>
struct WarpgroupMma {
  using Sums = Accumulator<Sum, Rows / 64, Columns>;
  static constexpr int kRows = Rows, kColumns = Columns;
  static constexpr bool kAsync = true;

  static BC_INLINE int row(int block, u32 warp = warp_in_group()) { return 64 * block + 16 * warp; }
  static BC_INLINE int column(u32 = 0) { return 0; }

  template <int Blocks = Sums::kBlocks, class A, class B>
  static BC_INLINE void multiply(Sums& sums, const A& a, u32 top, const B& b,
                                 bool accumulates = true) {
    ptx::wgmma_fence();
    BC_UNROLL for (int k = 0; k < A::kDepth; k += 2 * A::kChunk) {
      BC_UNROLL for (int i = 0; i < Blocks; ++i) {
        ptx::wgmma(sums.values[i], a.matrix(top + 64 * i, k), b.matrix(0, k), accumulates || k);
      }
    }
    ptx::wgmma_commit();
  }

  template <int Pending>
  static BC_INLINE void wait(Sums& sums) {
    if constexpr (Pending)
      ptx::wgmma_wait<Pending>();
    else
      ptx::wgmma_wait<0>(sums.values);
  }
};

// Each warp works alone, on 64 of the columns.
template <class Sum, int Rows, int Columns>
struct ByWarps {
  static constexpr int kRows = Rows, kColumns = Columns, kAcross = Columns / 64;
  static constexpr int kDown = 4 / kAcross;
  static constexpr bool kAsync = false;
  using Sums = Accumulator<Sum, Rows / kDown / 16, 64>;

  static BC_INLINE int row(int block, u32 warp = warp_in_group()) {
    return 16 * (kDown * block + warp % kDown);
  }
  static BC_INLINE int column(u32 warp = warp_in_group()) { return warp / kDown * 64; }

  template <int Pending>
  static BC_INLINE void wait(Sums&) {}
};

// An atom adds a fragment of 16 rows times one of 8, both 32 bytes deep, to a piece of the sums.
template <class T>
struct Halves {
  using Sum = f32;
  static BC_INLINE void multiply(f32 (&piece)[4], const Pack<u32, 4>& a, const Pack<u32, 2>& b) {
    ptx::mma<T>(piece, a, b[0], b[1]);
  }
};

// mma.sync.
template <class Atom, int Rows, int Columns>
struct WarpMma : ByWarps<typename Atom::Sum, Rows, Columns> {
  template <int Blocks = WarpMma::Sums::kBlocks, class A, class B>
  static BC_INLINE void multiply(typename WarpMma::Sums& sums, const A& a, u32 top, const B& b) {
    BC_UNROLL for (int k = 0; k < A::kDepth; k += 2 * A::kChunk) {
      Pack<u32, 4> right[4];
      BC_UNROLL for (int j = 0; j < 4; ++j) right[j] = b.fragment(WarpMma::column() + 16 * j, k);
      BC_UNROLL for (int i = 0; i < Blocks; ++i) {
        const Pack<u32, 4> left = a.fragment(top + WarpMma::row(i), k);
        BC_UNROLL for (int j = 0; j < 8; ++j) {
          Atom::multiply(sums.piece(i, j), left, {right[j / 2][j % 2], right[j / 2][j % 2 + 2]});
        }
      }
    }
  }
};

// IEEE float32, without tensor cores. A stage is summed on its own, since one running sum of
// thousands of terms would lose several times as much to rounding.
template <int Rows, int Columns>
struct LaneMma : ByWarps<f32, Rows, Columns> {
  using Sums = typename LaneMma::ByWarps::Sums;

  template <int Blocks = Sums::kBlocks, class A, class B>
  static BC_INLINE void multiply(Sums& sums, const A& a, u32 top, const B& b) {
    f32 stage[Blocks][32]{};
    _Pragma("unroll 4") for (int k = 0; k < A::kDepth; ++k) {
      BC_UNROLL for (int block = 0; block < Blocks; ++block) {
        const u32 first = top + LaneMma::row(block);
        const f32 left[2] = {*a.element(first + Sums::row(0), k),
                             *a.element(first + Sums::row(2), k)};
        BC_UNROLL for (int i = 0; i < 32; ++i) {
          const f32 right = *b.element(LaneMma::column() + Sums::column(i), k);
          stage[block][i] = fmaf(left[i / 2 % 2], right, stage[block][i]);
        }
      }
    }
    BC_UNROLL for (int block = 0; block < Blocks; ++block) {
      BC_UNROLL for (int i = 0; i < 32; ++i) sums.values[block][i] += stage[block][i];
    }
  }
};

}  // namespace bc::tile
