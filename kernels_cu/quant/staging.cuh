// The ways in which a tile's bytes reach shared memory.
#pragma once

#include <ptx/global.cuh>
#include <ptx/overlap.cuh>
#include <ptx/tensor_core.cuh>
#include <ptx/tma.cuh>

#include "tile.cuh"

namespace bc {

// Calls `move(i)` once for each i below Count. A warp issues bulk copies one lane after another, so
// they are dealt to all the warps.
template <class Tiling, int Count>
BC_INLINE void deal(auto move) {
  static_assert(Count <= Tiling::kThreads);
  const u32 i = Tiling::lane() * (Tiling::kThreads / kWarp) + threadIdx.x / kWarp;
  if (i < Count) move(i);
}

// `whole` moves Bytes or, if not `live`, zeros. `head` moves the first `count` of 16, and zeros the
// rest. It loads all 16, so `last` does the same by bytes, for a chunk in which a tensor ends.
// `bulk` moves `count` bytes, which may be none, and is one arrival at the barrier.
struct ToShared {
  ptx::Barrier* arrived;

  template <int Bytes = 16>
  BC_INLINE void whole(u8* to, const void* from, bool live) const {
    if constexpr (Bytes == 16)
      ptx::copy_async(to, from, live);
    else
      ptx::copy_head_async<Bytes>(to, from, live ? Bytes : 0);
  }
  BC_INLINE void head(u8* to, const void* from, i32 count) const {
    ptx::copy_head_async<16>(to, from, count < 0 ? 0 : least(count, 16));
  }
  BC_INLINE void last(u8* to, const u8* from, i32 count) const {
    _Pragma("unroll 1") for (i32 i = 0; i < 16; ++i) to[i] = i < count ? from[i] : 0;
    __threadfence_block();  // an arrival after asynchronous copies does not release plain stores
  }
  BC_INLINE void bulk(u8* to, const void* from, u32 count) const {
    arrived->arrive_expecting(count);
    if (count) ptx::load_bulk(to, from, count, *arrived);
  }
};

// L2 is coherent, so this is safe even while an earlier kernel still writes the weights.
struct ToCache {
  template <int Bytes = 16>
  BC_INLINE void whole(u8*, const void* from, bool live) const {
    if (live) ptx::prefetch(from);
  }
  BC_INLINE void head(u8* to, const void* from, i32 count) const { whole(to, from, count > 0); }
  BC_INLINE void last(u8* to, const u8* from, i32 count) const { head(to, from, count); }
  BC_INLINE void bulk(u8*, const void* from, u32 count) const {
    if (count) ptx::prefetch_to_l2(from, count);
  }
};

// Tiles of a row-major matrix that has WarpBytes for 256 inputs. A warp's bytes start on a multiple
// of Align; below 16, the aligned window around a tile's row is copied. A Ragged matrix does not
// end on 16 bytes.
template <class Tiling, int WarpBytes, int Align, bool Ragged, bool Bulk = Tiling::kBulk>
struct StagedRows {
  static_assert(!Ragged || !Bulk);
  static constexpr int kSpan = Tiling::kAlong * WarpBytes;
  static constexpr int kChunks = ceil_div(kSpan + 16 - Align, 16);
  // Odd, so that eight rows meet every bank. Misaligned words are read with one more word.
  static constexpr int kPitch = 16 * ((kChunks + (Align < 4)) | 1);
  static constexpr int kBytes = Tiling::kOutputs * kPitch;

  i32 rows, row_bytes;
  Tile<Tiling> tile;

  BC_INLINE i32 column() const { return u32(tile.k) / kWarpDepth * WarpBytes; }
  // Rows beyond the matrix repeat its last.
  BC_INLINE i64 start(i32 row) const {
    return i64(least(tile.n + row, rows - 1)) * row_bytes + column();
  }
  BC_INLINE u32 skew(i32 row) const { return Align == 16 ? 0 : start(row) & 15; }

  // Where this warp's bytes of a row are in the stage.
  BC_INLINE u32 offset(i32 row) const {
    return row * kPitch + skew(row) + Tiling::along() * WarpBytes;
  }

  BC_INLINE void fetch(const u8* data, auto copy) const {
    if constexpr (Bulk) {
      deal<Tiling, Tiling::kOutputs>([&](i32 row) {
        const u32 count = (skew(row) + least(row_bytes - column(), kSpan) + 15) & ~15u;
        copy.bulk(tile.stage + row * kPitch, data + (start(row) - skew(row)), count);
      });
    } else {
      // A copy takes a turn for each line that its lanes touch, and two lanes a row touch sixteen.
      constexpr int kInLines = Tiling::kAlong == 1 ? kChunks / 8 * 8 : 0;
      fetch_chunks<8, 0, kInLines>(data, copy);
      fetch_chunks<2 * Tiling::kAlong, kInLines, kChunks>(data, copy);
    }
  }

  // Chunks [First, End) of every row, with Lanes to a row.
  template <int Lanes, int First, int End>
  BC_INLINE void fetch_chunks(const u8* data, auto copy) const {
    BC_UNROLL for (int above = 0; above < Tiling::kOutputs; above += Tiling::kThreads / Lanes) {
      const i32 row = above + Tiling::thread() / Lanes, first = Tiling::thread() % Lanes * 16;
      const u8* from = data + (start(row) - skew(row) + first);
      u8* to = tile.stage + row * kPitch + first;
      const i32 left = row_bytes - column() + i32(skew(row)) - first;
      BC_UNROLL for (int at = 16 * First; at < 16 * End; at += 16 * Lanes) {
        if (at + 16 * Lanes > 16 * End && at + first >= 16 * End) break;
        if constexpr (Align == 16)
          copy.whole(to + at, from + at, at < left);
        else if (Ragged && at < left && from + at + 16 > data + i64(rows) * row_bytes)
          copy.last(to + at, from + at, left - at);
        else
          copy.head(to + at, from + at, left - at);
      }
    }
  }
};

// A row of 256 dense values in shared memory. Its 16-byte chunks trade places within their line, so
// that the runs of two rows and four lanes meet every bank. Padding would split asynchronous
// copies.
template <class T>
struct DenseRow {
  static constexpr int kWidth = 16 / sizeof(T), kBytes = kWarpDepth * sizeof(T);

  static BC_INLINE u32 offset(u32 row, u32 input) {
    return row * kBytes + 16 * (input / kWidth ^ (input / 64 * 2 + row % 2));
  }

  static BC_INLINE Pack<T, 16> load_run(const u8* rows, u32 row, u32 run) {
    Array<Pack<T, kWidth>, 16 / kWidth> chunks;
    BC_UNROLL for (int i = 0; i < 16 / kWidth; ++i) {
      chunks[i] = load<kWidth>(reinterpret_cast<const T*>(rows + (offset(row, 16 * run) ^ 16 * i)));
    }
    return bit_cast<Pack<T, 16>>(chunks);
  }

  static BC_INLINE void store_run(u8* rows, u32 row, u32 run, const Pack<T, 16>& values) {
    const auto chunks = bit_cast<Array<Pack<T, kWidth>, 16 / kWidth>>(values);
    BC_UNROLL for (int i = 0; i < 16 / kWidth; ++i) {
      store(reinterpret_cast<T*>(rows + (offset(row, 16 * run) ^ 16 * i)), chunks[i]);
    }
  }

  // Calls `move(input)` for the first input of each of this lane's chunks.
  static BC_INLINE void each_chunk(auto move) {
    BC_UNROLL for (int pass = 0; pass < kWarpDepth; pass += kWarp * kWidth) {
      move(i32(pass + threadIdx.x % kWarp * kWidth));
    }
  }
};

}  // namespace bc
