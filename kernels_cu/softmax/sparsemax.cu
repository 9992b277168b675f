// sparsemax along rows.
#include <reducers.cuh>
#include <row.cuh>

namespace bc {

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

}  // namespace bc
