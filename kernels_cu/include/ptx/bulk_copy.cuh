// TMA, for bytes that lie together (sm_90a alone).
#pragma once

#include <ptx/tensor_copy.cuh>

namespace bc::ptx {

// Starts a copy, whose bytes count towards `arrived`. They and both addresses are multiples of 16.
BC_INLINE void copy_bulk(void* shared, const void* global, u32 bytes, Barrier& arrived) {
  BC_SM90A(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(arrived.address()) : "memory");
}

}  // namespace bc::ptx
