// How a tile of one head's rows reaches shared memory, with zeros past its sequence's end. A loader
// has:
//
// kProducers                threads that call it, a warp or a warpgroup
// kArrivals                 that fill a stage
// locate(head, row)         what `fetch` needs; it may start loads, so it comes early
// fetch(tile, at, full)     starts the tile, and arrives; one that has written a note must lead
// acquire()                 what a consumer calls between the barrier and wgmma
#pragma once

#include "../tile/fetch_rows.cuh"
#include "../tile/loaders.cuh"
#include "../tile/roles.cuh"
#include "problem.cuh"

namespace bc {

// Whole panels, of which products may read only a part.
template <class T, int Lines, int Size>
using HeadTile = tile::SharedTile<T, Lines, ceil_div(Size, 64) * 64>;

// TMA, through a ragged map (tile/loaders.cuh) whose z steps by a common divisor of the strides. So
// z reaches any row of any head, and one kind of map serves every stride order, dense or packed.
template <bool OfKeys>
struct HeadBoxes {
  static constexpr int kProducers = kWarp, kArrivals = 1;
  ptx::TensorMap map;
  i32 batch_step, head_step, row_step;

  BC_INLINE ptx::Corner locate(const Place& at, i32 row) const {
    const auto [first, length] = OfKeys ? at.keys : at.queries;
    const i32 z = at.batch * batch_step + (OfKeys ? at.key_head : at.head) * head_step;
    return {0, tile::kFar - length + row, z + (first + length) * row_step, tile::kFar};
  }

  // `more` bytes are on their way to the same barrier.
  template <class Tile>
  BC_INLINE void fetch(Tile& tile, ptx::Corner at, ptx::Barrier& full, u32 more = 0) const {
    if (!ptx::elect_one()) return;
    full.arrive_expecting(sizeof tile + more);
    start(tile, 0, at, full);
  }
  template <class Tile>
  BC_INLINE void start(Tile& tile, u32 line, ptx::Corner at, ptx::Barrier& full) const {
    BC_UNROLL for (at.x = 0; at.x < Tile::kWidth; at.x += Tile::kPanel) {
      ptx::load_box(tile.items + Tile::unswizzled(line, at.x), map, at, full);
    }
  }

  template <class Tile>
  BC_INLINE void prefetch(const Tile&, ptx::Corner at) const {
    if (!ptx::elect_one()) return;
    BC_UNROLL for (at.x = 0; at.x < Tile::kWidth; at.x += Tile::kPanel) ptx::prefetch_box(map, at);
  }

  static BC_INLINE void acquire() {}
};

// Pages by TMA, in boxes of Lines that divide them. A page stands for a batch entry, and each lane
// looks up one box.
template <int Lines>
struct PagedBoxes {
  static constexpr int kProducers = kWarp, kArrivals = 1;
  HeadBoxes<true> boxes;

  BC_INLINE ptx::Corner locate(const auto& head, i32 row) const {
    row += threadIdx.x % kWarp * Lines;
    const auto [page, first] = head.page_of(row, Lines);
    const i32 count = page < 0 ? 0 : minimum(head.keys.length - row, Lines);
    return boxes.locate({maximum(page, 0), 0, head.key_head, {}, {first, count}}, 0);
  }

  template <class Tile>
  BC_INLINE void fetch(Tile& tile, ptx::Corner own, ptx::Barrier& full) const {
    if (ptx::elect_one()) full.arrive_expecting(sizeof tile);
    BC_UNROLL for (int box = 0; box < Tile::kLines / Lines; ++box) {
      const ptx::Corner at{0, shuffle(own.y, box), shuffle(own.z, box), tile::kFar};
      if (ptx::elect_one()) boxes.start(tile, box * Lines, at, full);
    }
  }

  static BC_INLINE void acquire() {}
};

// Pages of any size, by cp.async; FP8 is widened on the way. Of each 16 rows a warp copies 4, so
// each of its lanes looks up one row of a tile, which has at most 128.
template <class Stored>
struct PagedRows {
  static constexpr int kProducers = tile::kWarpgroup, kArrivals = kProducers + 1;
  Rows<const Stored> rows;
  i32 size;

  BC_INLINE const Stored* locate(const auto& head, i32 row) const {
    const i32 lane = threadIdx.x % kWarp;
    const Stored* own =
        head.key_row(rows, row + lane / 4 * 16 + tile::warp_in_group() * 4 + lane % 4);
    return ptx::reconverge(), own;
  }

  template <class Tile>
  BC_INLINE void fetch(Tile& tile, const Stored* own, ptx::Barrier& full) const {
    static_assert(Tile::kLines <= 128 && Tile::kLines % 16 == 0);
    if (tile::leads<kProducers>()) full.arrive();
    tile::fetch_rows<kProducers>(tile, size,
                                 [&](int r) { return shuffle(own, r / 16 * 4 + r % 4); });
    sizeof(Stored) == 1 ? full.arrive() : full.arrive_after_copies();
    ptx::reconverge();
  }

  static BC_INLINE void acquire() { ptx::fence_async_proxy(); }
};

}  // namespace bc
