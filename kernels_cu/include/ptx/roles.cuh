// Warp specialisation.
#pragma once

#include <ptx/shared.cuh>

namespace bc::ptx {

// A whole warpgroup gives up registers, or waits to take those that others gave up. Count is a
// multiple of 8. Only sm_90a can; elsewhere every thread keeps what it was launched with.
template <int Count>
BC_INLINE void shrink_registers() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
#endif
}
template <int Count>
BC_INLINE void grow_registers() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
#endif
}

// Ends a branch that only some lanes took. If they rejoined only at a loop's end, ptxas would take
// all that the loop carries for divergent, and keep it out of the uniform registers.
BC_INLINE void reconverge() { __syncwarp(); }

// True in one lane of a whole warp, always the same one. Unlike a test of the lane's number, it
// lets the compiler keep TMA's operands in uniform registers.
BC_INLINE bool elect_one() {
#if __CUDA_ARCH__ >= 900
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
#else
  return threadIdx.x % kWarp == 0;
#endif
}

}  // namespace bc::ptx
