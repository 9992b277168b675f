// Three ways for a block to multiply tiles into kRows x kColumns sums.
//
// kBusy       how many stages it may still be reading when multiply returns
// publish()   comes between a stage's arrival and the barrier before its use
// finish()    waits for the products
// each_pair   calls visit(row, column, two neighbouring sums)
#pragma once

#include <ptx/warpgroup.cuh>

#include <swizzled_tile.cuh>

namespace bc {

// mma.sync, in Down x Wide warps.
template <int Rows, int Columns, int Down, int Wide>
struct Warps {
  static constexpr int kRows = Rows, kColumns = Columns, kThreads = Down * Wide * kWarp, kBusy = 0;
  static constexpr int kHeight = Rows / Down, kWidth = Columns / Wide;
  f32 sums[kHeight / 16][kWidth / 8][4] = {};

  static BC_INLINE int top() { return threadIdx.x / kWarp % Down * kHeight; }
  static BC_INLINE int left() { return threadIdx.x / kWarp / Down * kWidth; }
  static BC_INLINE void publish() {}
  static BC_INLINE void finish() {}

  template <class T, bool A, bool B>
  BC_INLINE void multiply(const SwizzledTile<T, Rows, A>& a, const SwizzledTile<T, Columns, B>& b) {
    BC_UNROLL for (int k = 0; k < 64; k += 16) {
      Pack<u32, 4> right[kWidth / 16];
      BC_UNROLL for (int j = 0; j < kWidth / 16; ++j) right[j] = b.fragment(left() + 16 * j, k);
      BC_UNROLL for (int i = 0; i < kHeight / 16; ++i) {
        const auto rows = a.fragment(top() + 16 * i, k);
        BC_UNROLL for (int j = 0; j < kWidth / 8; ++j) {
          ptx::mma<T>(sums[i][j], rows, right[j / 2][j % 2], right[j / 2][j % 2 + 2]);
        }
      }
    }
  }

  BC_INLINE void each_pair(auto visit) {
    const int row = top() + threadIdx.x % kWarp / 4, column = left() + threadIdx.x % 4 * 2;
    BC_UNROLL for (int i = 0; i < kHeight / 8; ++i) {
      BC_UNROLL for (int j = 0; j < kWidth / 8; ++j) {
        const f32* pair = sums[i / 2][j] + i % 2 * 2;
        visit(row + 8 * i, column + 8 * j, pair[0], pair[1]);
      }
    }
  }
};

// wgmma, in two groups of four warps. A step's products run while the next one's are prepared.
struct Warpgroups {
  static constexpr int kRows = 128, kColumns = 256, kThreads = 256, kBusy = 1;
  f32 sums[128] = {};

  static BC_INLINE void publish() { ptx::publish_to_products(); }
  BC_INLINE void finish() { ptx::wait_for_products<0>(sums); }

  template <class T, bool A, bool B>
  BC_INLINE void multiply(const SwizzledTile<T, kRows, A>& a,
                          const SwizzledTile<T, kColumns, B>& b) {
    ptx::begin_products();
    BC_UNROLL for (int k = 0; k < 64; k += 16) {
      ptx::warpgroup_mma<T, A, B>(sums, a.at(threadIdx.x / 128 * 64, k), b.at(0, k));
    }
    ptx::commit_products();
    ptx::wait_for_products<kBusy>(sums);
  }

  BC_INLINE void each_pair(auto visit) {
    const int row = threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4,
              column = threadIdx.x % 4 * 2;
    BC_UNROLL for (int i = 0; i < 64; ++i) {
      visit(row + i % 2 * 8, column + i / 2 * 8, sums[2 * i], sums[2 * i + 1]);
    }
  }
};

// IEEE float32, 4 x 4 sums to a thread.
struct Lanes {
  static constexpr int kRows = 64, kColumns = 64, kThreads = 256, kBusy = 0;
  f32 sums[4][4] = {};

  static BC_INLINE int row(int i) { return threadIdx.x / 16 + 16 * i; }
  static BC_INLINE int column(int j) { return threadIdx.x % 16 * 2 + j / 2 * 32 + j % 2; }
  static BC_INLINE void publish() {}
  static BC_INLINE void finish() {}

  BC_INLINE void multiply(const auto& a, const auto& b) {
    _Pragma("unroll 8") for (int k = 0; k < 32; ++k) {
      BC_UNROLL for (int i = 0; i < 16; ++i) {
        sums[i / 4][i % 4] += *a.at(row(i / 4), k) * *b.at(column(i % 4), k);
      }
    }
  }

  BC_INLINE void each_pair(auto visit) {
    BC_UNROLL for (int i = 0; i < 16; i += 2) {
      visit(row(i / 4), column(i % 4), sums[i / 4][i % 4], sums[i / 4][i % 4 + 1]);
    }
  }
};

}  // namespace bc
