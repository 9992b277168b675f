// What the state-space kernels share.
#pragma once

#include <functions/special.cuh>
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

template <class T, int Rank>
struct Strided {
  T* data;
  Array<i64, Rank> strides;
  // The coordinates that are left out are 0.
  BC_INLINE T* at(auto... coordinates) const {
    return data + dot({{i64(coordinates)...}}, strides);
  }
};

// The rows of a batch or, with offsets, runs of one packed row.
struct Sequences {
  const i32* offsets;  // count + 1 boundaries in order, then whether those given were bad
  i32 count, length;   // length: of a row

  struct Run {
    i32 row, first, end;
    // Chunks of `size` tokens start with their sequence, and are numbered through all sequences.
    // Packed sequence i's begin at first / size + i, which leaves gaps but needs no running sum.
    i32 first_chunk, chunks;
  };
  BC_INLINE Run of(int i, int size = 1) const {
    if (!offsets) return {i, 0, length, i * ceil_div(length, size), ceil_div(length, size)};
    const i32 first = offsets[i], end = offsets[i + 1];
    return {0, first, end, first / size + i, ceil_div(end - first, size)};
  }
  // The last sequence whose first chunk is not after this one, or 0. A gap is outside its chunks.
  BC_INLINE int with_chunk(int chunk, int size) const {
    if (!offsets) return chunk / ceil_div(length, size);
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (offsets[middle] / size + middle <= chunk ? low : high) = middle;
    }
    return low;
  }
  BC_INLINE bool bad() const { return offsets && offsets[count + 1]; }
};

// Which row of the states is a sequence's: its own, or the slot of a pool that its index picks.
struct Slots {
  const void* indices;
  i64 stride, count;
  Fault fault;
  bool wide;  // int64, and not int32

  static constexpr i64 kPadding = -1, kBad = -2;  // neither is read or written
  BC_INLINE i64 of(i64 sequence) const {
    if (!indices) return sequence;
    const i64 slot = wide ? static_cast<const i64*>(indices)[sequence * stride]
                          : static_cast<const i32*>(indices)[sequence * stride];
    return slot >= kPadding && slot < count ? slot : (fault.raise(slot), kBad);
  }
  // What a sequence starts from if it has no state to read.
  static BC_INLINE f32 absent(i64 slot) { return slot == kBad ? Fault::poison() : 0; }
};

// The sigmoid, for a result that is stored as T.
template <class T>
BC_INLINE Wide<T> logistic(Wide<T> x) {
  return kHalf<T> ? sigmoid_approx(x) : sigmoid(x);
}

}  // namespace bc
