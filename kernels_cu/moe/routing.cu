// Choosing each token's experts, and their weights.
#include <collective.cuh>
#include <math.cuh>

namespace bc {

constexpr int kRouteThreads = 128;
constexpr f32 kTiny = 1e-20f;  // under sigmoids that have all vanished, as in DeepSeek-V3

// Ranks order as keys do, with NaN first and the lower place first among equals.
BC_INLINE u64 rank_of(f32 key, u32 place) {
  const u32 bits = isnan(key) ? 0x7fc00000 : bit_cast<u32>(key + 0);
  return u64(bits ^ (i32(bits) >> 31 | 0x80000000)) << 32 | ~place;
}

// A bit for each of the `kept` groups whose best Terms keys have the greatest sums. A lane takes a
// group.
template <int Terms>
BC_INLINE u32 best_groups(auto key, i32 groups, i32 size, i32 kept) {
  const int lane = threadIdx.x % kWarp;
  f32 first = lowest<f32>(), second = first;
  for (i32 i = 0; i < size && lane < groups; ++i) {
    const f32 x = key(lane * size + i);
    second = maximum(second, minimum(first, x)), first = maximum(first, x);
  }
  const u64 own = rank_of(Terms == 1 ? first : first + second, lane);
  i32 ahead = 0;
  for (i32 group = 0; group < groups; ++group) ahead += shuffle(own, group) > own;
  return __ballot_sync(kAllLanes, ahead < kept);
}

// A warp takes a token, and finds its experts one by one: each has the greatest rank below the
// last. With no GroupTerms, groups bar no expert.
template <class T, bool Sigmoid, bool Biased, int GroupTerms, bool Normalizes>
__global__ void __launch_bounds__(kRouteThreads)
    choose_experts(const T* logits, const f32* bias, i64 tokens, i64 experts, i64 k, i32 groups,
                   i32 kept, f32 scale, i32* ids, f32* weights) {
  const i64 token = (i64(blockIdx.x) * kRouteThreads + threadIdx.x) / kWarp;
  if (token >= tokens) return;
  logits += token * experts, ids += token * k, weights += token * k;
  const int lane = threadIdx.x % kWarp;
  auto logit = [&](i32 expert) { return widen(logits[expert]); };
  auto greater = [](auto a, auto b) { return a > b ? a : b; };

  // Logits order as their scores do, and lose nothing to rounding.
  constexpr bool kByScore = Biased || GroupTerms > 1;
  f32 peak = lowest<f32>(), mass = 0;
  if constexpr (!Sigmoid && (kByScore || !Normalizes)) {
    for (i32 e = lane; e < experts; e += kWarp) peak = greater(logit(e), peak);
    peak = warp_reduce(peak, greater);
    for (i32 e = lane; e < experts; e += kWarp) mass += exp(logit(e) - peak);
    mass = warp_reduce(mass, Plus());
  }
  auto score = [&](i32 e) { return Sigmoid ? sigmoid(logit(e)) : exp(logit(e) - peak) / mass; };
  auto key = [&](i32 e) { return kByScore ? score(e) + (Biased ? bias[e] : 0) : logit(e); };

  const u32 size = u32(experts) / groups;
  const u32 open = GroupTerms ? best_groups<GroupTerms>(key, groups, size, kept) : 0;
  u64 last = ~u64(0);
  f32 top = lowest<f32>();
  for (i32 j = 0; j < k; ++j) {
    u64 best = 0;
    for (i32 expert = lane; expert < experts; expert += kWarp) {
      if (GroupTerms && !(open >> expert / size & 1)) continue;
      if (const u64 r = rank_of(key(expert), expert); r < last && r > best) best = r;
    }
    last = warp_reduce(best, greater);
    top = greater(logit(~u32(last)), top);
    if (j % kWarp == lane) ids[j] = ~u32(last);
  }

  // Normalised, a softmax is that of the chosen logits alone.
  auto weight = [&](i32 j) {
    return Sigmoid || !Normalizes ? score(ids[j]) : exp(logit(ids[j]) - top);
  };
  f32 total = 1;
  if constexpr (Normalizes) {
    total = 0;
    for (i32 j = lane; j < k; j += kWarp) total += weight(j);
    total = warp_reduce(total, Plus()) + (Sigmoid ? kTiny : 0);
  }
  for (i32 j = lane; j < k; j += kWarp) weights[j] = weight(j) / total * scale;
}

}  // namespace bc
