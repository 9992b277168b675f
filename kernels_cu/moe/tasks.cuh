// Which tile of which group a block makes, from bounds that are on the device.
#pragma once

#include <collective.cuh>

namespace bc {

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
    _Pragma("unroll 1") for (i32 g = threadIdx.x % kWarp; g < count; g += kWarp) {
      const i32 first = g ? ends[g - 1] : 0, end = ends[g];
      if (end < first || end > length) bad = true, culprit = end;
    }
    if (bad) disordered.raise(culprit);
    return !__any_sync(kAllLanes, bad);
  }

  struct Span {
    i32 first, count;
  };
  BC_INLINE Span span(i32 g) const {
    if (g >= count + closes) return {};
    const i32 first = g || resumes ? ends[g - 1] : 0, end = g < count ? ends[g] : length;
    return {first, end - first};
  }
};

// The depth of every task if the bounds are bad: it sums nothing, and its results are NaN.
constexpr i32 kSpoiltDepth = -1;

// A block's work: part of one group's matrices.
struct Task {
  i32 group, first_row, rows, first_column, first_k, depth;
  i64 result;  // which of the output's matrices
};

// Tiles go down bands of 16, so that blocks which run together share their operands in L2.
template <class Engine>
BC_INLINE Task place(Task whole, u32 tile, u32 across) {
  constexpr u32 kBand = 16;
  const u32 down = ceil_div(whole.rows, Engine::kRows), top = tile / (kBand * across) * kBand;
  const u32 within = tile - top * across, height = down - top < kBand ? down - top : kBand;
  const i32 above = (top + within % height) * Engine::kRows;
  whole.first_row += above, whole.rows -= above;
  whole.first_column = within / height * Engine::kColumns;
  return whole;
}

// The groups divide the rows. Every warp counts their tiles, 32 groups at a time, until it passes
// `tile`. A tile beyond the last gets no rows.
template <class Engine>
BC_INLINE Task task_among_rows(const Groups& groups, bool ascend, i32 depth, u32 across, u32 tile) {
  if (!ascend) {
    if (tile >= ceil_div(groups.length, Engine::kRows) * across) return {};
    return place<Engine>({0, 0, groups.length, 0, 0, kSpoiltDepth}, tile, across);
  }
  const int lane = threadIdx.x % kWarp;
  for (i32 base = 0; base <= groups.count; base += kWarp) {
    const auto span = groups.span(base + lane);
    const u32 own = ceil_div(span.count, Engine::kRows) * across;
    u32 through = own;
    BC_UNROLL for (int delta = 1; delta < kWarp; delta *= 2) {
      const u32 before = shuffle_up(through, delta);
      if (lane >= delta) through += before;
    }
    if (const u32 past = __ballot_sync(kAllLanes, tile < through)) {
      const i32 owner = __ffs(past) - 1, group = base + owner;
      const auto [first, count] = shuffle(span, owner);
      const Task whole = {group, first, count, 0, 0, group < groups.count ? depth : 0};
      return place<Engine>(whole, tile - shuffle(through - own, owner), across);
    }
    tile -= shuffle(through, kWarp - 1);
  }
  return {};
}

// The groups divide the summed axis, and each has a result of its own.
template <class Engine>
BC_INLINE Task task_among_depths(const Groups& groups, bool ascend, i32 rows, u32 across) {
  const u32 tiles = ceil_div(rows, Engine::kRows) * across;
  const i32 group = blockIdx.x / tiles;
  const auto [first, count] = ascend ? groups.span(group) : Groups::Span{0, kSpoiltDepth};
  return place<Engine>({0, 0, rows, 0, first, count, group}, blockIdx.x % tiles, across);
}

// Row r of the product reads row sources[r] of a, and goes to row t = targets[r] of the output,
// times weights[t]. A row of no group is zeros times blanks[t], whatever its weight. Each may be
// null.
struct Routing {
  const i32 *sources, *targets;
  const f32 *weights, *blanks;

  BC_INLINE i32 target(i32 row) const { return targets ? targets[row] : row; }
  BC_INLINE f32 weight(const Task& task, i32 target) const {
    const f32* factors = task.depth ? weights : blanks;
    return task.depth == kSpoiltDepth ? Fault::poison() : factors ? factors[target] : 1;
  }
};

}  // namespace bc
