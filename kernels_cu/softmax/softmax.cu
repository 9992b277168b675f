#include <reducers.cuh>
#include <row.cuh>

namespace bc {

// y = exp(x - max(x)) / sum(exp(x - max(x)))
template <class Row, class T>
__global__ void __launch_bounds__(Row::kBlockThreads)
    softmax(i64 rows, i64 columns, Matrix<const T> input, Matrix<T> output) {
  using C = Wide<T>;
  Row row(Row::first(), rows, columns, input);
  auto x = row.read(input, lowest<C>());
  auto sum = SumExp<C>::identity();
  row.each([&](auto slot) { sum.add(x(slot)); });
  sum = row.reduce(sum, Merge<SumExp<C>>());

  const C scale = 1 / sum.total;
  row.each([&](auto slot) {
    auto y = x(slot);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) y[i] = exp_approx(y[i] - sum.peak) * scale;
    row.write(output, slot, y);
  });
}

// dx = y * (dy - sum(dy * y))
template <class Row, class T>
__global__ void __launch_bounds__(Row::kBlockThreads)
    softmax_backward(i64 rows, i64 columns, Matrix<const T> grad, Matrix<const T> output,
                     Matrix<T> grad_input) {
  Row row(Row::first(), rows, columns, output);
  auto dy = row.read(grad), y = row.read(output);
  Wide<T> inner = 0;
  row.each([&](auto slot) {
    auto a = dy(slot), b = y(slot);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) inner += a[i] * b[i];
  });
  inner = row.reduce(inner);

  row.each([&](auto slot) {
    auto dx = dy(slot), b = y(slot);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) dx[i] = b[i] * (dx[i] - inner);
    row.write(grad_input, slot, dx);
  });
}

}  // namespace bc
