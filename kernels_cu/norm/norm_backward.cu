// The backward pass of rms_norm and, with Centered, of layer_norm. With h = (x - mean) * rstd and
// g = dy * w:
//   dx = rstd * (g - mean(g) - h * mean(g * h)) + grad_sum     (mean(g) only if Centered)
//   dw = the sum over rows of dy * h,   db = that of dy
#include <math.cuh>
#include <row.cuh>

namespace bc {

// Groups of threads stride over the rows. With SumsWeight or SumsBias each keeps its share of that
// gradient in registers and writes it to its own row of the partial sums, so the order of addition
// is fixed. A group's rows must then all lie alike against 16-byte boundaries, and Resident blocks
// must fit on an SM at once.
template <class Row, class T, class W, bool Centered, bool Adds, bool SumsWeight, bool SumsBias,
          int Resident>
__global__ void __launch_bounds__(Row::kBlockThreads, Resident)
    norm_backward(i64 rows, i64 columns, Matrix<const T> grad, Matrix<const T> grad_sum,
                  Matrix<const T> input, Matrix<T> grad_input, const W* weight,
                  const Wide<T>* means, const Wide<T>* rstds, Matrix<Wide<T>> partial_dw,
                  Matrix<Wide<T>> partial_db) {
  using C = Wide<T>;
  Array<Pack<C, Row::kVec>, Row::kPacks> dw{}, db{};
  for (i64 index = Row::first(); Row::block_has(index, rows); index += Row::step()) {
    Row row(index, rows, columns, input);
    auto dy = row.read(grad), x = row.read(input), passed = Adds ? row.read(grad_sum) : dy;
    const C mean = Centered && index < rows ? means[index] : 0;
    const C rstd = index < rows ? rstds[index] : 0;
    C along = 0, level = 0;
    row.each([&](auto slot) {
      auto g = dy(slot), v = x(slot), w = row.shared(weight, slot, C(1));
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
        const C product = g[i] * ((v[i] - mean) * rstd);
        along += product * w[i];
        if constexpr (Centered) level += g[i] * w[i];
        if constexpr (SumsWeight) dw[slot.k][i] += product;
        if constexpr (SumsBias) db[slot.k][i] += g[i];
      }
    });
    if constexpr (Centered) {
      row.sum_both(along, level);
      level /= columns;
    } else {
      along = row.reduce(along);
    }
    along /= columns;

    row.each([&](auto slot) {
      auto dx = dy(slot), v = x(slot), more = passed(slot), w = row.shared(weight, slot, C(1));
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
        dx[i] = rstd * (dx[i] * w[i] - level - (v[i] - mean) * rstd * along);
        if constexpr (Adds) dx[i] += more[i];
      }
      row.write(grad_input, slot, dx);
    });
  }
  Row row(Row::first(), Row::step(), columns, input);
  if constexpr (SumsWeight) row.each([&](auto slot) { row.write(partial_dw, slot, dw[slot.k]); });
  if constexpr (SumsBias) row.each([&](auto slot) { row.write(partial_db, slot, db[slot.k]); });
}

}  // namespace bc
