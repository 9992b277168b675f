// The product of groups of rows and quantised experts, which are decoded on their way to the sums.
#include "../quant/formats.cuh"
#include "../quant/product.cuh"
#include "../tile/groups.cuh"
#include "routes.cuh"

namespace bc {

// Each tile has a cluster, whose blocks split its depth.
template <class Request>
struct ClusterGrid : tile::Grid<Request::kRows, Request::kOutputs> {
  static BC_INLINE u32 first() { return blockIdx.x / Request::kSplits; }
  static BC_INLINE u32 stride() { return gridDim.x / Request::kSplits; }
};

// For few rows to a group. `experts` is one matrix, with `columns` rows for each. The groups are
// trusted.
template <class Format, class T, class Request>
__global__ void __launch_bounds__(Request::kThreads, 512 / Request::kThreads)
    packed_product(T* output, const T* x, i64 x_stride, typename Format::Matrix experts,
                   i32 columns, tile::Groups groups, Routing routing) {
  constexpr int kRows = Request::kRows, kOutputs = Request::kOutputs;
  FittedProduct<Format, T, 1, Request> product;
  constexpr int kThreads = product.kThreads;
  if (kThreads < Request::kThreads && threadIdx.x >= kThreads) return;
  tile::Task task = {};
  tile::RowGroups<ClusterGrid<Request>>{groups, nullptr, columns, experts.k}.each(
      [&](const tile::Task& only) { task = only; });
  const i32 first = task.rows.first + task.row, rows = least(task.rows.count - task.row, kRows);
  auto write = [&](i32 row, i32 column, f32 sum, bool blank) {
    const auto [target, factor] = routing.route(first + row, blank);
    output[i64(target) * columns + column] = convert<T>(sum * factor);
  };
  if (!task.depth.count) {  // rows of no expert, or no rows
    if (blockIdx.x % Request::kSplits) return;
    for (i32 i = threadIdx.x; i < rows * kOutputs; i += kThreads) {
      const i32 column = task.column + i % kOutputs;
      if (column < columns) write(i / kOutputs, column, 0, true);
    }
    return;
  }
  __shared__ const T* starts[kRows];
  for (i32 row = threadIdx.x; row < rows; row += kThreads) {
    starts[row] = x + (routing.sources ? routing.sources[first + row] : first + row) * x_stride;
  }
  const i32 above = task.group * columns;
  experts.n = above + columns;  // so that a tile ends with its expert
  product.matrices[0] = experts, product.first = above + task.column;
  product.init();  // its barrier also publishes `starts`
  product.template run<kRows>(
      rows, [](i32 row) { return starts[row]; },
      [&](i32 row, i32 n, auto sums) { write(row, n - above, sums[0], false); });
}

}  // namespace bc
