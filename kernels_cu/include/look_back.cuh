// A scan across the blocks of one launch, in a fixed order, so that floats repeat bit for bit.
//
// Tiles are the leaves of a tree of radix 32, and the last tile under a node publishes the node's
// total. What precedes a tile is the earlier siblings of its ancestors, which one warp a level
// reads at once. No chain of waits is longer than the tree is deep. A tile waits only for earlier
// ones, so tile numbers must rise with blockIdx.x, the order in which blocks start.
#pragma once

#include <block_scan.cuh>

namespace bc {

// Starts as zeros. Each word travels with its own flag in one 64-bit access, so no fence is needed.
template <class T>
struct Mailbox {
  volatile u64 words[(sizeof(T) + 3) / 4];

  BC_INLINE void post(const T& value) {
    move_words(value, [&](u32 word, int i) {
      words[i] = 1ull << 32 | word;
      return word;
    });
  }
  BC_INLINE T await() const {
    return move_words(T{}, [&](u32, int i) {
      u64 word;
      while (!(word = words[i])) __nanosleep(32);
      return u32(word);
    });
  }
};

// The combination of the totals of tiles 0 to tile - 1. `nodes` holds the tree level by level, with
// tiles >> 5 * level nodes on each. The whole block, of 8 warps or more, calls it once.
template <class T, class Combine>
BC_INLINE T look_back(T total, T identity, Combine combine, u32 tile, u32 tiles,
                      Mailbox<T>* nodes) {
  constexpr int kDigit = 5, kMaxLevels = 7;
  __shared__ T of_level[kMaxLevels];
  const int level = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int levels = ceil_div(32 - __clz(tile), kDigit);
  if (threadIdx.x == 0) nodes[tile].post(total);
  if (level < levels) {
    for (int below = 0; below < level; ++below) nodes += tiles >> kDigit * below;
    const u32 node = tile >> kDigit * level, elders = node % kWarp;
    const bool closes = __ffs(~tile) > kDigit * (level + 1);  // it is its parent's last tile
    T sibling = lane < elders + closes ? nodes[node - elders + lane].await() : identity;
    Scanned<T> siblings = warp_scan(sibling, identity, combine);
    if (lane == elders) {
      if (closes) nodes[(tiles >> kDigit * level) + node / kWarp].post(siblings.total);
      of_level[level] = siblings.before;
    }
  }
  __syncthreads();
  T before = identity;
  for (int above = levels; above--;) before = combine(before, of_level[above]);
  return before;
}

}  // namespace bc
