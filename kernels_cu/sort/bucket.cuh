// Radix selection. A bucket is a range of items that holds the wanted one; each histogram of its
// members' leading undecided bits narrows it, through the key and then through the index.
#pragma once

#include "items.cuh"
#include "prefix.cuh"

namespace bc {

constexpr int kSelectThreads = 256, kBinBits = 11, kBins = 1 << kBinBits;
constexpr int kOwnBins = kBins / kSelectThreads;

template <class Item>
struct Bucket {
  using Key = typename Item::Key;
  using Index = typename Item::Index;

  Item low, high;
  Index rank, members;       // the wanted item is the member of this rank, from 0
  i32 key_bits, index_bits;  // undecided

  static BC_INLINE Bucket whole(Index rank, Index members, i32 key_bits, i32 index_bits) {
    return {{}, Item::last(), rank, members, key_bits, index_bits};
  }

  static BC_INLINE i32 below_digit(i32 bits) { return bits > kBinBits ? bits - kBinBits : 0; }

  BC_INLINE bool holds(Item item) const { return !(item < low) && !(high < item); }

  BC_INLINE u32 bin(Item item) const {
    return (key_bits ? u32((item.key - low.key) >> below_digit(key_bits))
                     : u32((item.index - low.index) >> below_digit(index_bits))) %
           kBins;
  }

  // Narrows to the bin of the wanted rank. Each thread brings the counts of its own bins.
  template <class Count>
  BC_INLINE void narrow(const Pack<Count, kOwnBins>& counts) {
    __shared__ Index found[3];
    Index sum = 0;
    BC_UNROLL for (int i = 0; i < kOwnBins; ++i) sum += counts[i];
    Index within = rank - count_prefix<kSelectThreads / kWarp>(sum).before;  // wraps if negative
    if (within < sum) {
      BC_UNROLL for (int i = 0; i < kOwnBins; ++i) {
        if (within < counts[i])
          found[0] = threadIdx.x * kOwnBins + i, found[1] = within, found[2] = counts[i];
        within -= counts[i];
      }
    }
    __syncthreads();
    rank = found[1], members = found[2];
    if (key_bits) {
      key_bits = below_digit(key_bits);
      low.key += Key(found[0]) << key_bits;
      high.key = low.key + ((Key(1) << key_bits) - 1);
    } else {
      index_bits = below_digit(index_bits);
      low.index += found[0] << index_bits;
      high.index = low.index + ((Index(1) << index_bits) - 1);
    }
  }
};

// Calls visit(get(i)) for each i in [begin, end), spread over the block, with loads in flight.
template <int Loads, class Index, class Get, class Visit>
BC_INLINE void for_each_item(Index begin, Index end, Get get, Visit visit) {
  Index at = begin + threadIdx.x;
  for (; Loads > 1 && at + (Loads - 1) * kSelectThreads < end; at += Loads * kSelectThreads) {
    decltype(get(at)) items[Loads];
    BC_UNROLL for (int i = 0; i < Loads; ++i) items[i] = get(at + i * kSelectThreads);
    BC_UNROLL for (int i = 0; i < Loads; ++i) visit(items[i]);
  }
  for (; at < end; at += kSelectThreads) visit(get(at));
}

// This thread's bins of the histogram of the bucket's members among get(begin), ..., get(end - 1).
template <int Loads, class Item, class Index, class Get>
BC_INLINE Pack<u32, kOwnBins> count_bins(const Bucket<Item>& bucket, Index begin, Index end,
                                         Get get) {
  __shared__ __align__(16) u32 bins[kBins];
  store(bins + threadIdx.x * kOwnBins, splat<kOwnBins>(0u));
  __syncthreads();
  for_each_item<Loads>(begin, end, get, [&](Item item) {
    if (bucket.holds(item)) atomicAdd(bins + bucket.bin(item), 1);
  });
  __syncthreads();
  return load<kOwnBins>(bins + threadIdx.x * kOwnBins);
}

}  // namespace bc
