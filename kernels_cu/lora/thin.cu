// x right and x^T left in one pass over x, for factors of at most Width columns.
//
// A block takes a band of x's rows by a strip of its columns, a tile at a time. Each warp has 16
// rows of a tile for the first product, and 16 columns for the second, so no sum crosses warps.
// Blocks leave partial sums, which padded_sums adds in a fixed order.
#include <ptx/overlap.cuh>

#include "../tile/warp_products.cuh"

namespace bc {

constexpr int kThinTile = 128, kThinThreads = kThinTile / 16 * kWarp;

// Rows of whole, aligned packs.
template <class T>
struct Lines {
  const T* data;
  i64 stride;

  // Starts copying from (top, left) on, with zeros beyond `rows` and `columns`.
  template <class Tile>
  BC_INLINE void fetch(Tile& tile, i32 top, i32 left, i32 rows, i32 columns) const {
    constexpr int kLanes = Tile::kWidth / Tile::kChunk, kAtOnce = kThinThreads / kLanes;
    const i32 line = threadIdx.x / kLanes, column = threadIdx.x % kLanes * Tile::kChunk;
    const T* from = data + (top + line) * stride + left + column;
    BC_UNROLL for (int i = 0; i < Tile::kLines; i += kAtOnce) {
      ptx::copy_async(tile.at(line + i, column), from + i * stride,
                      top + line + i < rows && left + column < columns);
    }
  }
};

template <class T>
struct ThinJob {
  struct Side {
    Lines<T> factor;
    f32* partials;  // null if this product is not wanted
  };
  Lines<T> x;
  Side right, left;
  i32 rows, columns, rank;
  u32 first_block;
};

// A warp's 16 rows of a tile, or of its transpose, as add_product takes them.
template <class Tile, bool Transposed>
struct Slab {
  const Tile& tile;

  template <class>
  BC_INLINE Pack<u32, 4> fragment(int, int k) const {
    const u32 index = Tile::template fragment_index<Transposed>(threadIdx.x / kWarp * 16, 16 * k);
    return ptx::load_matrices<Transposed>(tile.items + index);
  }
};

// `band` and `strip` count tiles.
template <class T, int Width, int MaxStrip, int Stages, int Capacity>
__global__ void __launch_bounds__(kThinThreads)
    thin_products(const __grid_constant__ Array<ThinJob<T>, Capacity> jobs, i32 band, i32 strip) {
  using Tile = tile::SharedTile<T, kThinTile, kThinTile>;
  using Sums = tile::WarpSums<f32, 16, Width>;
  struct Stage {
    Tile x;
    tile::SharedTile<T, kThinTile, Width, 2 * Width> right, left;
  };
  Stage* stages = ptx::dynamic_shared<Stage>();

  int number = 0;
  BC_UNROLL for (int i = 1; i < Capacity; ++i) number += blockIdx.x >= jobs[i].first_block;
  const ThinJob<T>& job = jobs[number];
  const i32 block = blockIdx.x - job.first_block, strips = ceil_div(job.columns, strip * kThinTile);
  const i32 top = block / strips * band * kThinTile, left = block % strips * strip * kThinTile;
  const i32 down = min(band, ceil_div(job.rows - top, kThinTile));
  const i32 across = min(strip, ceil_div(job.columns - left, kThinTile));

  i32 next_down = 0, next_across = 0;
  auto fetch = [&](Stage& stage) {
    if (next_down < down) {
      const i32 row = top + next_down * kThinTile, column = left + next_across * kThinTile;
      job.x.fetch(stage.x, row, column, job.rows, job.columns);
      if (job.right.partials) job.right.factor.fetch(stage.right, column, 0, job.columns, job.rank);
      if (job.left.partials) job.left.factor.fetch(stage.left, row, 0, job.rows, job.rank);
      if (++next_across == across) next_across = 0, ++next_down;
    }
    ptx::commit_copies();
  };
  auto write = [&](Sums& sums, f32* partials, i32 part, i32 first, i32 count) {
    first += threadIdx.x / kWarp * 16;
    auto row_at = [&](int i) {
      return partials && first + i < count ? partials + (i64(part) * count + first + i) * job.rank
                                           : nullptr;
    };
    sums.write(job.rank, row_at, [](int) { return 1.f; });
  };

  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();
  _Pragma("unroll 1") for (int i = 0; i < Stages - 1; ++i) fetch(stages[i]);
  Sums by_columns[MaxStrip] = {};
  u32 turn = 0;
  _Pragma("unroll 1") for (i32 i = 0; i < down; ++i) {
    Sums by_rows = {};
    BC_UNROLL for (int j = 0; j < MaxStrip; ++j) {
      if (j >= across) break;
      ptx::wait_for_copies<Stages - 2>();
      __syncthreads();
      fetch(stages[(turn + Stages - 1) % Stages]);
      const Stage& stage = stages[turn++ % Stages];
      Slab<Tile, false> rows{stage.x};
      Slab<Tile, true> columns{stage.x};
      if (job.right.partials) tile::add_product(by_rows, rows, stage.right);
      if (job.left.partials) tile::add_product(by_columns[j], columns, stage.left);
    }
    write(by_rows, job.right.partials, block % strips, top + i * kThinTile, job.rows);
  }
  BC_UNROLL for (int j = 0; j < MaxStrip; ++j) {
    if (j >= across) break;
    write(by_columns[j], job.left.partials, block / strips, left + j * kThinTile, job.columns);
  }
  ptx::wait_for_copies<0>();
}

}  // namespace bc
