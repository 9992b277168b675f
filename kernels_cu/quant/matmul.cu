// Products of dense rows and quantised matrices.
#include "formats.cuh"
#include "product.cuh"

namespace bc {

// outputs[i] = x @ matrices[i]^T for Count matrices, whose tiles follow one another along the
// grid's x. With a Product of two, outputs[0] = silu(x @ matrices[0]^T) * (x @ matrices[1]^T).
// For one output and up to 8 rows, the grid may have fewer blocks than there are tiles.
// Under launch bounds the compiler saves registers by working out addresses anew in every step.
template <class Format, class T, class Request, int Count, bool Gated, int Registers>
__global__ void __maxnreg__(Registers)
    quantized_matmul(Array<typename Format::Matrix, Count> matrices,
                     Array<T*, Gated ? 1 : Count> outputs, const T* x, i64 x_stride, i32 rows,
                     i32 early_steps) {
  constexpr int kRows = Request::kRows, kSplits = Request::kSplits, kOutputs = Request::kOutputs;
  FittedProduct<Format, T, Gated ? 2 : 1, Request> product;
  if (product.kThreads < Request::kThreads && threadIdx.x >= product.kThreads) return;
  ptx::let_next_kernel_start();
  const i32 first_row = blockIdx.y * kRows;
  product.first = blockIdx.x / kSplits * kOutputs;
  if constexpr (Gated || Count == 1) product.apart = gridDim.x / kSplits * kOutputs;
  product.matrices[0] = matrices[0];
  T* output = outputs[0];
  if constexpr (Gated) {
    product.matrices[1] = matrices[1];
  } else {
    BC_UNROLL for (int i = 1; i < Count; ++i) {
      const i32 end = ceil_div(matrices[i - 1].n, kOutputs) * kOutputs;
      if (product.first < end) break;
      product.first -= end;
      product.matrices[0] = matrices[i];
      output = outputs[i];
    }
  }
  product.prefetch(early_steps);
  product.init();
  ptx::wait_for_previous_kernel();
  const i64 n = product.matrices[0].n;
  product.template run<kRows>(
      least(rows - first_row, kRows), [=](i32 row) { return x + (first_row + row) * x_stride; },
      [=](i32 row, i32 column, auto sums) {
        f32 y = sums[0];
        if constexpr (Gated) y = y / (1 + expf(-y)) * sums[1];
        output[(first_row + row) * n + column] = convert<T>(y);
      });
}

}  // namespace bc
