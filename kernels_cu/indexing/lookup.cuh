// What gather and scatter share: a walk over packs, each of which has a place in a plain tensor
// and, through an index, one in a table. Offsets count packs. See families/indexing/lookup.py.
#pragma once

#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kLookupThreads = 256;

// With every bit set, a float of any format is NaN.
template <int Bytes>
BC_INLINE Words<u8, Bytes> raw_fill(bool poisoned) {
  if constexpr (Bytes < 4)
    return -u32(poisoned);
  else
    return splat<Bytes / 4>(-u32(poisoned));
}

template <class I, class Packs>
struct Lookup {
  using Index = typename Packs::Index;
  using Strides = Array<Index, Packs::kRank>;

  Packs packs;
  Strides of_plain, of_table, of_indices;
  const I* indices;
  i64 size, step;  // of the table's indexed axis
  i64 wrap;        // is added to a negative index
  Fault fault;     // with code 0, an index out of range raises nothing
  bool poisons;    // whether one makes results NaN. With code 0, -1 does not: it is padding

  struct Place {
    bool live;
    Index plain, line;
    I index;
  };

  // This thread's places, of a block's from `first` on and short of `end`. Their indices are all
  // requested before any is used.
  template <int Unroll>
  BC_INLINE Array<Place, Unroll> places() const {
    return places<Unroll>(Index(blockIdx.x) * Unroll * kLookupThreads, packs.count);
  }
  template <int Unroll>
  BC_INLINE Array<Place, Unroll> places(Index first, Index end) const {
    Array<Place, Unroll> found;
    BC_UNROLL for (int u = 0; u < Unroll; ++u) {
      Index n = first + u * kLookupThreads + Index(threadIdx.x);
      Strides at;
      packs.split(n, at.items);
      found[u] = {n < end, dot(at, of_plain), dot(at, of_table), 0};
      if (found[u].live) found[u].index = indices[dot(at, of_indices)];
    }
    return found;
  }

  BC_INLINE i64 position(const Place& place) const {
    i64 index = place.index;
    return index < 0 ? index + wrap : index;
  }
  BC_INLINE bool inside(const Place& place) const {
    return place.live && u64(position(place)) < u64(size);
  }
  BC_INLINE bool poisoned(const Place& place) const {
    return poisons && place.live && !inside(place) && (fault.code || i64(place.index) != -1);
  }
  BC_INLINE Index in_table(const Place& place) const {
    return place.line + Index(position(place)) * Index(step);
  }
  BC_INLINE void check(const Place& place) const {
    if (place.live && !inside(place) && fault.code) fault.raise(place.index);
  }
};

}  // namespace bc
