// Manifold-constrained hyper-connections over n residual streams. A sample's coefficients are
// [n][n + 2]: a row of the mixing matrix, the stream's share of the layer's input, and its share of
// the layer's output.
#include <reducers.cuh>
#include <row.cuh>

namespace bc {

// Sinkhorn's iteration, on logarithms so that nothing underflows: the matrix is
// exp(res[i][j] - c[j] - r[i] - u[i] - v[j]). c and r are the peaks of the first iteration, kept
// apart because huge ones would swallow the rest. Lane i of a group of `lanes` keeps entry i of
// each.
template <class C>
__global__ void sinkhorn(i64 count, i32 n, i32 lanes, i32 iterations, const C* res,
                         C* coefficients) {
  const i64 sample = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / lanes;
  const int member = threadIdx.x % lanes, first = threadIdx.x % kWarp - member;
  const int i = minimum(member, n - 1);
  res += minimum(sample, count - 1) * n * n;
  C c = 0, r = 0, u = 0, v = 0;
  auto in_row = [&](int j) { return res[i * n + j] - shuffle(c, first + j) - r; };
  auto in_column = [&](int j) { return res[j * n + i] - c - shuffle(r, first + j); };
  auto sum_of = [&](auto entry, C potential) {
    auto sum = SumExp<C>::identity();
    for (int j = 0; j < n; ++j) sum.add(splat<1>(entry(j) - shuffle(potential, first + j)));
    return sum;
  };
  if (iterations) c = sum_of(in_column, 0).peak, r = sum_of(in_row, 0).peak;
  for (int step = 0; step < iterations; ++step) {
    const auto column = sum_of(in_column, step ? u : -r);
    v = column.peak + log(column.total);
    const auto row = sum_of(in_row, v);
    u = row.peak + log(row.total);
  }
  for (int j = 0; j < n; ++j) {
    const C entry = exp(in_row(j) - shuffle(v, first + j) - u);
    if (sample < count && member < n) coefficients[(sample * n + i) * (n + 2) + j] = entry;
  }
}

// A group of threads keeps all the Streams (0, ..., n - 1) of a sample, which it reads once.
template <class Row, class T, class W, int... Streams>
__global__ void __launch_bounds__(Row::kBlockThreads)
    mix_streams(i64 samples, i64 columns, const T* input, T* output, const W* weight,
                Matrix<const Wide<T>> coefficients, Scalar<Wide<T>> eps) {
  using C = Wide<T>;
  constexpr int kN = sizeof...(Streams);
  auto stream = [&]<class U>(U* data, int j) {
    return Matrix<U>{data + j * columns, kN * columns};
  };
  Row row(Row::first(), samples, columns, stream(input, 0));
  const C* of_sample = coefficients.data + row.index * coefficients.row_stride;
  auto k = [&](int i, int j) { return of_sample[i * (kN + 2) + j]; };
  auto widened = [](auto... x) {
    return [=](auto slot) { return Array<Pack<C, Row::kVec>, kN>{{x(slot)...}}; };
  }(row.read(stream(input, Streams))...);
  auto blend = [&](const auto& x, auto share) {
    auto sum = splat<Row::kVec>(C(0));
    BC_UNROLL for (int j = 0; j < kN; ++j) {
      const C factor = share(j);
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) sum[i] += factor * x[j][i];
    }
    return sum;
  };
  auto gathered = [&](const auto& x) { return blend(x, [&](int j) { return k(j, kN); }); };

  C squares = 0;
  row.each([&](auto slot) {
    for (C value : gathered(widened(slot)).items) squares += value * value;
  });
  const C rstd = rsqrt(row.reduce(squares) / columns + *eps);

  row.each([&](auto slot) {
    const auto x = widened(slot);
    auto layer = gathered(x), w = row.shared(weight, slot, C(1));
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) layer[i] *= rstd * w[i];
    BC_UNROLL for (int out = 0; out < kN; ++out) {
      auto y = blend(x, [&](int j) { return k(out, j); });
      const C gate = k(out, kN + 1);
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) y[i] += gate * layer[i];
      row.write(stream(output, out), slot, y);
    }
  });
}

}  // namespace bc
