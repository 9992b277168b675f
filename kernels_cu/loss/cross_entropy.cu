// Cross-entropy against class indices. cross_entropy.py has the formulas.
#include <reducers.cuh>
#include <row.cuh>

namespace bc {

template <class C, class Target>
struct Targets {
  const Target* classes;
  const C* weight;  // may be null
  i64 ignored;
  C smoothing;
  Fault bad_class;
};

// `statistics` is [peak, log_total, mass][rows]. With Overwrites, the logits give way to their
// gradient, for which `grad` holds that of each row's loss.
template <class Row, class T, class Target, bool Smoothed, bool Overwrites>
__global__ void __launch_bounds__(Row::kBlockThreads)
    cross_entropy(i64 rows, i64 columns, Matrix<T> logits, Targets<Wide<T>, Target> targets,
                  Wide<T>* losses, Wide<T>* statistics, Matrix<const Wide<T>> grad) {
  using C = Wide<T>;
  Row row(Row::first(), rows, columns, logits);
  auto x = row.read(Matrix<const T>{logits.data, logits.row_stride}, lowest<C>());
  const i64 target = row.index < rows ? i64(targets.classes[row.index]) : targets.ignored;
  const bool kept = target != targets.ignored, known = kept && u64(target) < u64(columns);
  if (row.leads() && kept && !known) targets.bad_class.raise(target);
  // Read before the reduction's barrier, after which another thread may overwrite it.
  const C picked = known ? widen(logits.data[row.index * logits.row_stride + target]) : 0;
  const C weight = !known ? Fault::poison() : targets.weight ? targets.weight[target] : 1;
  const C g = Overwrites && kept ? grad.data[row.index * grad.row_stride] : 0;

  auto sum = SumExp<C>::identity();
  row.each([&](auto slot) { sum.add(x(slot)); });
  sum = row.reduce(sum, Merge<SumExp<C>>());
  const C log_total = log(sum.total), own = weight * (1 - targets.smoothing);
  const C even = targets.smoothing / columns;
  C loss = own * (log_total - (picked - sum.peak)), mass = own;
  if constexpr (Smoothed) {
    C spread = 0, spread_mass = 0;
    row.each([&](auto slot) {
      auto v = x(slot), w = row.shared(targets.weight, slot, C(1));
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
        if (slot.holds(i)) spread += w[i] * (log_total - (v[i] - sum.peak)), spread_mass += w[i];
      }
    });
    row.sum_both(spread, spread_mass);
    loss += even * spread, mass += even * spread_mass;
  }
  if (row.leads()) {
    losses[row.index] = kept ? loss : 0;
    statistics[row.index] = sum.peak;
    statistics[rows + row.index] = log_total;
    statistics[2 * rows + row.index] = kept ? mass : 0;
  }

  if constexpr (Overwrites) {
    const C scale = mass / sum.total;
    const typename Row::Column hit = target;
    row.each([&](auto slot) {
      auto dx = x(slot), w = row.shared(Smoothed ? targets.weight : nullptr, slot, C(1));
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
        C share = slot.column + i == hit ? own : 0;
        if constexpr (Smoothed) share += even * w[i];
        dx[i] = g * (scale * exp_approx(dx[i] - sum.peak) - share);
      }
      row.write(logits, slot, kept ? dx : splat<Row::kVec>(C(0)));
    });
  }
}

}  // namespace bc
