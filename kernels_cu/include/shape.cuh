// From a flat index to coordinates and offsets. Axis 0 is the fastest. Index is i32 or i64.
#pragma once

#include <base.cuh>

namespace bc {

template <class Index>
struct Divisor {
  Index size;
  BC_INLINE Index quotient(Index n) const { return u64(n) / u64(size); }
};

// For 0 <= n < 2^31, n / size = (mulhi(n, magic) + n) >> shift, where shift = ceil(log2(size))
// and magic = floor(2^32 * (2^shift - size) / size) + 1.
template <>
struct Divisor<i32> {
  i32 size;
  u32 magic, shift;
  BC_INLINE i32 quotient(i32 n) const { return (__umulhi(n, magic) + n) >> shift; }
};

template <class I, int Rank>
struct Shape {
  using Index = I;
  static constexpr int kRank = Rank;
  Index count;  // the product of the sizes
  Divisor<Index> axes[Rank];

  // Writes the coordinates of flat index `n` to at[0], ..., at[Rank - 1].
  BC_INLINE void split(Index n, Index* at) const {
    BC_UNROLL for (int d = 0; d < Rank - 1; ++d) {
      Index rest = axes[d].quotient(n);
      at[d] = n - rest * axes[d].size;
      n = rest;
    }
    at[Rank - 1] = n;
  }
};

template <class Index, int Rank>
BC_INLINE Index dot(const Array<Index, Rank>& at, const Array<Index, Rank>& strides, int from = 0) {
  Index offset = 0;
  BC_UNROLL for (int d = from; d < Rank; ++d) offset += at[d] * strides[d];
  return offset;
}

}  // namespace bc
