// Mamba-2 in chunks (Dao and Gu, Transformers are SSMs). With a the running sum of dt A in a chunk,
// e its last step, S the state that enters it and L[i][j] = exp(a[i] - a[j]) for j <= i, else 0:
//
//   y[i] = exp(a[i]) S C[i] + sum over j of (C[i] . B[j]) L[i][j] dt[j] x[j]
//   S'   = exp(a[e]) S + sum over j of L[e][j] dt[j] outer(x[j], B[j])
#pragma once

#include <ptx/overlap.cuh>
#include <ptx/tensor_core.cuh>

#include "sequence.cuh"

namespace bc {

// A chunk's steps, and the part of a head's size that is taken at once.
constexpr int kSteps = 64, kPart = 64;

// Tokens [first, first + count) of a row. In a gap of the numbering, count is 0.
struct Chunk {
  i32 row, first, count;

  static BC_INLINE Chunk of(const Sequences::Run& run, i32 number) {
    if (u32(number) >= u32(run.chunks)) return {};
    const i32 first = run.first + number * kSteps;
    return {run.row, first, minimum(run.end - first, kSteps)};
  }
  static BC_INLINE Chunk find(const Sequences& sequences, i32 number) {
    const auto run = sequences.of(sequences.with_chunk(number, kSteps), kSteps);
    return of(run, number - run.first_chunk);
  }
};

// One head's steps in one chunk; past its count, dt is 0. A decay comes from a difference of
// exponents, which cancels, so they have twice the bits of T or more.
template <class T>
struct alignas(16) Steps {
  using Exponent = If<kHalf<T>, f32, f64>;
  Exponent exponents[kSteps];  // a, in base 2
  Wide<T> dt[kSteps];
  Wide<T> weights[kSteps];  // L[e][j] dt[j], to the precision of a state

  static BC_INLINE Wide<T> decay(Exponent exponent) {
    if constexpr (kSame<T, f64>)
      return exp2(exponent);
    else
      return ptx::exp2_approx(f32(exponent));
  }
  BC_INLINE Exponent total() const { return exponents[kSteps - 1]; }

  // The block's first threads start copying.
  BC_INLINE void fetch(const Steps& from) {
    if (threadIdx.x >= sizeof(Steps) / 16) return;
    ptx::copy_async(reinterpret_cast<u8*>(this) + 16 * threadIdx.x,
                    reinterpret_cast<const u8*>(&from) + 16 * threadIdx.x);
  }
};

// [row, token, head or group, column], or [chunk, line of the state, head, column], in whole packs.
template <class T>
struct Heads {
  Strided<T, 3> lines;
  i32 columns;

  // With few warps on an SM, a chunk's time is that of its instructions. So this steps its
  // addresses, where tile::fetch_rows would find each line's anew.
  template <int Threads, class Tile>
  BC_INLINE void fetch(Tile& tile, const Chunk& chunk, i32 head, i32 column) const {
    constexpr int kPacks = Tile::kWidth / Tile::kChunk, kLanes = kPacks < 8 ? kPacks : 8;
    const int line = threadIdx.x % Threads / kLanes, first = threadIdx.x % kLanes * Tile::kChunk;
    const T* from = lines.at(chunk.row, chunk.first + line, head) + column + first;
    BC_UNROLL for (int down = 0; down < Tile::kLines; down += Threads / kLanes) {
      BC_UNROLL for (int across = 0; across < Tile::kWidth; across += kLanes * Tile::kChunk) {
        ptx::copy_async(tile.at(line, first) + (tile.at(down, across) - tile.at(0, 0)),
                        from + across,
                        down < chunk.count - line && across < columns - column - first);
      }
      from += Threads / kLanes * lines.strides[1];
    }
  }

  // A warp's sums, whose first line is `own`.
  BC_INLINE void write(auto& sums, int own, const Chunk& chunk, i32 head, i32 column) const {
    T* corner = lines.at(chunk.row, chunk.first + own, head) + column;
    auto line_at = [&](int line) {
      return own + line < chunk.count ? corner + line * lines.strides[1] : nullptr;
    };
    sums.write_sectors(columns - column, line_at, [](int) { return 1; });
  }
};

// A result that is the sum of its parts, which different blocks write.
template <class T>
struct Parts {
  Heads<T> first;
  i64 stride;

  BC_INLINE Heads<T> operator[](i32 part) const {
    return {{first.lines.data + part * stride, first.lines.strides}, first.columns};
  }
};

}  // namespace bc
