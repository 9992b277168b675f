// Writes new keys and values into a cache.
#include <math.cuh>

#include "cache.cuh"

namespace bc {

constexpr int kCacheThreads = 256;

// Keys, or values. `work` counts [packs][heads][tokens][batch]; strides run fastest first too.
template <class T, class Stored, class Work>
struct CacheSide {
  Work work;
  const T* tokens;
  Stored* cache;
  Array<i64, 4> token_strides, cache_strides;
  Scalar<Wide<T>> scale;
};

// An FP8 cache holds x / scale, saturated.
template <class T, class Stored, int Vec, class Work, class Locator>
__global__ void __launch_bounds__(kCacheThreads)
    store_tokens(CacheSide<T, Stored, Work> keys, CacheSide<T, Stored, Work> values,
                 Locator locate) {
  using Index = typename Work::Index;
  const auto side = blockIdx.y ? values : keys;
  const Index n = Index(blockIdx.x) * kCacheThreads + threadIdx.x;
  if (n >= side.work.count) return;
  Index at[4];
  side.work.split(n, at);
  const Array<i64, 4> from{{at[0] * Vec, at[1], at[2], at[3]}};
  const Pack<T, Vec> pack = load<Vec>(side.tokens + dot(from, side.token_strides));
  const CachePlace place = locate(at[3], at[2]);
  if (place.page < 0) return;
  Stored* to = side.cache + dot({{from[0], from[1], place.row, place.page}}, side.cache_strides);
  if constexpr (sizeof(Stored) == 1 && sizeof(T) > 1) {
    const Wide<T> limit = kSame<Stored, e4m3> ? 448 : 57344, scale = *side.scale;
    auto scaled = convert_pack<Wide<T>>(pack);
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      scaled[i] = minimum(maximum(scaled[i] / scale, -limit), limit);
    }
    store(to, convert_pack<Stored>(scaled));
  } else {
    store(to, convert_pack<Stored>(pack));
  }
}

}  // namespace bc
