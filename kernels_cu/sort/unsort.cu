#include <base.cuh>

namespace bc {

// output[o, indices[o, j, i], i] = input[o, j, i], for dense [outer, k, inner] and [outer, n,
// inner].
template <class T>
__global__ void unsort(const T* input, const i64* indices, T* output, i64 count, i64 k, i64 n,
                       i64 inner) {
  const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at < count && u64(indices[at]) < u64(n))
    output[(at / (k * inner) * n + indices[at]) * inner + at % inner] = input[at];
}

}  // namespace bc
