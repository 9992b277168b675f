// One token of either Mamba. The time goes to moving the state, so it is read and written once, in
// packs, by a few lanes for each of its rows.
#include <collective.cuh>
#include <functions/elementary.cuh>

#include "sequence.cuh"

namespace bc {

constexpr int kStepThreads = 256;

// Operands are [batch, group, head in the group, column], and then the state's axis.
template <class T, class Dt, class S, class Index>
struct Step {
  Shape<Index, 4> rows;
  i64 states, lanes;
  Strided<const T, 4> x, z;  // z, bias, D, before and after may be null
  Strided<const Dt, 4> dt;
  Strided<const Wide<T>, 4> bias, D;
  Strided<const Wide<T>, 5> A;
  Strided<const T, 5> B, C;
  f64 least, greatest;  // of dt
  Strided<const S, 5> before;
  Strided<S, 5> after;
  Slots slots;
  T* output;
  bool softplus;
};

template <class T, class Dt, class S, class Index, int Vec>
__global__ void __launch_bounds__(kStepThreads) state_step(const Step<T, Dt, S, Index> s) {
  using Real = Wide<T>;
  const int lanes = s.lanes, lane = threadIdx.x & (lanes - 1);
  const i64 own = i64(blockIdx.x) * (kStepThreads / lanes) + threadIdx.x / lanes;
  const bool present = own < s.rows.count;  // the others stay for the shuffles
  const i64 row = present ? own : 0;
  Index at[4];
  s.rows.split(row, at);
  auto line = [&](const auto& operand) { return operand.at(at[3], at[2], at[1], at[0]); };

  Real dt = convert<Real>(*line(s.dt)) + (s.bias.data ? *line(s.bias) : 0);
  if (s.softplus) dt = softplus(dt);
  dt = dt < Real(s.least) ? Real(s.least) : dt > Real(s.greatest) ? Real(s.greatest) : dt;
  const Real x = widen(*line(s.x)), *A = line(s.A);
  const T *B = line(s.B), *C = line(s.C);
  const i64 slot = s.slots.of(at[3]);
  const S* before = s.before.at(slot, at[2], at[1], at[0]);
  S* after = s.after.at(slot, at[2], at[1], at[0]);
  Real y = 0;
  for (int n = lane * Vec; present && n < s.states; n += lanes * Vec) {
    auto h = splat<Vec>(Real(Slots::absent(slot)));
    if (s.before.data && slot >= 0)
      h = convert_pack<Real>(load<Vec>(before + n * s.before.strides[4]));
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      const i64 k = n + i;
      h[i] = exp(dt * A[k * s.A.strides[4]]) * h[i] + dt * x * widen(B[k * s.B.strides[4]]);
      y += h[i] * widen(C[k * s.C.strides[4]]);
    }
    if (s.after.data && slot >= 0) store(after + n * s.after.strides[4], convert_pack<S>(h));
  }
  y = warp_reduce(y, Plus(), lanes);
  if (!present || lane) return;
  if (s.D.data) y += *line(s.D) * x;
  if (s.z.data) {
    const Real z = widen(*line(s.z));
    y *= z * logistic<T>(z);
  }
  s.output[row] = convert<T>(y);
}

}  // namespace bc
