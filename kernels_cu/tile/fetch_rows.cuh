// Fills a tile with rows from anywhere, as pages, heads and reversed steps need.
#pragma once

#include <pack.cuh>
#include <ptx/tensor_core.cuh>

namespace bc::tile {

// The low or the high two of four codes. Both 16-bit floats hold every FP8 value exactly.
template <class T, class Fp8>
BC_INLINE u32 widened_pair(u32 codes, int half) {
  const u32 pair = ptx::fp8x2_to_f16x2<Fp8>(codes >> 16 * half);
  if constexpr (kSame<T, f16>) return pair;
  const auto wide = convert_pack<f32>(bit_cast<Pack<f16, 2>>(pair));
  return T::pair(wide[0], wide[1]);
}

template <class T, class Fp8, int N>
BC_INLINE Pack<T, N> widened(const Pack<Fp8, N>& codes) {
  if constexpr (kHalf<T>) {
    const auto words = bit_cast<Pack<u32, N / 4>>(codes);
    Pack<u32, N / 2> pairs;
    BC_UNROLL for (int i = 0; i < N / 2; ++i) pairs[i] = widened_pair<T, Fp8>(words[i / 2], i % 2);
    return bit_cast<Pack<T, N>>(pairs);
  } else {
    return convert_pack<T>(codes);
  }
}

// How Threads share a tile's 16-byte chunks: eight or four lanes to a line, in passes down it.
template <int Threads, class Tile>
struct ChunkDeal {
  static constexpr int kPacks = Tile::kWidth / Tile::kChunk, kLanes = kPacks % 8 ? 4 : 8;
  static constexpr int kStep = Threads / kLanes, kPasses = ceil_div(Tile::kLines, kStep);
  static constexpr int kAcross = kPacks / kLanes;

  // Calls visit(k, in the tile, in row_at(line), live) for the thread's chunks of a pass's line.
  static BC_INLINE void each(Tile& tile, int columns, auto row_at, int pass, auto visit) {
    const int r = pass * kStep + threadIdx.x % Threads / kLanes;
    if (Tile::kLines % kStep && r >= Tile::kLines) return;
    auto* row = row_at(r);
    BC_UNROLL for (int k = 0; k < kAcross; ++k) {
      const int c = (k * kLanes + threadIdx.x % kLanes) * Tile::kChunk;
      visit(k, tile.at(r, c), row + c, row && c < columns);
    }
  }
};

// Starts copying row_at(r), which is null past the end, to each line r; the rest reads as zero.
// Rows of FP8 in a wider tile pass through registers, and have arrived when this returns.
template <int Threads, class To>
BC_INLINE void fetch_rows(To& tile, int columns, auto row_at) {
  using Deal = ChunkDeal<Threads, To>;
  constexpr int kPasses = Deal::kPasses, kAcross = Deal::kAcross;
  auto each_chunk = [&](int pass, auto visit) { Deal::each(tile, columns, row_at, pass, visit); };
  if constexpr (sizeof *row_at(0) == sizeof(typename To::Element)) {
    BC_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      each_chunk(pass,
                 [](int, auto* to, auto* from, bool live) { ptx::copy_async(to, from, live); });
    }
  } else {
    using Codes = decltype(load<To::kChunk>(row_at(0)));
    using Held = Words<u8, To::kChunk>;
    constexpr int kAtOnce = kPasses % 4 == 0 && kAcross <= 2 ? 4 : kPasses % 2 ? 1 : 2;
    _Pragma("unroll 1") for (int first = 0; first < kPasses; first += kAtOnce) {
      Held codes[kAtOnce][kAcross];
      BC_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        each_chunk(first + i, [&](int k, auto*, auto* from, bool live) {
          codes[i][k] = live ? bit_cast<Held>(load<To::kChunk>(from)) : Held{};
        });
      }
      BC_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        each_chunk(first + i, [&]<class T>(int k, T* to, auto*, bool) {
          store(to, widened<T>(bit_cast<Codes>(codes[i][k])));
        });
      }
    }
  }
}

// The same for `rows` that are `step` apart. With few warps on an SM, a tile's time is that of its
// instructions, so this steps its addresses.
template <int Threads, class To, class T>
BC_INLINE void fetch_matrix(To& tile, const T* corner, i64 step, int rows, int columns) {
  using Deal = ChunkDeal<Threads, To>;
  constexpr int kWide = Deal::kLanes * To::kChunk;
  const int line = threadIdx.x % Threads / Deal::kLanes,
            first = threadIdx.x % Deal::kLanes * To::kChunk;
  if (To::kLines < Deal::kStep && line >= To::kLines) return;
  const T* from = corner + line * step + first;
  BC_UNROLL for (int down = 0; down < To::kLines; down += Deal::kStep, from += Deal::kStep * step) {
    BC_UNROLL for (int across = 0; across < To::kWidth; across += kWide) {
      ptx::copy_async(tile.at(line, first) + (tile.at(down, across) - tile.at(0, 0)), from + across,
                      down < rows - line && across < columns - first);
    }
  }
}

// Starts copying a whole object.
template <int Threads, class Object>
BC_INLINE void fetch_whole(Object& to, const Object& from) {
  BC_UNROLL for (u32 first = 0; first < sizeof to; first += 16 * Threads) {
    if (const u32 at = first + threadIdx.x % Threads * 16; at < sizeof to)
      ptx::copy_async(reinterpret_cast<u8*>(&to) + at, reinterpret_cast<const u8*>(&from) + at);
  }
}

// The way back. A thread has the chunks that it fetches, so a fetch may follow with no barrier.
template <int Threads, class From>
BC_INLINE void store_rows(From& tile, int columns, auto row_at) {
  using Deal = ChunkDeal<Threads, From>;
  BC_UNROLL for (int pass = 0; pass < Deal::kPasses; ++pass) {
    Deal::each(tile, columns, row_at, pass, [](int, auto* from, auto* to, bool live) {
      if (live) store(to, load<From::kChunk>(from));
    });
  }
}

}  // namespace bc::tile
