// What the backward pass on sm_90a shares with the passes before and after it.
#pragma once

#include "../tile/warpgroup_products.cuh"
#include "loaders.cuh"
#include "scores.cuh"
#include "tasks.cuh"

namespace bc {

// For each tile of Step queries, a Record and float32 sums of dq. Two warpgroups make dq^T, in
// blocks of 64 of its rows. They share the blocks if they can, and else the queries. The sums lie
// as the warps hold them, so that every access is a dense run of 16-byte packs.
template <int Step, int QkSize>
struct QuerySums {
  static constexpr int kStep = Step, kQk = QkSize, kWarps = 8, kAllBlocks = ceil_div(QkSize, 64);
  static constexpr bool kSharesBlocks = kAllBlocks % 2 == 0;
  using Part = tile::Accumulator<f32, kSharesBlocks ? kAllBlocks / 2 : kAllBlocks,
                                 kSharesBlocks ? Step : Step / 2>;
  static constexpr int kPacks = sizeof(Part) / 16;

  struct alignas(16) Record {
    Statistics<f32> rows[Step];
    f32 factors[Step];  // 1 / mass
    i32 large;          // whether any lse is
  };
  using Share = Pack<f32, 4>[kPacks][kWarp];

  Tiles<Step> tiles;
  Record* records;
  Share* sums;  // [tile][warp]; null if dq has a launch of its own

  BC_INLINE i32 number(const auto& a, const Place& at, i32 tile) const {
    const i32 lane = a.queries.offsets ? at.head : at.batch * a.heads + at.head;
    return lane * tiles.tiles + (a.queries.offsets ? at.queries.first / Step + at.batch : 0) + tile;
  }

  static BC_INLINE u32 first_column(u32 warp) {
    return kSharesBlocks ? warp / 4 * 64 * Part::kBlocks : 0;
  }
  static BC_INLINE u32 first_query(u32 warp) {
    return kSharesBlocks ? 0 : warp / 4 * Part::kColumns;
  }

  // Calls visit(k, the four values of pack k).
  static BC_INLINE void each_pack(Part& part, auto visit) {
    BC_UNROLL for (int k = 0; k < kPacks; ++k)
        visit(k, part.piece(k / Part::kPairs, k % Part::kPairs));
  }
};

}  // namespace bc
