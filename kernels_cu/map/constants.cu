#include <base.cuh>

namespace bc {

// The values travel as a kernel argument, so a captured graph holds them itself.
template <int N>
__global__ void store_constants(Array<u64, N> values, u64* output) {
  output[threadIdx.x] = values[threadIdx.x];
}

}  // namespace bc
