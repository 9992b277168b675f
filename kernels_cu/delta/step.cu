// One token of rule.cuh. The time goes to moving the state, so it stays in registers between its
// read and its write. A warp has all Depth keys of 4 Vec value columns, so its sums need no
// barrier.
#include "rule.cuh"

namespace bc::delta {

constexpr int kStepThreads = 128, kAcross = 4, kDown = kWarp / kAcross;

// Operands are [sequence, head, key or value].
template <class T, class G, class Beta, class Stored>
struct Step {
  Shape<i32, 4> warps;  // parts of the values, heads that share a key, heads of keys, sequences
  i32 key_size, value_size;
  Wide<T> scale;
  bool normalises;
  Strided<const T, 3> q, k, v;
  Strided<const G, 3> g;
  Strided<const Beta, 2> beta;
  Slots slots;
  Strided<Stored, 4> before, after;  // either may be null
  T* output;
};

template <class T, class G, class Beta, class Stored, int Depth, int Vec>
__global__ void __launch_bounds__(kStepThreads) step(const Step<T, G, Beta, Stored> s) {
  using Real = Wide<T>;
  constexpr int kRows = Depth / kDown;
  const i32 warp = blockIdx.x * (kStepThreads / kWarp) + threadIdx.x / kWarp;
  if (warp >= s.warps.count) return;
  i32 at[4];
  s.warps.split(warp, at);
  const int sequence = at[3], head = at[2] * s.warps.axes[1].size + at[1];
  const int column = (at[0] * kAcross + threadIdx.x % kAcross) * Vec;
  const int first = threadIdx.x % kWarp / kAcross;
  const bool live = column < s.value_size;
  const i64 slot = s.slots.of(sequence);

  Pack<Real, Vec> state[kRows];
  BC_UNROLL for (int n = 0; n < kRows; ++n) {
    const int key = first + n * kDown;
    state[n] = s.before.data && slot >= 0 && live && key < s.key_size
                   ? convert_pack<Real>(load<Vec>(s.before.at(slot, head, key, column)))
                   : splat<Vec>(Real(Slots::absent(slot)));
  }

  // o = q S + (q . k) beta e for the decayed S, so one pass has all the sums.
  Real keys[kRows], qq = 0, kk = 0, qk = 0, read[Vec]{}, recalled[Vec]{};
  BC_UNROLL for (int n = 0; n < kRows; ++n) {
    const int key = first + n * kDown;
    auto entry = [&](const auto& x, int h) {
      return key < s.key_size ? convert<Real>(*x.at(sequence, h, key)) : 0;
    };
    const Real q = entry(s.q, at[2]), k = keys[n] = entry(s.k, at[2]),
               decay = exp(entry(s.g, head));
    qq += q * q, kk += k * k, qk += q * k;
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      state[n][i] *= decay, read[i] += q * state[n][i], recalled[i] += k * state[n][i];
    }
  }
  auto total = [](Real x) {
    BC_UNROLL for (int mask = kAcross; mask < kWarp; mask *= 2) x += shuffle_xor(x, mask);
    return x;
  };
  const Real over_q = over_norm(total(qq), s.normalises),
             over_k = over_norm(total(kk), s.normalises);
  const Real strength = convert<Real>(*s.beta.at(sequence, head)) * over_k;
  qk = total(qk);
  Pack<Real, Vec> errors, output;
  BC_UNROLL for (int i = 0; i < Vec; ++i) {
    const Real v = live ? convert<Real>(*s.v.at(sequence, head, column + i)) : 0;
    errors[i] = strength * (v - over_k * total(recalled[i]));
    output[i] = s.scale * over_q * (total(read[i]) + qk * errors[i]);
  }
  if (!live) return;
  const i64 row = warp / s.warps.axes[0].size;
  if (!first) store(s.output + row * s.value_size + column, convert_pack<T>(output));
  if (!s.after.data || slot < 0) return;
  BC_UNROLL for (int n = 0; n < kRows; ++n) {
    BC_UNROLL for (int i = 0; i < Vec; ++i) state[n][i] += keys[n] * errors[i];
    if (const int key = first + n * kDown; key < s.key_size)
      store(s.after.at(slot, head, key, column), convert_pack<Stored>(state[n]));
  }
}

}  // namespace bc::delta
