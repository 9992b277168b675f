#include <math.cuh>
#include <row.cuh>

namespace bc {

// y = x * rstd * w, where rstd = 1 / sqrt(mean(x^2) + eps). `weight` and `rstds` may be null.
template <class Row, class T, class W>
__global__ void __launch_bounds__(Row::kBlockThreads)
    rms_norm(i64 rows, i64 columns, Matrix<const T> input, Matrix<T> output, const W* weight,
             Scalar<Wide<T>> eps, Wide<T>* rstds) {
  using C = Wide<T>;
  Row row(Row::first(), rows, columns, input);
  auto x = row.read(input);
  C squares = 0;
  row.each([&](auto slot) {
    auto v = x(slot);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) squares += v[i] * v[i];
  });
  const C rstd = rsqrt(row.reduce(squares) / columns + *eps);
  if (rstds && row.leads()) rstds[row.index] = rstd;

  row.each([&](auto slot) {
    auto y = x(slot), w = row.shared(weight, slot, C(1));
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) y[i] = y[i] * rstd * w[i];
    row.write(output, slot, y);
  });
}

// With h = x * rstd:  dx = rstd * (dy * w - h * mean(dy * w * h)),  dw = sum over rows of dy * h.
// Groups stride over the rows. With SumsWeight each keeps its share of dw in registers and writes
// it to its own row of `partials`, which needs packs that cover the same columns in every row.
template <class Row, class T, class W, bool SumsWeight>
__global__ void __launch_bounds__(Row::kBlockThreads)
    rms_norm_backward(i64 rows, i64 columns, Matrix<const T> grad, Matrix<const T> input,
                      Matrix<T> grad_input, const W* weight, const Wide<T>* rstds,
                      Wide<T>* partials) {
  using C = Wide<T>;
  Array<Pack<C, Row::kVec>, Row::kPacks> dw{};
  for (i64 index = Row::first(); Row::block_has(index, rows); index += Row::step()) {
    Row row(index, rows, columns, input);
    auto dy = row.read(grad), x = row.read(input);
    const C rstd = index < rows ? rstds[index] : 0;
    C inner = 0;
    row.each([&](auto slot) {
      auto g = dy(slot), v = x(slot), w = row.shared(weight, slot, C(1));
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
        C product = g[i] * (v[i] * rstd);
        inner += product * w[i];
        if constexpr (SumsWeight) dw[slot.k][i] += product;
      }
    });
    const C mean = row.reduce(inner) / columns;

    row.each([&](auto slot) {
      auto dx = dy(slot), v = x(slot), w = row.shared(weight, slot, C(1));
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
        dx[i] = rstd * (dx[i] * w[i] - v[i] * rstd * mean);
      }
      row.write(grad_input, slot, dx);
    });
  }
  if constexpr (SumsWeight) {
    Row row(Row::first(), Row::step(), columns, input);
    row.each([&](auto slot) { row.write(Matrix<C>{partials, columns}, slot, dw[slot.k]); });
  }
}

}  // namespace bc
