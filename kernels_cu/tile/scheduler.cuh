// Which tiles of a result a persistent block makes. A scheduler has:
//
// each(work)              calls work(task) for each of them; a whole warp calls it
// result_row(task, row)   where a row of the task's group goes
// kCluster                blocks that take neighbouring tiles in step, and share an operand
// kRagged                 whether many tiles lack most of their rows
// kDynamic                if it is there, only one warp of a block may call `each`
#pragma once

#include <base.cuh>

namespace bc::tile {

struct Span {
  i32 first, count;
};

// A tile of one group's product, which takes `rows` and `depth` of the operands' axes. In a cluster
// it may lie wholly outside the result.
struct Task {
  i32 group;
  Span rows, depth;
  i32 columns;
  i32 row, column;  // its first, within the group
  bool spoilt;      // by bad data: it has no depth, and its sums are NaN
};

// Tiles of Rows x Columns, in clusters of Down x Across.
template <int Rows, int Columns, int Down = 1, int Across = 1>
struct Grid {
  static constexpr int kCluster = Down * Across;

  static BC_INLINE u32 first() { return blockIdx.x / kCluster; }
  static BC_INLINE u32 stride() { return gridDim.x / kCluster; }
  static BC_INLINE u32 down(i32 rows) { return ceil_div<u32>(rows, Rows * Down); }
  static BC_INLINE u32 across(i32 columns) { return ceil_div<u32>(columns, Columns * Across); }
  static BC_INLINE u32 count(i32 rows, i32 columns) { return down(rows) * across(columns); }

  // This block's part of a group's cluster number n. Clusters go down bands, so that those which
  // run together share their operands in L2, and each band starts at the side where the last one
  // ended.
  static BC_INLINE Task place(Task task, u32 n) {
    constexpr u32 kBand = ceil_div(2048, Rows * Down);
    const u32 width = across(task.columns), band = n / (kBand * width);
    const u32 top = band * kBand, within = n - top * width;
    const u32 height = min(down(task.rows.count) - top, kBand), along = within / height;
    const u32 rank = blockIdx.x % kCluster;
    task.row = ((top + within % height) * Down + rank % Down) * Rows;
    task.column = ((band % 2 ? width - 1 - along : along) * Across + rank / Down) * Columns;
    return task;
  }
};

// A batch of products of one size.
template <class Grid>
struct Batch {
  static constexpr int kCluster = Grid::kCluster;
  static constexpr bool kRagged = false;
  i32 groups, rows, columns, depth;

  BC_INLINE void each(auto work) const {
    const u32 count = Grid::count(rows, columns);
    for (u32 n = Grid::first(); n < groups * count; n += Grid::stride()) {
      work(Grid::place({i32(n / count), {0, rows}, {0, depth}, columns}, n % count));
    }
  }
  BC_INLINE i32 result_row(const Task&, i32 row) const { return row; }
};

}  // namespace bc::tile
