// The product of groups of rows and GGUF experts, which are decoded on their way to the sums.
#include "../quant/formats.cuh"
#include "../quant/product.cuh"
#include "tasks.cuh"

namespace bc {

template <int Rows, int Columns>
struct TileSize {
  static constexpr int kRows = Rows, kColumns = Columns;
};

// `experts` is one matrix, with `columns` rows for each. A cluster takes up to Height rows of x.
// The groups are trusted.
template <class Format, class T, class Tiling, int Rows, int Stages, int Splits, int Height>
__global__ void __launch_bounds__(Tiling::kThreads, 512 / Tiling::kThreads)
    packed_product(T* output, const T* x, i64 x_stride, typename Format::Matrix experts,
                   i32 columns, Groups groups, Routing routing) {
  constexpr int kOutputs = Tiling::kOutputs;
  const Task task = task_among_rows<TileSize<Height, kOutputs>>(
      groups, true, experts.k, ceil_div(columns, kOutputs), blockIdx.x / Splits);
  const i32 rows = least(task.rows, Height), above = task.group * columns;
  auto write = [&](i32 row, i32 column, f32 sum, const f32* factors) {
    const i32 target = routing.target(task.first_row + row);
    output[i64(target) * columns + column] = convert<T>(sum * (factors ? factors[target] : 1));
  };
  if (!task.depth) {  // rows of no expert, or no rows
    for (i32 i = threadIdx.x; i < rows * kOutputs && blockIdx.x % Splits == 0; i += blockDim.x) {
      const i32 column = task.first_column + i % kOutputs;
      if (column < columns) write(i / kOutputs, column, 0, routing.blanks);
    }
    return;
  }
  __shared__ const T* starts[Height];
  for (i32 row = threadIdx.x; row < rows; row += Tiling::kThreads) {
    starts[row] = x + routing.sources[task.first_row + row] * x_stride;
  }
  __syncthreads();
  experts.n = above + columns;  // so that a tile ends with its expert
  const Product<Format, T, Tiling, Rows, Stages, Splits, 1> product = {
      {experts}, above + task.first_column, rows};
  product.run([](i32 row) { return starts[row]; },
              [&](i32 row, i32 n, auto sums) { write(row, n - above, sums[0], routing.weights); });
}

}  // namespace bc
