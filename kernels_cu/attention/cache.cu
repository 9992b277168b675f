// Writes new keys and values into a cache of [pages][rows][heads][features]. A dense cache has one
// page for each sequence.
#include <math.cuh>
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kCacheThreads = 256;

// A locator says where token t of sequence b goes. A negative page means nowhere.
struct Place {
  i64 page, row;
};
constexpr i64 kNowhere = -1;

template <class I>
struct AtOffsets {
  const I* offsets;
  i64 last;  // the greatest offset at which all the tokens fit
  Fault bad_offset;
  BC_INLINE Place operator()(i64 b, i64 t) const {
    const i64 offset = offsets[b];
    if (offset >= 0 && offset <= last) return {b, offset + t};
    bad_offset.raise(offset);
    return {kNowhere, 0};
  }
};

template <class I>
struct AtSlots {
  const I* slots;
  i64 pages, rows;
  Fault bad_slot;
  BC_INLINE Place operator()(i64 b, i64) const {
    const i64 slot = slots[b];
    if (slot >= 0 && slot < pages * rows) return {slot / rows, slot % rows};
    if (slot >= 0) bad_slot.raise(slot);
    return {kNowhere, 0};
  }
};

template <class I, class Page>
struct AtLastPage {
  const I* lengths;
  const Page* table;
  i64 pages, rows, width;
  Fault bad_length, bad_page;
  BC_INLINE Place operator()(i64 b, i64) const {
    const i64 length = lengths[b];
    if (length <= 0 || length > width * rows) {
      if (length) bad_length.raise(length);
      return {kNowhere, 0};
    }
    const i64 page = table[b * width + (length - 1) / rows];
    if (u64(page) < u64(pages)) return {page, (length - 1) % rows};
    bad_page.raise(page);
    return {kNowhere, 0};
  }
};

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
  const Place place = locate(at[3], at[2]);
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
