// How warps with different roles wait for each other: mbarriers and named barriers.
#pragma once

#include <ptx/shared.cuh>

namespace bc::ptx {

// An mbarrier. A phase ends once all its arrivals, and all the bytes that they announce, have come.
// Arriving releases the thread's earlier accesses, and waiting acquires them.
class Barrier {
 public:
  // `publish_barriers` and a block or cluster barrier must come between this and any use.
  BC_INLINE void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  BC_INLINE void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address())
                 : "memory");
  }
  // By a predicate, and no branch that the compiler could merge with others.
  BC_INLINE void arrive_if(bool live) {
    asm volatile(
        "{ .reg .b64 state; .reg .pred p; setp.ne.u32 p, %1, 0;"
        "@p mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address()),
        "r"(u32(live))
        : "memory");
  }
  // At this barrier's twin in block `rank` of the cluster, which may be this block.
  BC_INLINE void arrive_in_block(u32 rank) {
    BC_SM90A(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(rank) : "memory");
  }
  BC_INLINE void arrive_expecting(u32 bytes) {
    BC_SM90A("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
             "r"(bytes) : "memory");
  }
  // Arrives once all the thread's earlier cp.async copies have landed. It does not block.
  BC_INLINE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }
  // Waits for the end of `phase`, which is the current one or the last; only its parity counts.
  // Phase -1 has ended.
  BC_INLINE void wait(u32 phase) {
#if __CUDA_ARCH__ >= 900
#define BC_POLL "try_wait"
#else
#define BC_POLL "test_wait"
#endif
    asm volatile("{ .reg .pred ended; again: mbarrier." BC_POLL
                 ".parity.shared.b64 ended, [%0], %1; @!ended bra again; }" ::"r"(address()),
                 "r"(phase & 1)
                 : "memory");
#undef BC_POLL
  }
  BC_INLINE u32 address() const { return shared_address(&state_); }

 private:
  u64 state_;
};

// Shows this thread's Barrier::init to TMA, and to the other blocks of the cluster.
BC_INLINE void publish_barriers() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

// Named barrier `id`, from 1 to 15, opens when `threads` have come. Whole warps come.
BC_INLINE void sync_named(u32 id, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
BC_INLINE void arrive_named(u32 id, u32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

}  // namespace bc::ptx
