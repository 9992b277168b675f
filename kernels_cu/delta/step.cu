// One token of rule.cuh. The time goes to moving the state, so it stays in registers between its
// read and its write. A block has all Depth keys of some value columns.
#include "rule.cuh"

namespace bc::delta {

// Lanes along a row of the state. With under 128 bytes of it, a load is a fifth slower.
constexpr int kStepThreads = 128, kAcross = 8, kDown = kStepThreads / kAcross;

// Operands are [sequence, head, key or value].
template <class T, class G, class Beta, class Stored>
struct Step {
  Shape<i32, 4> blocks;  // parts of the values, heads that share a key, heads of keys, sequences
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
  __shared__ Pack<Real, 4> channels[Depth];  // q, k and the decay
  i32 at[4];
  s.blocks.split(blockIdx.x, at);
  const int sequence = at[3], head = at[2] * s.blocks.axes[1].size + at[1];
  const int across = threadIdx.x % kAcross, first = threadIdx.x / kAcross;
  const int column = (at[0] * kAcross + across) * Vec;
  const bool live = column < s.value_size;
  const i64 slot = s.slots.of(sequence);

  Pack<Real, Vec> state[kRows];
  auto with_stored = [&](const Strided<Stored, 4>& stored, auto visit) {
    const int keys = stored.data && slot >= 0 && live ? s.key_size : 0;
    Stored* row = stored.at(slot, head, first, column);
    BC_UNROLL for (int n = 0; n < kRows; ++n, row += kDown * stored.strides[2]) {
      visit(state[n], row, first + n * kDown < keys);
    }
  };
  with_stored(s.before, [&](auto& held, Stored* row, bool present) {
    held = present ? convert_pack<Real>(load<Vec>(row)) : splat<Vec>(Real(Slots::absent(slot)));
  });
  const Real beta = convert<Real>(*s.beta.at(sequence, head));
  Pack<Real, Vec> errors;
  BC_UNROLL for (int i = 0; i < Vec; ++i) {
    errors[i] = live ? convert<Real>(*s.v.at(sequence, head, column + i)) : 0;
  }
  for (int key = threadIdx.x; key < Depth; key += kStepThreads) {
    auto entry = [&](const auto& x, int h) {
      return key < s.key_size ? convert<Real>(*x.at(sequence, h, key)) : 0;
    };
    channels[key] = {{entry(s.q, at[2]), entry(s.k, at[2]), exp(entry(s.g, head))}};
  }
  __syncthreads();

  // o = q S + (q . k) beta e for the decayed S, so one pass has all the sums.
  enum { kRead, kRecalled = Vec, kQq = 2 * Vec, kKk, kQk, kSums };
  Real sums[kSums]{};
  BC_UNROLL for (int n = 0; n < kRows; ++n) {
    const auto [q, k, decay, _] = load<4>(channels[first + n * kDown].items).items;
    sums[kQq] += q * q, sums[kKk] += k * k, sums[kQk] += q * k;
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      state[n][i] *= decay;
      sums[kRead + i] += q * state[n][i], sums[kRecalled + i] += k * state[n][i];
    }
  }
  __shared__ Real shares[kSums][kStepThreads / kWarp][kAcross];
  BC_UNROLL for (int i = 0; i < kSums; ++i) {
    const Real share = strided_sum(sums[i], kAcross, kWarp);
    if (threadIdx.x % kWarp < kAcross) shares[i][threadIdx.x / kWarp][across] = share;
  }
  __syncthreads();
  auto total = [&](int i) {
    Real sum = 0;
    BC_UNROLL for (const auto& of_warp : shares[i]) sum += of_warp[across];
    return sum;
  };
  const Real over_q = over_norm(total(kQq), s.normalises);
  const Real over_k = over_norm(total(kKk), s.normalises);
  Pack<Real, Vec> output;
  BC_UNROLL for (int i = 0; i < Vec; ++i) {
    errors[i] = beta * over_k * (errors[i] - over_k * total(kRecalled + i));
    output[i] = s.scale * over_q * (total(kRead + i) + total(kQk) * errors[i]);
  }
  const i64 row = s.blocks.axes[0].quotient(blockIdx.x);
  if (live && !first) store(s.output + row * s.value_size + column, convert_pack<T>(output));
  BC_UNROLL for (int n = 0; n < kRows; ++n) {
    BC_UNROLL for (int i = 0; i < Vec; ++i) state[n][i] +=
        channels[first + n * kDown][1] * errors[i];
  }
  with_stored(s.after, [](auto& held, Stored* row, bool present) {
    if (present) store(row, convert_pack<Stored>(held));
  });
}

}  // namespace bc::delta
