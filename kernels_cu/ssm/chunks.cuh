// A chunk of a sequence, and its tokens in memory.
#pragma once

#include "../tile/fetch_rows.cuh"
#include "sequence.cuh"

namespace bc {

// Tokens [first, first + count) of a row. In a gap of the numbering, count is 0.
struct Chunk {
  i32 row, first, count;

  static BC_INLINE Chunk of(const Sequences::Run& run, i32 number, i32 size) {
    if (u32(number) >= u32(run.chunks)) return {};
    const i32 first = run.first + number * size;
    return {run.row, first, minimum(run.end - first, size)};
  }
  static BC_INLINE Chunk find(const Sequences& sequences, i32 number, i32 size) {
    const auto run = sequences.of(sequences.with_chunk(number, size), size);
    return of(run, number - run.first_chunk, size);
  }
};

// [row, token, head or group, column], or [chunk, line of the state, head, column], in whole packs.
template <class T>
struct Heads {
  Strided<T, 3> lines;
  i32 columns;

  // i -> the chunk's line own + i, or null.
  BC_INLINE auto of(const Chunk& chunk, i32 head, i32 column, i32 own = 0) const {
    T* corner = lines.at(chunk.row, chunk.first + own, head) + column;
    return [=, step = lines.strides[1], count = chunk.count - own](int i) {
      return i < count ? corner + i * step : nullptr;
    };
  }
  template <int Threads>
  BC_INLINE void fetch(auto& tile, const Chunk& chunk, i32 head, i32 column) const {
    tile::fetch_matrix<Threads>(tile, lines.at(chunk.row, chunk.first, head) + column,
                                lines.strides[1], chunk.count, columns - column);
  }
  // A warp's sums, whose first line is `own`.
  BC_INLINE void write(auto& sums, int own, const Chunk& chunk, i32 head, i32 column) const {
    sums.write_sectors(columns - column, of(chunk, head, column, own), [](int) { return 1; });
  }
};

}  // namespace bc
