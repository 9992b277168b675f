// Two ways for a block to make flash attention's products. Both leave their results in WarpSums.
//
// Operand        rows in shared memory, which fetch_rows fills
// shared<S>()    the block's shared memory
// await_tiles()  waits until all that the block has fetched can be multiplied
// score(meanwhile, {sums, a, b}...)   sums, which are zeros, become (the warp's rows of a) b^T
// gather({sums, weights, b}...)       sums += weights b
#pragma once

#include <ptx/wgmma.cuh>

#include "tiles.cuh"

namespace bc {

template <class S, class Left, class Right>
struct Factors {
  S& sums;
  Left& left;
  Right& right;
};

template <class S, class Left, class Right>
BC_INLINE Factors<S, Left, Right> product(S& sums, Left& left, Right& right) {
  return {sums, left, right};
}

// mma.sync, or plain loops. Each warp reads its own operands.
struct ByWarps {
  template <class T, int Rows, int Columns>
  using Operand = FastestTile<kHalf<T>, T, Rows, Columns>;

  template <class S>
  static BC_INLINE S& shared() {
    return *ptx::dynamic_shared<S>();
  }
  static BC_INLINE void await_tiles() {
    ptx::wait_for_copies<0>();
    __syncthreads();
  }
  static BC_INLINE void score(auto meanwhile, auto... all) {
    meanwhile();
    (add_product_transposed(all.sums, all.left, threadIdx.x / kWarp * 16 * all.sums.kM, all.right),
     ...);
  }
  static BC_INLINE void gather(auto... all) { (add_product(all.sums, all.left, all.right), ...); }
};

// wgmma, with 16 rows to a warp. Four warps read an operand once, while their threads go on.
struct ByWarpgroups {
  template <class T, int Rows, int Columns>
  using Operand = Panels<T, Rows, Columns>;

  template <class S>
  static BC_INLINE S& shared() {
    u8* memory = ptx::dynamic_shared<u8>();
    return *reinterpret_cast<S*>(memory + -u32(reinterpret_cast<u64>(memory)) % 1024);
  }
  static BC_INLINE void await_tiles() {
    ptx::wait_for_copies<0>();
    ptx::fence_async_proxy();
    __syncthreads();
  }
  static BC_INLINE void score(auto meanwhile, auto... all) {
    (ptx::pin(flat(all.sums)), ...);
    ptx::wgmma_fence();
    (start_scores(flat(all.sums), all.left, all.right), ...);
    ptx::wgmma_commit();
    meanwhile();
    ptx::wgmma_wait<0>(flat(all.sums)...);
  }
  static BC_INLINE void gather(auto... all) {
    (start_gathering(all.sums, all.left, all.right), ...);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>(flat(all.sums)...);
  }

 private:
  // The sums of Width columns, or of all, from `first`.
  template <int Width = 0, int Columns>
  static BC_INLINE auto& flat(WarpSums<f32, 16, Columns>& sums, int first = 0) {
    return reinterpret_cast<f32(&)[(Width ? Width : Columns) / 2]>(sums.parts[0][first / 8]);
  }

  template <bool MnMajor, class T, int Rows, int Columns>
  static BC_INLINE ptx::SharedMatrix<T, MnMajor, Rows> matrix(const Operand<T, Rows, Columns>& of,
                                                              u32 row, u32 column) {
    return {&of, u32(sizeof(T)) * of.unswizzled(row, column)};
  }

  template <class T, int ARows, int BRows, int Depth>
  static BC_INLINE void start_scores(f32 (&sums)[BRows / 2], Operand<T, ARows, Depth>& a,
                                     Operand<T, BRows, Depth>& b) {
    // The shuffle tells the compiler that a warp agrees, so descriptors stay in uniform registers.
    const u32 top = shuffle(threadIdx.x / 128, 0) * 64;
    BC_UNROLL for (int k = 0; k < Depth; k += 16) {
      ptx::wgmma(sums, matrix<false>(a, top, k), matrix<false>(b, 0, k), k > 0);
    }
  }

  template <class T, int Depth, int Columns>
  static BC_INLINE void start_gathering(WarpSums<f32, 16, Columns>& sums,
                                        WarpSums<f32, 16, Depth>& weights,
                                        Operand<T, Depth, Columns>& b) {
    constexpr int kWidth = Columns % 128 ? 64 : 128;
    Pack<u32, 4> left[Depth / 16];
    BC_UNROLL for (int k = 0; k < Depth / 16; ++k) {
      ptx::pin(left[k] = weights.template operand<T>(0, k));
    }
    ptx::pin(flat(sums));
    ptx::wgmma_fence();
    BC_UNROLL for (int k = 0; k < Depth / 16; ++k) {
      BC_UNROLL for (int n = 0; n < Columns; n += kWidth) {
        ptx::wgmma(flat<kWidth>(sums, n), left[k], matrix<true>(b, 16 * k, n));
      }
    }
  }
};

}  // namespace bc
