// TMA, which moves boxes of a tensor to shared memory, and the barriers that it signals
// (sm_90a alone). A box arrives in the swizzled lines of warpgroup.cuh, with zeros for what lies
// outside the tensor.
#pragma once

#include <ptx/warpgroup.cuh>

namespace bc::ptx {

// A phase ends once all its arrivals, and all the bytes that they announce, have come.
class Barrier {
 public:
  // A block barrier must come between this and any use.
  BC_INLINE void init(u32 arrivals) {
    BC_SM90A("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
    publish_to_products();  // TMA reads through the same proxy
  }
  BC_INLINE void arrive() {
    BC_SM90A("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  BC_INLINE void arrive_expecting(u32 bytes) {
    BC_SM90A("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
             "r"(bytes) : "memory");
  }
  // Waits for the end of `phase`, which is the current one or the last. Phase -1 has ended.
  BC_INLINE void wait(u32 phase) {
    for (u32 ended = 0; !ended;) {
      BC_SM90A(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "selp.u32 %0, 1, 0, p; }" : "=r"(ended) : "r"(address()),
          "r"(phase & 1) : "memory");
    }
  }
  BC_INLINE u32 address() const { return shared_address(&state_); }

 private:
  u64 state_;
};

struct alignas(128) TensorMap {
  u32 words[32];
};

// A warp describes a tensor of 16-bit elements, in `draft` (shared memory) and then in `map`
// (global memory). Axis 0 is dense, the others' strides are in bytes, and a box is 64 x Lines x 1.
template <u32 Lines>
BC_INLINE void describe(TensorMap* map, TensorMap* draft, const void* data, const i32 (&sizes)[3],
                        const i64 (&strides)[2]) {
  const u32 at = shared_address(draft), lane = threadIdx.x % 32;
  draft->words[lane] = 0;  // which stands for no interleaving, and for zeros outside
  // The copy below is an atomic exchange of this word, whose unused read initcheck would report.
  map->words[lane] = 0;
  __syncwarp();
#define BC_SET(field, rest, ...)                                                     \
  BC_SM90A("tensormap.replace.tile." field ".shared::cta.b1024." rest ";" ::"r"(at), \
           __VA_ARGS__ : "memory")
#define BC_SET_AXIS(axis, box)                                       \
  BC_SET("global_dim", "b32 [%0], " #axis ", %1", "r"(sizes[axis])); \
  BC_SET("box_dim", "b32 [%0], " #axis ", %1", "r"(box));            \
  BC_SET("element_stride", "b32 [%0], " #axis ", %1", "r"(1))
  if (lane == 0) {
    BC_SET("global_address", "b64 [%0], %1", "l"(data));
    BC_SET("rank", "b32 [%0], %1", "n"(2));  // less one
    BC_SET_AXIS(0, 64);
    BC_SET_AXIS(1, Lines);
    BC_SET_AXIS(2, 1);
    BC_SET("global_stride", "b64 [%0], 0, %1", "l"(strides[0]));
    BC_SET("global_stride", "b64 [%0], 1, %1", "l"(strides[1]));
    BC_SET("elemtype", "b32 [%0], %1", "n"(1));      // u16
    BC_SET("swizzle_mode", "b32 [%0], %1", "n"(3));  // 128 bytes
  }
#undef BC_SET_AXIS
#undef BC_SET
  __syncwarp();
  // The acquire is a command to TMA's cache, and ptxas adds no wait for it.
  BC_SM90A(
      "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
      " [%0], [%1], 128;"
      "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
      "cp.async.bulk.commit_group;"
      "cp.async.bulk.wait_group 0;" ::"l"(map),
      "r"(at) : "memory");
  __syncwarp();
}

// Starts copying the box whose first element is (x, y, z). All its bytes count towards `arrived`.
BC_INLINE void copy_box(void* shared, const TensorMap* map, i32 x, i32 y, i32 z, Barrier& arrived) {
  BC_SM90A(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(shared)),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(arrived.address()) : "memory");
}

}  // namespace bc::ptx
