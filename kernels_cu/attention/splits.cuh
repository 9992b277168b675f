// How decode attention shares out the keys.
//
// All sequences' key tiles are laid end to end, and each worker takes an equal share of them; as
// the shares are worked out on the device, one launch stays balanced for any ragged batch. A
// sequence that falls into several parts is finished by merge_splits.cu.
#pragma once

#include <block_scan.cuh>
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

// The results of the parts of split sequences, each in a slot.
struct Splits {
  f32* outputs;              // (slots, queries, value size), times the mass
  Pack<f32, 2>* statistics;  // (slots, queries): the log-sum-exp and the mass
  Pack<i32, 2>* slots;       // of each sequence: the first, and how many
};

// The keys that any of a sequence's queries sees. A bad length gives an `end` of -1, and NaN.
struct SeenKeys {
  i32 begin, end;
  // A sequence with no keys still has a tile, so that some worker writes its zeros.
  BC_INLINE i32 tiles(int step) const { return end > begin ? ceil_div(end - begin, step) : 1; }
};

// Keys `begin` to `end` of sequence b, which has `length`.
struct Part {
  i32 b, begin, end, length, slot;
  i32 parts;  // of the sequence if this is its first, and 0 otherwise
  BC_INLINE bool whole() const { return parts == 1; }
};

// Sequences are cut where the shares end, and worker w leaves its part of sequence b in slot b + w,
// which is its own because both only rise along the tiles.
//
// If Invariant, a sequence's own length alone decides its cuts: parts have `least_share` tiles, or
// as many more as keep them to `most_parts`. Each goes to the worker that has its first tile.
template <bool Invariant>
struct Shares {
  i32 batch, workers, least_share, most_parts;

  // By a whole warp. Calls visit(part) for each of the worker's parts, until it returns false.
  template <int Step>
  BC_INLINE void each_part(int worker, auto keys_of, auto visit) const {
    const int lane = threadIdx.x % kWarp;
    i64 all = 0;
    for (int b = lane; b < batch; b += kWarp) all += keys_of(b).tiles(Step);
    const i64 share = maximum(ceil_div<i64>(warp_reduce(all, Plus()), workers), i64(least_share));
    const i64 low = worker * share, high = low + share;

    // Each lane places one of 32 sequences among the tiles; those within the share then take turns.
    i64 passed = 0;
    for (int round = 0; round < batch && passed < high; round += kWarp) {
      const bool live = round + lane < batch;
      const SeenKeys own = live ? keys_of(round + lane) : SeenKeys{};
      const auto placed = warp_scan(i64(live ? own.tiles(Step) : 0), i64(0), Plus());
      const i64 start = passed + placed.before;
      passed += placed.total;
      u32 turns = __ballot_sync(kAllLanes, live && start < high && start + own.tiles(Step) > low);
      for (; turns; turns &= turns - 1) {
        const int holder = __ffs(turns) - 1, b = round + holder;
        const SeenKeys keys = shuffle(own, holder);
        const i64 first = shuffle(start, holder);
        const i32 tiles = keys.tiles(Step), from = maximum(low - first, i64(0)),
                  to = minimum(high - first, i64(tiles));
        auto part = [&](i32 tile, i32 count, i32 slot, i32 parts) -> Part {
          const i32 begin = keys.begin + tile * Step;
          return {b, begin, begin + minimum(count * Step, keys.end - begin), keys.end, slot, parts};
        };
        if constexpr (Invariant) {
          const i32 size = maximum(least_share, ceil_div(tiles, most_parts));
          for (i32 n = ceil_div(from, size); n * size < to; ++n) {
            const i32 parts = n ? 0 : ceil_div(tiles, size);
            if (!visit(part(n * size, size, b * most_parts + n, parts))) return;
          }
        } else {
          const i32 parts = from ? 0 : i32((first + tiles - 1) / share) - worker + 1;
          if (!visit(part(from, to - from, b + worker, parts))) return;
        }
      }
    }
  }
};

}  // namespace bc
