// Schedulers for groups whose bounds are on the device.
#pragma once

#include <collective.cuh>

#include "scheduler.cuh"

namespace bc::tile {

// Group g spans [ends[g - 1], ends[g]) of an axis. The first starts at 0, unless it `resumes`.
// If it `closes`, one more group takes what is left of the axis. Bounds that our own kernel made
// are `trusted`.
struct Groups {
  const i32* ends;
  i32 count, length;
  bool resumes, closes, trusted;
  Fault disordered;

  // A whole warp calls it. Bounds that do not ascend within the axis divide nothing.
  BC_INLINE bool ascend() const {
    if (trusted) return true;
    bool bad = false;
    i32 culprit = 0;
    _Pragma("unroll 4") for (i32 g = threadIdx.x % kWarp; g < count; g += kWarp) {
      const i32 first = g ? ends[g - 1] : 0, end = ends[g];
      if (end < first || end > length) bad = true, culprit = end;
    }
    if (bad) disordered.raise(culprit);
    return !__any_sync(kAllLanes, bad);
  }

  BC_INLINE Span span(i32 g) const {
    if (g >= count + closes) return {};
    const i32 first = g || resumes ? ends[g - 1] : 0, end = g < count ? ends[g] : length;
    return {first, end - first};
  }
};

// The groups divide the rows, and row r goes to targets[r], unless that is null. The closing group
// sums nothing.
template <class Grid>
struct RowGroups {
  static constexpr int kCluster = Grid::kCluster;
  static constexpr bool kRagged = true;
  Groups groups;
  const i32* targets;
  i32 columns, depth;

  // The warp walks the groups once, 32 at a time. A lane counts the tiles through its own.
  BC_INLINE void each(auto work) const {
    each(work, [](u32 n) { return n + Grid::stride(); });
  }
  BC_INLINE void each(auto work, auto next) const {
    const i32 lane = threadIdx.x % kWarp;
    const bool spoilt = !groups.ascend();
    u32 n = Grid::first(), passed = 0;  // the tiles of the groups before `base`
    for (i32 base = 0; base <= groups.count; base += kWarp) {
      const Span own = spoilt ? Span{0, base + lane ? 0 : groups.length} : groups.span(base + lane);
      u32 through = Grid::count(own.count, columns);
      BC_UNROLL for (int delta = 1; delta < kWarp; delta *= 2) {
        const u32 before = shuffle_up(through, delta);
        if (lane >= delta) through += before;
      }
      through += passed;
      for (; const u32 past = __ballot_sync(kAllLanes, n < through); n = next(n)) {
        const i32 owner = __ffs(past) - 1, group = base + owner;
        const Span rows = shuffle(own, owner);
        const i32 summed = spoilt || group == groups.count ? 0 : depth;
        work(Grid::place({group, rows, {0, summed}, columns, 0, 0, spoilt},
                         n + Grid::count(rows.count, columns) - shuffle(through, owner)));
      }
      passed = shuffle(through, kWarp - 1);
    }
  }

  BC_INLINE i32 result_row(const Task& task, i32 row) const {
    return targets ? targets[task.rows.first + row] : task.rows.first + row;
  }
};

// Tiles at a group's end take less time, so blocks that stride through the tiles drift apart, and
// no longer share operands in L2. Here each takes the next in order.
template <class Grid>
struct DynamicRowGroups : RowGroups<Grid> {
  static_assert(Grid::kCluster == 1);
  static constexpr bool kDynamic = true;
  u32* taken;  // starts at 0

  BC_INLINE void each(auto work) const {
    RowGroups<Grid>::each(work, [this](u32) {
      return Grid::stride() + shuffle(threadIdx.x % kWarp ? 0 : atomicAdd(taken, 1), 0);
    });
  }
};

// The groups divide the summed axis, and each has a result of its own.
template <class Grid>
struct DepthGroups {
  static constexpr int kCluster = Grid::kCluster;
  static constexpr bool kRagged = false;
  Groups groups;
  i32 rows, columns;

  BC_INLINE void each(auto work) const {
    const bool spoilt = !groups.ascend();
    Batch<Grid>{groups.count, rows, columns}.each([&](Task task) {
      task.spoilt = spoilt;
      if (!spoilt) task.depth = groups.span(task.group);
      work(task);
    });
  }
  BC_INLINE i32 result_row(const Task&, i32 row) const { return row; }
};

}  // namespace bc::tile
