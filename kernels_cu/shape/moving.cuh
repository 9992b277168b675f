// The skeleton of kernels that only move data.
#pragma once

#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kMoveThreads = 256;

// Moves one tile of `packs`, whose axis 0 counts packs of Vec elements. read(at) gives the pack
// that starts at some coordinates, and write(flat position, at, pack) stores it. All of a thread's
// reads come first, so that they are in flight together.
template <int Vec, int Unroll, class Shape>
BC_INLINE void move_tile(const Shape& packs, u32 tile, auto read, auto write) {
  using Index = typename Shape::Index;
  const Index first = Index(tile) * (Unroll * kMoveThreads) + threadIdx.x;
  Array<Index, Shape::kRank> at[Unroll];
  decltype(read(at[0])) held[Unroll];
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    const Index n = first + u * kMoveThreads;
    packs.split(n, at[u].items);
    at[u][0] *= Vec;
    if (n < packs.count) held[u] = read(at[u]);
  }
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    const Index n = first + u * kMoveThreads;
    if (n < packs.count) write(n * Vec, at[u], held[u]);
  }
}

}  // namespace bc
