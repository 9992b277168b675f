// TMA, which moves boxes of a tensor between global and shared memory (sm_90a alone).
//
// A tensor map has four axes, of which x is dense; backends/tensor_map.py makes one. A box lies in
// shared memory as lines along x, from a multiple of 128 bytes. If its lines have 32, 64 or 128
// bytes they may be swizzled: bits 4 and up of an address are then XORed with as many bits from 7
// up, and the box starts on a multiple of 8 lines. What lies outside the tensor is loaded as zeros,
// and is not stored. A box's first x is a multiple of 16 bytes. Addresses wrap at 2^64, but a load
// may touch the map's own address even if no element of its box lies there.
#pragma once

#include <ptx/barrier.cuh>

namespace bc::ptx {

// It must be, or be part of, a `const __grid_constant__` argument.
struct alignas(64) TensorMap {
  u64 words[16];
};

// A box's first element.
struct Corner {
  i32 x, y, z, w;
};

BC_INLINE void prefetch_map(const TensorMap& map) {
  BC_SM90A("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Starts a box on its way to L2.
BC_INLINE void prefetch_box(const TensorMap& map, Corner at) {
  BC_SM90A("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
           "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w) : "memory");
}

// Starts loading a box. All its bytes count towards `arrived`.
BC_INLINE void load_box(void* shared, const TensorMap& map, Corner at, Barrier& arrived) {
  BC_SM90A(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(arrived.address()) : "memory");
}

// The same, to `shared` and `arrived` of each block of the cluster that has a bit in `ranks`.
BC_INLINE void multicast_box(void* shared, const TensorMap& map, Corner at, Barrier& arrived,
                             u16 ranks) {
  BC_SM90A(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(arrived.address()),
      "h"(ranks) : "memory");
}

// Loads bytes that lie together, with no map. They and both addresses are multiples of 16.
BC_INLINE void load_bulk(void* shared, const void* global, u32 bytes, Barrier& arrived) {
  BC_SM90A(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(arrived.address()) : "memory");
}

// Starts storing a box. The block must not exit, or write to it, until it has been read.
BC_INLINE void store_box(const TensorMap& map, Corner at, const void* shared) {
  BC_SM90A(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(
          &map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(shared)) : "memory");
}

// The same for floats that lie together, which L2 adds to those in global memory.
BC_INLINE void add_bulk(f32* global, const void* shared, u32 bytes) {
  BC_SM90A(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes) : "memory");
}

// Closes a group of this thread's stores.
BC_INLINE void commit_stores() { BC_SM90A("cp.async.bulk.commit_group;" :: : "memory"); }

// Waits until at most Pending of this thread's groups have yet to be read from shared memory.
template <int Pending>
BC_INLINE void wait_for_stores() {
  BC_SM90A("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace bc::ptx
