// The operands that an epilogue has besides those of operands.cuh. Coordinates are (column, row,
// group) of the accumulator.
#pragma once

#include <operands.cuh>

#include "loaders.cuh"

namespace bc::tile {

// The sums of product K, as C.
template <int K, class C>
struct Product {
  BC_NO_STORE
};

// The same, where two products take the accumulator's columns in turn.
template <int K, class C>
struct InterleavedProduct {
  BC_NO_STORE
};

// Results 0 and 1 are the even and the odd columns of one matrix. The first stores both.
template <class T, int K>
struct InterleavedOutput {
  T* data;
  i64 stride, group_stride;

  template <class Results, int N>
  BC_INLINE void store(const auto& at, const Array<Results, N>& results) const {
    if constexpr (K == 0) {
      Pack<decltype(get<0>(results[0])), 2 * N> picked;
      BC_UNROLL for (int i = 0; i < N; ++i) {
        picked[2 * i] = get<0>(results[i]), picked[2 * i + 1] = get<1>(results[i]);
      }
      bc::store(data + at[2] * group_stride + at[1] * stride + 2 * at[0], convert_pack<T>(picked));
    }
  }
};

// An input that is the same in every row, as a PerRow is in every column.
template <class Operand>
struct PerColumn {
  Operand operand;
  BC_NO_STORE
};

// Takes the sums of result K over each strip of a row, as (strips, rows). No tile's edge cuts a
// strip, so the bits do not depend on the tiling.
constexpr int kStrip = 64;

template <int K>
struct StripSums {
  f32* data;
  i64 stride;
};

// The rest are 16-bit matrices of the result's size, whose lines are whole, aligned chunks. In the
// accumulator's layout a lane has only 4 bytes of a line, so they pass through a Buffer in shared
// memory. An output may share its buffer with an input.
template <class T, class C, int Buffer, Grouping G>
struct TmaInput : Boxes<G> {
  BC_NO_STORE
};

// Takes result K of the formula.
template <class T, int K, int Buffer, Grouping G>
struct TmaOutput : Boxes<G> {};

// The same without TMA, and for rows that are scattered.
template <class T, int K, int Buffer>
struct CopiedOutput {
  T* data;
  i64 stride, group_stride;
};

template <class Operand>
struct Staging {
  static constexpr int kBuffers = 0, kLoads = 0, kStores = 0;
};
template <class T, class C, int Buffer, Grouping G>
struct Staging<TmaInput<T, C, Buffer, G>> {
  static constexpr int kBuffers = Buffer + 1, kLoads = 1, kStores = 0;
};
template <class T, int K, int Buffer, Grouping G>
struct Staging<TmaOutput<T, K, Buffer, G>> {
  static constexpr int kBuffers = Buffer + 1, kLoads = 0, kStores = 1;
};
template <class T, int K, int Buffer>
struct Staging<CopiedOutput<T, K, Buffer>> {
  static constexpr int kBuffers = Buffer + 1, kLoads = 0, kStores = 0;
};

}  // namespace bc::tile
