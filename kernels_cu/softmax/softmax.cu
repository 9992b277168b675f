// softmax, log_softmax and sparsemax along rows, and their one backward kernel.
#include <reducers.cuh>
#include <row.cuh>

namespace bc {

// y = exp(x - max(x)) / sum(exp(x - max(x))), or its logarithm.
template <class Row, class T, class Out, bool Log>
__global__ void __launch_bounds__(Row::kBlockThreads)
    softmax(i64 rows, i64 columns, Matrix<const T> input, Matrix<Out> output) {
  using C = Wide<T>;
  Row row(Row::first(), rows, columns, input);
  auto x = row.read(input, lowest<C>());
  auto sum = SumExp<C>::identity();
  row.each([&](auto slot) { sum.add(x(slot)); });
  row.prefetch(input, rows);
  sum = row.reduce(sum, Merge<SumExp<C>>());

  const C scale = Log ? log(sum.total) : 1 / sum.total;
  row.each([&](auto slot) {
    auto y = x(slot);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
      y[i] = Log ? y[i] - sum.peak - scale : exp_approx(y[i] - sum.peak) * scale;
    }
    row.write(output, slot, y);
  });
}

// y = max(z - tau, 0), where z = x - max(x) and tau makes y sum to 1. That sum is convex and
// piecewise linear in tau, so Newton's method from tau = -1 rises to the root in a few steps, and
// then stands still. Nothing is sorted.
template <class Row, class T>
__global__ void __launch_bounds__(Row::kBlockThreads)
    sparsemax(i64 rows, i64 columns, Matrix<const T> input, Matrix<T> output) {
  using C = Wide<T>;
  Row row(Row::first(), rows, columns, input);
  auto x = row.read(input, lowest<C>());
  auto greatest = Amax<C>::identity();
  row.each([&](auto slot) { greatest.add(x(slot), 0); });
  const C peak = row.reduce(greatest, Merge<Amax<C>>()).total;

  C tau = -1;
  for (bool rising = true; rising;) {
    C total = 0, count = 0;
    row.each([&](auto slot) {
      auto v = x(slot);
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
        if (v[i] - peak > tau) total += v[i] - peak, count += 1;
      }
    });
    row.sum_both(total, count);
    const C next =
        count ? (total - 1) / count : peak - peak;  // none passes a peak that is not finite
    rising = count && next > tau;
    tau = maximum(tau, next);
    // Rows that share a block share its barriers too.
    if constexpr (Row::kRowsPerBlock > 1) rising = __syncthreads_or(rising);
  }

  row.each([&](auto slot) {
    auto y = x(slot);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) y[i] = maximum(y[i] - peak - tau, C(0));
    row.write(output, slot, y);
  });
}

// dx = Rule::apply(dy, y, sum(Rule::term(dy, y))). A term must be 0 where dy and y are.
template <class Rule, class Row, class T, class Out>
__global__ void __launch_bounds__(Row::kBlockThreads)
    softmax_backward(i64 rows, i64 columns, Matrix<const T> grad, Matrix<const T> output,
                     Matrix<Out> grad_input) {
  using C = Wide<T>;
  Row row(Row::first(), rows, columns, output);
  auto dy = row.read(grad), y = row.read(output);
  decltype(get<0>(Rule::term(C(), C()))) total = 0;
  row.each([&](auto slot) {
    auto a = dy(slot), b = y(slot);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) total = total + get<0>(Rule::term(a[i], b[i]));
  });
  total = row.reduce(total);

  row.each([&](auto slot) {
    auto dx = dy(slot), b = y(slot);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) dx[i] = get<0>(Rule::apply(dx[i], b[i], total));
    row.write(grad_input, slot, dx);
  });
}

}  // namespace bc
