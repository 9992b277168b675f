// What the sort family orders: items, each an unsigned key and the position that it came from. No
// two items of a row are equal, so every method gives the result of a stable sort.
#pragma once

#include <pack.cuh>

namespace bc {

template <class K, class I>
struct alignas(sizeof(K) + sizeof(I) > 8 ? 16 : 8) Item {
  using Key = K;
  using Index = I;
  Index index;
  Key key;

  static BC_INLINE Item last() { return {Index(-1), Key(-1)}; }

  BC_INLINE bool operator<(const Item& other) const {
    if constexpr (sizeof(Item) == 8)
      return (u64(key) << 32 | index) < (u64(other.key) << 32 | other.index);
    else
      return key < other.key || (key == other.key && index < other.index);
  }
};

// Serves where no position is wanted, and equal keys stand for equal bits.
template <class K, class I>
struct BareItem {
  using Key = K;
  using Index = I;
  Key key;

  static BC_INLINE BareItem last() { return {Key(-1)}; }
};

// As words, padding and all. Member by member, a store would leave holes in its sectors.
template <class It>
BC_INLINE void store_item(It* address, It item) {
  if constexpr (sizeof(It) == 16) {
    const u64 index = item.index, key = item.key;
    store(reinterpret_cast<u64*>(address), Pack<u64, 2>{{index, key}});
  } else {
    *address = item;
  }
}

template <class It>
BC_INLINE It load_item(const It* address) {
  if constexpr (sizeof(It) == 16) {
    const auto words = load<2>(reinterpret_cast<const u64*>(address));
    return {typename It::Index(words[0]), typename It::Key(words[1])};
  } else {
    return *address;
  }
}

// Maps T to unsigned integers in the same order. Both zeros get one key, and all NaNs the greatest.
template <class T>
struct Code {
  using Key = If<sizeof(T) == 8, u64, u32>;
  static constexpr Key kSign = Key(1) << (8 * sizeof(T) - 1), kOnes = kSign | (kSign - 1);
  static constexpr Key kInfinity = kSame<T, f16>    ? 0x7c00
                                   : kSame<T, bf16> ? 0x7f80
                                   : kSame<T, f32>  ? 0x7f800000
                                                    : Key(0x7ffull << 52);

  static BC_INLINE Key encode(T x) {
    const Key bits = bit_cast<Word<sizeof(T)>>(x), magnitude = bits & ~kSign;
    if constexpr (kFloat<T>)
      return magnitude > kInfinity ? kOnes : bits & kSign ? kSign - magnitude : kSign + magnitude;
    else
      return T(-1) < T(0) ? bits ^ kSign : bits;
  }

  static BC_INLINE bool is_shared(Key key) { return kFloat<T> && (key == kSign || key == kOnes); }

  static BC_INLINE T decode(Key key) {
    if constexpr (kFloat<T>)
      key = key & kSign ? key - kSign : kSign | (kSign - key);
    else if (T(-1) < T(0))
      key ^= kSign;
    return bit_cast<T>(Word<sizeof(T)>(key));
  }
};

// The rows of a matrix, read as items.
template <class T, class Index, bool Bare = false>
struct Keyed {
  using Element = T;
  using Key = typename Code<T>::Key;
  using Item = If<Bare, BareItem<Key, Index>, bc::Item<Key, Index>>;
  static constexpr int kKeyBytes = sizeof(T);

  const T* data;
  i64 stride;
  u64 flip;  // all ones for descending order

  BC_INLINE const T* row(i64 r) const { return data + r * stride; }
  BC_INLINE Key flipped(Key key) const { return key ^ (Key(flip) & Code<T>::kOnes); }
  BC_INLINE Key key(T x) const { return flipped(Code<T>::encode(x)); }
  // With a narrower `i`, `compact` keeps an address for each item, and spills.
  BC_INLINE Item get(i64 r, i64 i) const {
    if constexpr (Bare)
      return {key(row(r)[i])};
    else
      return {Index(i), key(row(r)[i])};
  }
};

// Rows of items between two kernels.
template <class It>
struct Staged {
  using Element = It;
  using Item = It;

  Item* data;
  i64 stride;

  BC_INLINE Item* row(i64 r) const { return data + r * stride; }
  BC_INLINE auto key(Item item) const { return item.key; }
  BC_INLINE Item get(i64 r, i64 i) const { return load_item(row(r) + i); }
  BC_INLINE void put(i64 r, typename Item::Index rank, Item item) const {
    store_item(row(r) + rank, item);
  }
};

// The results: ranks [first, first + count) of each row. Either pointer may be null.
template <class T, class Index, bool Bare = false>
struct Ranked {
  using Item = typename Keyed<T, Index, Bare>::Item;
  static constexpr int kKeyBytes = sizeof(T);

  Keyed<T, Index> input;
  T* values;
  i64* indices;
  i64 first, count;

  BC_INLINE void put(i64 r, Index rank, Item item) const {
    const Index column = rank - Index(first);
    if (column >= Index(count)) return;
    const auto key = input.flipped(item.key);
    if constexpr (Bare) {
      values[r * count + column] = Code<T>::decode(key);
    } else {
      if (indices) indices[r * count + column] = item.index;
      if (!values) return;
      // Only the input knows a zero's sign and a NaN's payload.
      values[r * count + column] =
          Code<T>::is_shared(key) ? input.row(r)[item.index] : Code<T>::decode(key);
    }
  }
};

}  // namespace bc
