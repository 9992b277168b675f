// The warpgroups of a warp-specialised block: some consumers, and then one producer.
#pragma once

#include <ptx/barrier.cuh>
#include <ptx/roles.cuh>

#include "mma.cuh"

namespace bc::tile {

// Consumers either share each tile, one above the other, or take whole tiles in turn (PingPong):
// one then finishes its sums while the other has the tensor cores. An SM holds Blocks, and each may
// use Budget bytes of shared memory.
template <int Consumers, bool PingPong, int Blocks, int Budget>
struct Roles {
  static constexpr int kConsumers = Consumers, kBlocks = Blocks, kBudget = Budget;
  static constexpr int kThreads = (Consumers + 1) * kWarpgroup;
  static constexpr int kTurns = PingPong ? Consumers : 1, kWarpsOfTile = 4 * Consumers / kTurns;
  static constexpr int kRegistersAtLaunch = 65536 / (Blocks * kThreads) & -8;

  // What a consumer's thread can have, if a producer's keeps so many.
  static constexpr int registers(int kept) {
    const int share = ((Consumers + 1) * kRegistersAtLaunch - kept) / Consumers & -8;
    return share < 240 ? share : 240;
  }

  // Each warpgroup calls one of these, first in its own branch.
  template <int Kept>
  static BC_INLINE void become_producer() {
    if constexpr (registers(Kept) > kRegistersAtLaunch) ptx::shrink_registers<Kept>();
  }
  template <int Kept>
  static BC_INLINE void become_consumer() {
    if constexpr (registers(Kept) > kRegistersAtLaunch) ptx::grow_registers<registers(Kept)>();
  }
};

// True in one thread of the Producers, which all call it.
template <int Producers>
BC_INLINE bool leads() {
  return (Producers == kWarp || warp_in_group() == 0) && ptx::elect_one();
}

// Consumers that share a task issue their products in rotation, so that one has the tensor cores
// while the others work on their sums. It uses the named barriers from 1 to Consumers.
template <int Consumers>
class Rotation {
 public:
  BC_INLINE explicit Rotation(u32 consumer) : own_(consumer) {
    if (own_ == Consumers - 1) pass();
  }
  BC_INLINE void take() const {
    if constexpr (Consumers > 1) ptx::sync_named(1 + own_, 2 * kWarpgroup);
  }
  BC_INLINE void pass() const {
    if constexpr (Consumers > 1) ptx::arrive_named(1 + (own_ + 1) % Consumers, 2 * kWarpgroup);
  }

 private:
  u32 own_;
};

}  // namespace bc::tile
