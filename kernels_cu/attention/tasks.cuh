// How the persistent kernels of attention share out their work. Only a block's producer knows the
// layout, the band and the mask: it posts each task, and a note with each step.
#pragma once

#include "../tile/roles.cuh"
#include "../tile/uniform_pipeline.cuh"
#include "problem.cuh"

namespace bc {

// A tile of one head's queries or keys, from row `first` of its sequence.
struct Task {
  Place place;
  i32 first;
  enum State : i32 { kEnd, kLive, kEmpty } state;
};

// Numbers the tiles of Rows of one side. A lane is one head of one batch entry or, if sequences are
// packed, of them all. Sequence b's tiles then start at number offsets[b] / Rows + b, which leaves
// at most one unused for each.
template <int Rows>
struct Tiles {
  i32 lanes, tiles, heads, head_step;

  // By a whole warp.
  BC_INLINE Task task(const auto& a, const Sequences& side, i32 lane, i32 tile) const {
    i32 batch = lane / heads;
    if (side.offsets) {
      for (i32 count = a.batches; count > 1;) {  // a search that cuts its range in 32
        const i32 step = ceil_div(count, kWarp), own = batch + threadIdx.x % kWarp * step;
        const bool reached =
            own > batch && own < batch + count && side.first(own) / Rows + own <= tile;
        const i32 passed = __popc(__ballot_sync(kAllLanes, reached)) * step;
        batch += passed, count = minimum(step, count - passed);
      }
      tile -= side.first(batch) / Rows + batch;
    }
    const bool live = tile >= 0 && tile * Rows < side.of(batch).length;
    return {a.place(batch, lane % heads * head_step), tile * Rows,
            live ? Task::kLive : Task::kEmpty};
  }
};

// Blocks draw tasks from a counter, longest first: under a causal mask those are a head's last
// queries, or its first keys. That order holds within each section of lanes, whose operands fit in
// L2 together. With no counter, the blocks take turns.
template <int Rows, bool OfKeys>
struct Schedule {
  Tiles<Rows> all;
  i32 section;
  u32* counter;

  // Calls work(task) for each of the block's tasks. A whole warp calls it.
  BC_INLINE void each(const auto& a, auto work) const {
    // The compiler would share an atomicAdd among the lanes, and so wait for it at once.
    auto draw = [&](u32 own_turn) {
      return counter && threadIdx.x % kWarp == 0 ? atomicInc(counter, 1 << 30) : own_turn;
    };
    const i32 count = all.lanes * all.tiles, span = section * all.tiles;
    for (i32 n = tile::uniform(draw(blockIdx.x)); n < count;) {
      const i32 next = draw(n + gridDim.x);  // its latency passes during the task
      const i32 top = n / span * section, height = minimum(section, all.lanes - top);
      const i32 tile = n % span / height, lane = top + n % span % height;
      const Task task =
          all.task(a, OfKeys ? a.keys : a.queries, lane, OfKeys ? tile : all.tiles - 1 - tile);
      if (tile::uniform(task.state) == Task::kLive) work(tile::uniform(task));
      n = tile::uniform(next);
    }
  }
};

// Tasks on their way to the warps that read them.
struct Tasks : tile::Pipeline<Task, 4> {
  BC_INLINE void post(u32 n, const Task& task) {
    Task& slot = acquire(n);
    if (ptx::elect_one()) slot = task, full(n).arrive();
  }
  BC_INLINE Task::State state(u32 n) { return tile::uniform(wait(n).state); }
};

// A step: a number, and two flags. Bit-fields would be moved byte by byte.
struct Note {
  u32 word;

  static BC_INLINE Note of(u32 number, bool masked, bool last) {
    return {4 * number + 2 * masked + last};
  }
  BC_INLINE i32 number() const { return word / 4; }
  BC_INLINE bool is_masked() const { return word & 2; }
  BC_INLINE bool is_last() const { return word & 1; }
};

// The other side's tiles that a task meets, as a count up or down.
template <bool Masks, int Direction>
struct Walk {
  i32 at, left;
  Coverage coverage = kAll;

  // Each tile of `step` rows has `each` numbers.
  BC_INLINE Walk(const auto& band, i32 step, i32 each = 1) {
    const i32 first = band.first / step * each,
              end = band.first < band.end ? ceil_div(band.end, step) * each : first;
    at = Direction > 0 ? first - 1 : end, left = end - first;
  }

  // Moves to the next number whose coverage_of is not kNone, if there is one. A whole warp calls
  // it.
  BC_INLINE bool advance(auto coverage_of) {
    for (; Masks && left > 0; move(kWarp)) {
      const i32 own = 1 + threadIdx.x % kWarp;
      const Coverage found = own <= left ? coverage_of(at + own * Direction) : kNone;
      if (const i32 steps = __ffs(__ballot_sync(kAllLanes, found != kNone)))
        return move(steps), coverage = shuffle(found, steps - 1), true;
    }
    return move(1), left >= 0;
  }

 private:
  BC_INLINE void move(i32 steps) { at += steps * Direction, left -= steps; }
};

}  // namespace bc
