// Several small matrices, each the scaled sum of a stack, rounded and set among zeros.
#include <ptx/overlap.cuh>

#include <pack.cuh>

namespace bc {

template <class To, class From, class Sum>
struct PaddedSum {
  To* target;
  const From* terms;
  i64 target_strides[2], term_strides[3];
  Sum scale;
  u32 height, width;         // of the target
  u32 count, rows, columns;  // of the terms
  u32 first;                 // the target's column for their first
};

// A thread makes Unroll elements, and loads Depth terms of each at a time.
template <class To, class From, class Sum, int Unroll, int Depth, int Capacity>
__global__ void padded_sums(
    const __grid_constant__ Array<PaddedSum<To, From, Sum>, Capacity> parts) {
  const auto& part = parts[blockIdx.y];
  const u32 start = blockIdx.x * Unroll * blockDim.x + threadIdx.x;
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();
  if (start >= part.height * part.width) return;

  To* to[Unroll];
  const From* from[Unroll];
  Sum sums[Unroll] = {};
  BC_UNROLL for (int i = 0; i < Unroll; ++i) {
    const u32 at = start + i * blockDim.x, row = at / part.width, column = at % part.width;
    const u32 own = column - part.first;
    to[i] = part.target + (row * part.target_strides[0] + column * part.target_strides[1]);
    from[i] = part.terms + (row * part.term_strides[1] + own * part.term_strides[2]);
    if (row >= part.height) to[i] = nullptr;
    if (row >= part.rows || own >= part.columns) from[i] = nullptr;
  }
  _Pragma("unroll 1") for (u32 first = 0; first < part.count; first += Depth) {
    From terms[Depth][Unroll] = {};
    BC_UNROLL for (u32 n = 0; n < Depth; ++n) {
      BC_UNROLL for (int i = 0; i < Unroll; ++i) {
        if (from[i] && first + n < part.count)
          terms[n][i] = from[i][(first + n) * part.term_strides[0]];
      }
    }
    BC_UNROLL for (const auto& loaded : terms) {
      BC_UNROLL for (int i = 0; i < Unroll; ++i) sums[i] += convert<Sum>(loaded[i]);
    }
  }
  BC_UNROLL for (int i = 0; i < Unroll; ++i) {
    if (to[i]) *to[i] = convert<To>(sums[i] * part.scale);
  }
}

}  // namespace bc
