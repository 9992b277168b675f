// How an operand's tiles reach shared memory, with zeros for what lies outside it. A loader has:
//
// Tile
// kTmaBytes, kCopies        what it adds to a stage: bytes by TMA, or cp.async by all producers
// open(task, first, count)  for the tiles from `first` of `count` rows or columns; this gives
//                           fetch(tile, step, full, leads), where one thread `leads`
#pragma once

#include <ptx/tma.cuh>

#include "mma.cuh"
#include "scheduler.cuh"

namespace bc::tile {

// What a group has of a tensor: all of it, a matrix of its own, or a span of its lines.
enum Grouping { kWhole, kStacked, kRagged };

// A tensor as TMA sees it. In a ragged map, y runs to 2^30, both y and z step by a line, and w =
// 2^30 steps back by as many lines, modulo 2^64. With z at a span's end, that end is where y runs
// out, so TMA itself clips each group.
constexpr i32 kFar = 1 << 30;

template <Grouping G>
struct Boxes {
  ptx::TensorMap map;

  static BC_INLINE ptx::Corner corner(i32 x, i32 line, Span span, i32 group) {
    if constexpr (G == kRagged) return {x, kFar - span.count + line, span.first + span.count, kFar};
    return {x, line, G == kStacked ? group : 0};
  }
};

// TMA. Each of Sharers blocks loads some lines of every panel, for them all. A tile may hold Parts
// matrices side by side, such as a gate's and its up projection's.
template <class T, int Side, Major M, Grouping G = kWhole, int Sharers = 1, int Parts = 1>
struct TmaLoader {
  using Tile = OperandTile<T, Parts * Side, M>;
  using Part = OperandTile<T, Side, M>;
  static constexpr int kTmaBytes = sizeof(Tile), kLines = Part::kLines / Sharers;
  static constexpr bool kCopies = false;
  static_assert(kLines % 8 == 0);
  Boxes<G> parts[Parts];

  BC_INLINE void prefetch_maps() const {
    BC_UNROLL for (const auto& part : parts) ptx::prefetch_map(part.map);
  }

  BC_INLINE auto open(const Task& task, i32 first, i32) const {
    const i32 line = blockIdx.x % Sharers * kLines;
    const ptx::Corner start =
        Part::kMn ? Boxes<G>::corner(first, line, task.depth, task.group)
                  : Boxes<G>::corner(task.depth.first, first + line, task.rows, task.group);
    return [=, this](Tile& tile, i32 step, ptx::Barrier& full, bool leads) {
      if (!leads) return;
      BC_UNROLL for (int i = 0; i < Parts; ++i) {
        BC_UNROLL for (int column = 0; column < Part::kWidth; column += Part::kPanel) {
          T* to = tile.items + i * Side * Part::kDepth + Part::unswizzled(line, column);
          ptx::Corner at = start;
          at.x += column, (Part::kMn ? at.y : at.x) += step * Part::kDepth;
          if constexpr (Sharers > 1)
            ptx::multicast_box(to, parts[i].map, at, full, (1 << Sharers) - 1);
          else
            ptx::load_box(to, parts[i].map, at, full);
        }
      }
    };
  }
};

// Two matrices whose columns alternate, as one with twice as many.
template <class Loader>
struct InterleavedLoader : Loader {
  BC_INLINE auto open(const Task& task, i32 first, i32 count) const {
    return Loader::open(task, 2 * first, 2 * count);
  }
};

// A line's address takes one instruction. A producer has few cycles for each of its copies.
template <class T>
BC_INLINE const T* line_at(const T* first, u32 line, u32 pitch) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(first) + u64(line) * pitch);
}

// cp.async, which every GPU has, and which can gather: K-major row r is line sources[r], unless
// that is null. Lines are whole, aligned chunks. Eight threads take a line of a panel.
template <class T, int Side, Major M, Grouping G = kWhole>
struct CopyLoader {
  using Tile = OperandTile<T, Side, M>;
  static constexpr int kTmaBytes = 0, kAtOnce = kWarpgroup / 8, kPasses = Tile::kLines / kAtOnce;
  static constexpr bool kCopies = true;
  const T* data;
  i64 group_stride;
  const i32* sources;
  u32 pitch;  // the bytes from line to line

  BC_INLINE void prefetch_maps() const {}

  BC_INLINE auto open(const Task& task, i32 first, i32 count) const {
    const i32 line = threadIdx.x % kWarpgroup / 8, chunk = threadIdx.x % 8 * Tile::kChunk;
    const i32 depth = task.depth.count;
    const T* matrix = data + (G == kStacked ? task.group * group_stride : 0);
    if constexpr (Tile::kMn) {
      const T* corner = line_at(matrix + first + chunk, task.depth.first + line, pitch);
      return [=, this](Tile& tile, i32 step, ptx::Barrier&, bool) {
        BC_UNROLL for (int i = 0; i < Tile::kLines; i += kAtOnce) {
          const i32 k = step * Tile::kDepth + i;
          BC_UNROLL for (int column = 0; column < Side; column += Tile::kPanel) {
            ptx::copy_async(tile.at(line + i, chunk + column), line_at(corner + column, k, pitch),
                            k + line < depth && first + chunk + column < count);
          }
        }
      };
    } else {
      Array<i32, kPasses> lines;  // -1 past the end
      BC_UNROLL for (int i = 0; i < kPasses; ++i) {
        const i32 row = first + line + i * kAtOnce, at = row + (G == kRagged ? task.rows.first : 0);
        lines[i] = row >= count || !depth ? -1 : sources ? sources[at] : at;
      }
      return [=, this](Tile& tile, i32 step, ptx::Barrier&, bool) {
        const i32 k = step * Tile::kDepth + chunk;
        BC_UNROLL for (int i = 0; i < kPasses; ++i) {
          ptx::copy_async(tile.at(line + i * kAtOnce, chunk), line_at(matrix + k, lines[i], pitch),
                          lines[i] >= 0 && k < depth);
        }
      };
    }
  }
};

// An MN-major operand whose summed axis is gathered: depth k is line sources[k]. The eight threads
// of a line hold its sources for eight steps.
template <class T, int Side>
struct DepthGatherLoader {
  using Tile = OperandTile<T, Side, kMnMajor>;
  static constexpr int kTmaBytes = 0, kAtOnce = kWarpgroup / 8, kPasses = Tile::kLines / kAtOnce;
  static constexpr bool kCopies = true;
  const T* data;
  const i32* sources;
  u32 pitch;

  BC_INLINE void prefetch_maps() const {}

  BC_INLINE auto open(const Task& task, i32 first, i32 count) const {
    const i32 line = threadIdx.x % kWarpgroup / 8, chunk = threadIdx.x % 8 * Tile::kChunk;
    auto sources_from = [line, depth = task.depth, this](i32 step) {
      Array<i32, kPasses> lines;  // -1 past the end
      BC_UNROLL for (int i = 0; i < kPasses; ++i) {
        const i32 k = (step + threadIdx.x % 8) * Tile::kDepth + i * kAtOnce + line;
        lines[i] = k < depth.count ? sources[depth.first + k] : -1;
      }
      return lines;
    };
    const T* corner = data + first + chunk;
    const i32 room = count - first - chunk;
    return [=, this, held = sources_from(0)](Tile& tile, u32 step, ptx::Barrier&, bool) mutable {
      BC_UNROLL for (int i = 0; i < kPasses; ++i) {
        const i32 source = shuffle(held[i], threadIdx.x % kWarp / 8 * 8 + step % 8);
        BC_UNROLL for (int column = 0; column < Side; column += Tile::kPanel) {
          ptx::copy_async(tile.at(line, chunk) + Tile::unswizzled(i * kAtOnce, column),
                          line_at(corner, source, pitch) + column, source >= 0 && column < room);
        }
      }
      if (step % 8 == 7) held = sources_from(step + 1);
    };
  }
};

}  // namespace bc::tile
