// The products of a warpgroup, with 16 of 64 rows to a warp, on any GPU and in any float: by wgmma,
// by mma.sync or in plain loops. A product's registers may be used only after `wait`.
#pragma once

#include "../tile/warp_products.cuh"
#include "../tile/warpgroup_products.cuh"

namespace bc {

template <class T, bool Wgmma>
struct GroupProducts {
  using Element = T;
  using Real = Wide<T>;
  template <int Columns>
  using Sums = tile::WarpSums<Real, 16, Columns>;
  using Square = Sums<64>;
  template <int Width>
  using Tile = tile::FastestTile<kHalf<T>, T, 64, Width>;

  struct Rounded : tile::Fragments<T, 64> {
    Rounded() = default;
    BC_INLINE Rounded(const Square& sums) { this->round(sums); }
    // Takes these from the sums that they were rounded from.
    BC_INLINE Square& residuals(Square& sums) const {
      BC_UNROLL for (int i = 0; i < 32; ++i) {
        sums.values[0][i] -= convert_element<f32>(bit_cast<Pack<T, 2>>(this->words[i / 2]), i % 2);
      }
      return sums;
    }
    template <class>
    BC_INLINE Pack<u32, 4> fragment(int, int k) const {
      return this->at(16 * k);
    }
  };
  using Left = If<kHalf<T>, Rounded, Square>;

  static BC_INLINE int first_row() { return 16 * tile::warp_in_group(); }

  // Makes tiles that were copied or stored ready for the whole block's products.
  static BC_INLINE void publish() {
    if constexpr (Wgmma) ptx::fence_async_proxy();
    __syncthreads();
  }

  // Turn t's tiles are stage t % Stages of a ring, and fetch(t) copies them as one group. Each turn
  // calls both of these.
  template <int Stages>
  static BC_INLINE void await_stage(i32 turn, auto fetch) {
    if constexpr (Stages == 1) __syncthreads(), fetch(turn);
    ptx::wait_for_copies<(Stages > 1 ? Stages - 2 : 0)>();
    publish();
  }
  template <int Stages>
  static BC_INLINE void refill_stage(i32 turn, auto fetch) {
    if constexpr (Stages > 1) fetch(turn + Stages - 1);
  }

  // sums = a b^T
  template <class A>
  static BC_INLINE void multiply_transposed(Square& sums, const A& a, const A& b) {
    if constexpr (Wgmma)
      tile::start_product_transposed<A::kWidth>(sums, a, 0, b);
    else
      sums = {}, add_product_transposed(sums, a, first_row(), b);
  }

  // sums += left b
  static BC_INLINE void accumulate(auto& sums, Left& left, const auto& b) {
    if constexpr (Wgmma)
      start_product(sums, left, b);
    else
      add_product(sums, left, b);
  }

  // The same for a left operand that is the sum of its pieces.
  template <int Count>
  static BC_INLINE void accumulate(auto& sums, Left (&pieces)[Count], const auto& b) {
    if constexpr (Wgmma) {
      ptx::pin(sums.values), pin(pieces);
      ptx::wgmma_fence();
      BC_UNROLL for (int k = 0; k < 64 * Count; k += 16) {
        ptx::wgmma(sums.values[0], pieces[k / 64].at(k % 64),
                   tile::matrix<tile::kMnMajor>(b, 0, k % 64));
      }
      ptx::wgmma_commit();
    } else {
      BC_UNROLL for (Left& piece : pieces) add_product(sums, piece, b);
    }
  }

  // Waits until at most Pending products are unfinished. `done` are the others' sums and Lefts.
  template <int Pending>
  static BC_INLINE void wait(auto&... done) {
    if constexpr (Wgmma) ptx::wgmma_wait<Pending>(), (pin(done), ...);
  }

  // The warp's rows of a tile, or of its transpose.
  template <bool Transposed = false>
  static BC_INLINE Square read(const Tile<64>& tile) {
    Square found;
    if constexpr (kHalf<T>) {
      BC_UNROLL for (int k = 0; k < 4; ++k) {
        const u32 at = tile.template fragment_index<Transposed>(first_row(), 16 * k);
        const auto eight = bit_cast<Pack<T, 8>>(ptx::load_matrices<Transposed>(tile.items + at));
        BC_UNROLL for (int i = 0; i < 8; ++i) {
          found.values[0][8 * k + i] = convert_element<f32>(eight, i);
        }
      }
    } else {
      Square::each([&](int slot, int n, int i) {
        const int row = first_row() + Square::slot_row(slot), column = Square::pair_column(n) + i;
        found.at(slot, n, i) = Transposed ? *tile.at(column, row) : *tile.at(row, column);
      });
    }
    return found;
  }

  template <int Width>
  static BC_INLINE void write(Tile<Width>& tile, Sums<Width>& sums) {
    if constexpr (Wgmma) {
      BC_UNROLL for (int k = 0; k < Width / 16; ++k) {
        const u32 at = tile.template fragment_index<false>(first_row(), 16 * k);
        ptx::store_matrices(tile.items + at, sums.template fragment<T>(0, k));
      }
    } else {
      sums.each([&](int slot, int n, int i) {
        const Pack<Real, 2> pair{{sums.at(slot, n, 0), sums.at(slot, n, 1)}};
        T* to = tile.at(first_row() + sums.slot_row(slot), sums.pair_column(n));
        if (!i) store(to, convert_pack<T>(pair));
      });
    }
  }

 private:
  static BC_INLINE void pin(auto& operand) {
    if constexpr (requires { operand.words; }) {
      ptx::pin(operand.words);
    } else if constexpr (requires { operand.values; }) {
      ptx::pin(operand.values);
    } else {
      BC_UNROLL for (auto& piece : operand) pin(piece);
    }
  }
};

}  // namespace bc
