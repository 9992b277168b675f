// The k first items of a row, from one read of it. Items under a bound collect in shared memory.
// When that fills, radix selection keeps the best k and tightens the bound; in data of random order
// the stretch between two such steps grows by capacity / k each time.
#include <ptx/shared.cuh>

#include "bucket.cuh"

namespace bc {

template <class Item>
struct Shortlist {
  using Index = typename Item::Index;

  u32& size;  // in shared memory; it counts refused items too
  const u32 k, capacity;
  const i32 key_bits, index_bits;
  Item *items = ptx::dynamic_shared<Item>(), *spare = items + capacity;
  Item bound = Item::last();

  // False if it must be offered again, after `trim`.
  BC_INLINE bool offer(Item item) {
    if (bound < item || item.index == Index(-1)) return true;  // beaten, or padding
    const u32 slot = atomicAdd(&size, 1);
    if (slot < capacity) items[slot] = item;
    return slot < capacity;
  }

  // Keeps the best k of the first `count` > k items.
  BC_INLINE void trim(u32 count) {
    auto get = [&](u32 i) { return items[i]; };
    auto bucket = Bucket<Item>::whole(k - 1, count, key_bits, index_bits);
    while (bucket.rank + 1 < bucket.members) {
      const auto counts = count_bins<1>(bucket, 0u, count, get);
      if (threadIdx.x == 0) size = 0;
      bucket.narrow(counts);
    }
    bound = bucket.high;
    for_each_item<1>(0u, count, get, [&](Item item) {
      if (!(bound < item)) spare[atomicAdd(&size, 1)] = item;
    });
    Item* const kept = spare;
    spare = items, items = kept;
    __syncthreads();
  }

  // A bitonic network over the first `count` items, a power of two.
  BC_INLINE void sort(u32 count) {
    for (u32 run = 1; run < count; run *= 2) {
      for (u32 top = run; top; top /= 2) {
        for (u32 pair = threadIdx.x; pair < count / 2; pair += kSelectThreads) {
          const u32 low = 2 * pair - (pair & (top - 1));
          const u32 high = low ^ (top == run ? 2 * run - 1 : top);
          const Item a = items[low], b = items[high];
          if (b < a) items[low] = b, items[high] = a;
        }
        __syncthreads();
      }
    }
  }
};

// Block b takes one segment of a row, and writes row b of `sink`: in order, if that is the only
// segment. A segment of fewer than k items is padded with Item::last().
template <class Source, class Sink>
__global__ void __launch_bounds__(kSelectThreads, 4)
    top_k(Source source, Sink sink, i64 n, i64 segment, u32 segments, u32 k, u32 capacity,
          i32 key_bits, i32 index_bits) {
  using Item = typename Source::Item;
  using Element = typename Source::Element;
  constexpr int kVec = 16 / sizeof(Element), kPacks = kVec < 4 ? 8 : 32 / kVec;
  constexpr int kStep = kSelectThreads * kVec;

  __shared__ u32 size;
  Shortlist<Item> list{size, k, capacity, key_bits, index_bits};
  if (threadIdx.x == 0) size = 0;
  __syncthreads();

  const u32 row = blockIdx.x / segments;
  const i64 begin = blockIdx.x % segments * segment;
  const i32 length = begin + segment < n ? segment : n - begin;
  const Element* elements = source.row(row) + begin;
  const i32 lead = u64(elements) % 16 / sizeof(Element);

  for (i32 tile = -lead; tile < length; tile += kPacks * kStep) {
    // A bit for each of this thread's elements that may pass. Few do, and those are read again.
    const i32 own = tile + threadIdx.x * kVec;
    auto is_whole = [&](int i) { return own + i * kStep >= 0 && own + i * kStep + kVec <= length; };
    Pack<Element, kVec> packs[kPacks] = {};
    BC_UNROLL for (int i = 0; i < kPacks; ++i) {
      if (is_whole(i)) packs[i] = load<kVec>(elements + own + i * kStep);
    }
    u32 pending = 0;
    BC_UNROLL for (int i = 0; i < kPacks; ++i) {
      if (is_whole(i)) {
        BC_UNROLL for (int j = 0; j < kVec; ++j) {
          if (source.key(packs[i][j]) <= list.bound.key) pending |= 1u << (i * kVec + j);
        }
      } else if (own + i * kStep < length) {
        pending |= ((1u << kVec) - 1) << i * kVec;
      }
    }
    for (;;) {
      for (; pending; pending &= pending - 1) {
        const u32 bit = __ffs(pending) - 1, at = own + bit / kVec * kStep + bit % kVec;
        if (at < u32(length) && !list.offer(source.get(row, begin + at))) break;
      }
      if (!__syncthreads_or(pending)) break;
      list.trim(capacity);
    }
  }

  const u32 count = size, padded = k > 1 ? 2u << (31 - __clz(k - 1)) : 1;
  if (count > k) list.trim(count);
  for (u32 i = (count < k ? count : k) + threadIdx.x; i < padded; i += kSelectThreads)
    list.items[i] = Item::last();
  __syncthreads();
  if (segments == 1) list.sort(padded);
  for (u32 i = threadIdx.x; i < k; i += kSelectThreads) sink.put(blockIdx.x, i, list.items[i]);
}

}  // namespace bc
