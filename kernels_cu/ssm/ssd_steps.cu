// Mamba-2's step sizes, and their gradients. A warp takes one head of a chunk, two steps to a lane.
#include <block_scan.cuh>
#include <functions/elementary.cuh>

#include "ssd_step_sums.cuh"

namespace bc {

constexpr int kStepsThreads = 256;

template <class T, class Dt>
struct StepSizes {
  using Real = Wide<T>;
  Sequences sequences;
  i64 chunks, heads;
  Strided<const Dt, 3> dt;
  Strided<const Real, 1> A, bias;  // bias may be null
  f64 least, greatest;
  bool softplus;

  struct Step {
    Real size, slope;  // slope: by the dt that was given
  };
  BC_INLINE Step at(const Chunk& chunk, i32 head, int step) const {
    if (step >= chunk.count) return {};
    const Real raw = convert<Real>(*dt.at(chunk.row, chunk.first + step, head)) +
                     (bias.data ? *bias.at(head) : 0);
    const Real free = softplus ? bc::softplus(raw) : raw;
    if (free < Real(least)) return {Real(least), 0};
    if (free > Real(greatest)) return {Real(greatest), 0};
    return {free, softplus ? sigmoid(raw) : 1};
  }
};

BC_INLINE i64 warp_in_grid() { return (i64(blockIdx.x) * kStepsThreads + threadIdx.x) / kWarp; }

// `steps` is [chunk, head].
template <class T, class Dt>
__global__ void __launch_bounds__(kStepsThreads) ssd_steps(StepSizes<T, Dt> s, Steps<T>* steps) {
  // No step's exponent is taken below this, whose power is 0 already: it would swallow later ones.
  constexpr f64 kForgets = kSame<T, f64> ? -1076 : -151;
  ptx::let_next_kernel_start();
  const i64 item = warp_in_grid();
  if (item >= s.chunks * s.heads) return;
  const i32 head = item % s.heads, first = threadIdx.x % kWarp * 2;
  const Chunk chunk = Chunk::find(s.sequences, item / s.heads, kSteps);
  const f64 rate = *s.A.at(head) * 1.4426950408889634074;
  Pack<Wide<T>, 2> dt, weights;
  Pack<f64, 2> own{};
  BC_UNROLL for (int i = 0; i < 2; ++i) {
    dt[i] = s.at(chunk, head, first + i).size;
    if (first + i < chunk.count) own[i] = maximum(dt[i] * rate, kForgets);
  }
  const auto [before, total] = warp_scan(own[0] + own[1], 0.0, Plus());
  own[0] += before, own[1] += own[0];
  BC_UNROLL for (int i = 0; i < 2; ++i) weights[i] = dt[i] * Steps<T>::decay(total - own[i]);
  store(steps[item].dt + first, dt), store(steps[item].weights + first, weights);
  store(steps[item].exponents + first, convert_pack<typename Steps<T>::Exponent>(own));
}

// `sums` is [chunk, head, part]. `totals` [chunk, head] are the terms of A's gradient and the
// bias's.
template <class T, class Dt>
__global__ void __launch_bounds__(kStepsThreads)
    ssd_step_gradients(StepSizes<T, Dt> s, const StepSums<Wide<T>>* sums, i32 parts,
                       Strided<Dt, 3> d_dt, Pack<Wide<T>, 2>* totals) {
  using Real = Wide<T>;
  const i64 item = warp_in_grid();
  if (item >= s.chunks * s.heads) return;
  const i32 head = item % s.heads, first = threadIdx.x % kWarp * 2;
  const Chunk chunk = Chunk::find(s.sequences, item / s.heads, kSteps);
  Real direct[2]{}, onward[2]{}, d_exponent[2]{};
  for (int part = 0; chunk.count && part < parts; ++part) {
    const auto& found = sums[item * parts + part];
    BC_UNROLL for (int i = 0; i < 2; ++i) {
      direct[i] += found.direct[first + i], onward[i] += found.onward[first + i];
      BC_UNROLL for (const auto& of_warp : found.across) d_exponent[i] += of_warp[first + i];
    }
  }
  const Real earlier = warp_scan(onward[0] + onward[1], Real(0), Plus()).before;
  d_exponent[0] += earlier, d_exponent[1] += earlier + onward[0];

  Real d_A = 0, d_bias = 0;
  BC_UNROLL for (int i = 0; i < 2; ++i) {
    if (first + i >= chunk.count) continue;
    const auto [size, slope] = s.at(chunk, head, first + i);
    const Real d_raw = slope == 0 ? 0 : (direct[i] + *s.A.at(head) * d_exponent[i]) * slope;
    *d_dt.at(chunk.row, chunk.first + first + i, head) = convert<Dt>(d_raw);
    d_A += size * d_exponent[i], d_bias += d_raw;
  }
  d_A = warp_reduce(d_A, Plus()), d_bias = warp_reduce(d_bias, Plus());
  if (!first) totals[item] = {{d_A, d_bias}};
}

}  // namespace bc
