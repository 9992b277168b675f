#include <ptx/approx.cuh>

#include "sampler.cuh"

namespace bc {

template <class T, bool Logits>
struct Scores {
  static constexpr int kAtOnce = Logits || kHalf<T> ? 16 : 32;
  const T* row;
  f32 peak = 0, scale = 1;  // weight = 2^((logit - peak) * scale)

  template <int N>
  BC_INLINE Pack<f32, N> values(i32 at) const {
    return convert_pack<f32>(load<N>(row + at));
  }
  BC_INLINE f32 weight(f32 x) const { return Logits ? ptx::exp2_approx((x - peak) * scale) : x; }
};

// Top-k and top-p keep a leading part of the ranking, so neither needs a sort: draw a token, and
// measure what ranks ahead of it. If it fails, so does all behind it, and the next draw is from
// what lies ahead. Each failure halves the mass on average.
//
// `limits`, if not null, holds each row's k-th token, and top-p is then a share of the top-k's
// mass.
template <class T, bool Logits, int Vec, int Blocks, class K, class P, class MinP,
          class Temperature>
__global__ void __launch_bounds__(1024)
    sample(const T* input, i64 stride, i32 n, i32 chunk, i32 kept, Rng rng, K top_k, P top_p,
           MinP min_p, Temperature temperature, const i64* limits, i64* tokens) {
  const i64 row = blockIdx.x / Blocks;
  const bool writes = threadIdx.x == 0 && blockIdx.x % Blocks == 0;
  Sampler<Scores<T, Logits>, Vec, Blocks> sampler{{input + row * stride}, n, chunk, kept};
  sampler.fill({Logits ? lowest<f32>() : 0});
  const f32 peak = sampler.tally.peak;
  if (Logits ? sampler.tally.count < n || !(fabsf(peak) < highest<f32>())
             : !sampler.is_distribution()) {
    if (writes) tokens[row] = -1;
    return;
  }

  const f64 asked = top_k.of(row), p = top_p.of(row), heat = temperature.of(row);
  const i32 k = asked >= 1 && asked < n ? i32(asked) : n;
  const bool greedy = k == 1 || !(p > 0) || !(heat > 0);
  // The scale stays finite and above zero, so that neither 0 nor -inf times it is NaN.
  sampler.source.peak = peak,
  sampler.source.scale = fminf(fmaxf(1.4426950408889634 / heat, 1e-37f), 1e38f);
  if (Logits || greedy)
    sampler.fill(greedy   ? Bound{peak}
                 : limits ? Bound{sampler.value(limits[row]), i32(limits[row]) + 1}
                          : sampler.bound);
  const f64 budget = p < 1 ? p * sampler.tally.mass : highest<f64>();
  if (const f64 share = min_p.of(row); share > 0 && !greedy) {
    const f32 floor = share >= 1 ? peak : Logits ? peak + heat * logf(share) : peak * share;
    if (floor > sampler.bound.value) sampler.fill({floor});
  }

  const bool filters = !greedy && (p < 1 || k < sampler.tally.count);
  for (u32 round = 0;; ++round) {
    const i32 token = sampler.draw(greedy ? 0 : rng.uniform(row, round));
    if (filters) sampler.fill({sampler.value(token), token});
    if (!filters || !(sampler.tally.mass > 0) ||
        (sampler.tally.count < k && sampler.tally.mass < budget)) {
      if (writes) tokens[row] = token;
      return;
    }
  }
}

// max(target - draft, 0), or the target if there is no draft.
template <class T>
struct Residual {
  static constexpr int kAtOnce = 16;
  const T *target, *draft;

  template <int N>
  BC_INLINE Pack<f32, N> values(i32 at) const {
    auto x = convert_pack<f32>(load<N>(target + at));
    if (!draft) return x;
    const auto q = convert_pack<f32>(load<N>(draft + at));
    BC_UNROLL for (int i = 0; i < N; ++i) x[i] = x[i] < q[i] ? 0 : x[i] - q[i];
    return x;
  }
  BC_INLINE f32 weight(f32 x) const { return x; }
};

// For dense draft [rows, length, n], proposed [rows, length] and target [rows, length + 1, n].
template <class T, int Vec, int Blocks>
__global__ void __launch_bounds__(1024)
    speculate(const T* draft, const i64* proposed, const T* target, i32 length, i32 n, i32 chunk,
              Rng rng, Fault bad_token, i64* tokens, i64* accepted) {
  const i64 row = blockIdx.x / Blocks;
  draft += row * length * n, target += row * (length + 1) * n, proposed += row * length;
  i32 kept = length;
  for (i32 i = threadIdx.x; i < length; i += blockDim.x) {
    const bool known = u64(proposed[i]) < u64(n);
    if (!known) bad_token.raise(proposed[i]);
    const i64 at = i64(i) * n + proposed[i];
    if (i < kept && !(known && rng.uniform(row, i) * widen(draft[at]) < widen(target[at])))
      kept = i;
  }
  kept = block_reduce(kept, [](i32 a, i32 b) { return a < b ? a : b; }, blockDim.x);

  const i64 start = i64(kept) * n;
  Sampler<Residual<T>, Vec, Blocks> sampler{
      {target + start, kept < length ? draft + start : nullptr}, n, chunk};
  // Where the target nowhere exceeds the draft, it is drawn from as it is.
  for (sampler.fill({0});
       sampler.tally.mass == 0 && sampler.tally.count == n && sampler.source.draft;
       sampler.fill({0}))
    sampler.source.draft = nullptr;
  const i32 token = sampler.is_distribution() ? sampler.draw(rng.uniform(row, length)) : -1;

  if (blockIdx.x % Blocks) return;
  if (threadIdx.x == 0) accepted[row] = kept;
  for (i32 i = threadIdx.x; i <= length; i += blockDim.x)
    tokens[row * (length + 1) + i] = i < kept ? proposed[i] : i == kept ? token : -1;
}

}  // namespace bc
