// The products of a warpgroup in Mamba-2, with 16 of a chunk's steps or of a part's lines to a
// warp.
#pragma once

#include "../tile/recurrence.cuh"

namespace bc {

template <class T, bool Wgmma>
struct GroupProducts : tile::Products<Wgmma> {
  using Element = T;
  using Real = Wide<T>;
  template <int Columns>
  using Sums = tile::WarpSums<Real, 16, Columns>;
  using Square = Sums<64>;
  template <int Width>
  using Tile = tile::FastestTile<kHalf<T>, T, 64, Width>;

  static BC_INLINE int first_row() { return 16 * tile::warp_in_group(); }
  static BC_INLINE auto own_rows(const auto& tile) { return rows_of(tile, first_row()); }
  static BC_INLINE Square read(const auto& side) {
    Square found;
    return GroupProducts::load(found, side), found;
  }

  // Makes tiles that were copied or stored ready for the whole block's products.
  static BC_INLINE void publish() { GroupProducts::fence(), __syncthreads(); }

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
};

}  // namespace bc
