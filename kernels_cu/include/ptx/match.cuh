// Finding the lanes of a warp that hold the same value.
#pragma once

#include <base.cuh>

namespace bc::ptx {

// The lanes whose `value` has the same low byte as this one's. One vote a bit takes constant time;
// match.any takes a step for each distinct value.
BC_INLINE u32 match_byte(u32 value) {
  u32 peers = kAllLanes;
  BC_UNROLL for (int bit = 0; bit < 8; ++bit) {
    u32 agree;
    asm volatile(
        "{ .reg .pred set;"
        "  setp.ne.u32 set, %1, 0;"
        "  vote.sync.ballot.b32 %0, set, 0xffffffff;"
        "  @!set not.b32 %0, %0; }"
        : "=r"(agree)
        : "r"(value & 1 << bit));
    peers &= agree;
  }
  return peers;
}

}  // namespace bc::ptx
