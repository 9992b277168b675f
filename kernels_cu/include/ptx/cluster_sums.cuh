// From registers to the shared memory of another block in the cluster (sm_90a alone).
#pragma once

#include <pack.cuh>
#include <ptx/barrier.cuh>

namespace bc::ptx {

// A whole warp stores its lanes' `values` at the twin of `slot` in block `rank`. That is one
// arrival at the twin of `arrived`. No fence is needed, and the sender may exit at once.
template <int Packs>
BC_INLINE void send_to_block(Pack<f32, 4> (&slot)[Packs][kWarp], const f32 (&values)[4 * Packs],
                             Barrier& arrived, u32 rank) {
  auto twin = [=](u32 address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
  };
  const u32 lane = threadIdx.x % kWarp;
  const u32 to = twin(shared_address(&slot[0][lane])), barrier = twin(arrived.address());
  if (lane == 0) {
    BC_SM90A("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;" ::"r"(barrier),
             "n"(u32(sizeof slot)) : "memory");
  }
  BC_UNROLL for (int i = 0; i < Packs; ++i) {
    BC_SM90A(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
        "[%5];" ::"r"(to + i * u32(sizeof slot[0])),
        "f"(values[4 * i]), "f"(values[4 * i + 1]), "f"(values[4 * i + 2]), "f"(values[4 * i + 3]),
        "r"(barrier) : "memory");
  }
}

}  // namespace bc::ptx
