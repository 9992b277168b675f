// Chained products for one source on every GPU, as chunked recurrences need them. Each warp has 16
// rows of the sums.
#pragma once

#include "warp_products.cuh"
#include "warpgroup_products.cuh"

namespace bc::tile {

// Sums as a left operand: rounded for tensor cores, and as they are for plain loops.
template <class T, class Sums>
BC_INLINE auto as_operand(const Sums& sums) {
  if constexpr (kHalf<T>) {
    Fragments<T, Sums::kColumns> rounded;
    return rounded.round(sums), rounded;
  } else {
    return sums;
  }
}

// If Async, by wgmma: four warps with neighbouring rows then start each product together, and its
// sums and register operand are in use until a wait that names them.
template <bool Async>
struct Products {
  // sums += a b^T, with the operands of `multiply`.
  template <bool Adds = true, class S, class A, class B>
  static BC_INLINE void start(S& sums, A&& a, const B& b) {
    if constexpr (Async) {
      constexpr bool kShared = requires { a.tile; };
      if constexpr (Adds) pin(sums);
      pin(a), ptx::wgmma_fence();
      BC_UNROLL for (int k = 0; k < B::kDepth; k += 16) {
        const auto right = matrix<B::kMajor>(b.tile, b.first, k);
        if constexpr (kShared)
          ptx::wgmma(sums.values[0], first_64(a, k), right, Adds || k);
        else
          ptx::wgmma(sums.values[0], a.at(k), right, Adds || k);
      }
      ptx::wgmma_commit();
    } else {
      if constexpr (!Adds) sums.fill(0);
      multiply(sums, a, b);
    }
  }
  // sums = a b^T. Where sums are cleared instead, ptxas waits for their product at once.
  static BC_INLINE void start_anew(auto& sums, auto&& a, const auto& b) {
    start<false>(sums, a, b);
  }

  // Until at most Pending products are unfinished.
  template <int Pending = 0>
  static BC_INLINE void wait(auto&... done) {
    if constexpr (Async) ptx::wgmma_wait<Pending>(), (pin(done), ...);
  }

  // Sums from a Side of a tile and to one, with its k as their columns from `first` on.
  template <class S, class From>
  static BC_INLINE void load(S& sums, const From& side, int first = 0) {
    using T = typename From::Element;
    if constexpr (kHalf<T>) {
      BC_UNROLL for (int k = 0; k < S::kColumns; k += 16) {
        const auto eight = convert_pack<f32>(bit_cast<Pack<T, 8>>(side.matrices(0, first + k)));
        BC_UNROLL for (int i = 0; i < 8; ++i) sums.values[0][k / 2 + i] = eight[i];
      }
    } else {
      S::each([&](int slot, int n, int i) {
        sums.at(slot, n, i) = *side.at(S::slot_row(slot), first + S::pair_column(n) + i);
      });
    }
  }
  template <class S, class To>
  static BC_INLINE void save(const To& side, S& sums, int first = 0) {
    using T = typename To::Element;
    if constexpr (Async) {
      BC_UNROLL for (int k = 0; k < S::kColumns; k += 16) {
        ptx::store_matrices<To::kMn>(const_cast<T*>(side.template matrix_row<false>(0, first + k)),
                                     sums.template fragment<T>(0, k / 16));
      }
    } else {
      S::each([&](int slot, int n, int i) {
        *const_cast<T*>(side.at(S::slot_row(slot), first + S::pair_column(n) + i)) =
            convert<T>(sums.at(slot, n, i));
      });
    }
  }

  // Between ordinary writes of a tile, or a barrier that has acquired them, and its products.
  static BC_INLINE void fence() {
    if constexpr (Async) ptx::fence_async_proxy();
  }

 private:
  template <class A>
  static BC_INLINE auto first_64(const A& a, int k) {
    return matrix<A::kMajor>(a.tile, a.first & -64, k);
  }
  template <class Operand, int Count>
  static BC_INLINE void pin(Operand (&several)[Count]) {
    BC_UNROLL for (auto& each : several) pin(each);
  }
  static BC_INLINE void pin(auto& operand) {
    if constexpr (requires { operand.values; }) ptx::pin(operand.values);
    if constexpr (requires { operand.words; }) ptx::pin(operand.words);
  }
};

}  // namespace bc::tile
