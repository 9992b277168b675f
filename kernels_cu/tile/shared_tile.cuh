// Tiles in shared memory, in the swizzled lines that TMA writes and wgmma reads.
#pragma once

#include <ptx/tensor_core.cuh>
#include <ptx/wgmma.cuh>

namespace bc::tile {

// Lines x Width elements, as panels that are LineBytes wide. The 16-byte chunks of a line trade
// places, so that one chunk of any 8 neighbouring lines covers all 32 banks. For TMA and wgmma, it
// must start on a multiple of 8 LineBytes.
template <class T, int Lines, int Width, int LineBytes = 128>
struct alignas(128) SharedTile {
  using Element = T;
  static constexpr int kLines = Lines, kWidth = Width;
  static constexpr int kChunk = 16 / sizeof(T), kPanel = LineBytes / sizeof(T);  // in elements
  static_assert(Lines % 8 == 0 && Width % kPanel == 0);
  T items[Lines * Width];

  static BC_INLINE u32 unswizzled(u32 line, u32 column) {
    return (column / kPanel * Lines + line) * kPanel + column % kPanel;
  }
  static BC_INLINE u32 index(u32 line, u32 column) {
    const u32 turn = line / (128 / LineBytes) % (LineBytes / 16);
    return (column / kPanel * Lines + line) * kPanel + (column % kPanel ^ turn * kChunk);
  }
  // With the panel in the index too, attention spills on sm_80.
  BC_INLINE T* at(u32 line, u32 column) {
    return items + column / kPanel * Lines * kPanel + index(line, column % kPanel);
  }
  BC_INLINE const T* at(u32 line, u32 column) const {
    return const_cast<SharedTile*>(this)->at(line, column);
  }

  // This lane's address for ldmatrix or stmatrix, for the 16 rows and two chunks from (row, column)
  // in the order of ptx::mma's `a`. If Transposed, rows run along the lines.
  template <bool Transposed>
  static BC_INLINE u32 fragment_index(u32 row, u32 column) {
    row += threadIdx.x & 8, column += threadIdx.x / 16 % 2 * kChunk;
    return Transposed ? index(column + threadIdx.x % 8, row) : index(row + threadIdx.x % 8, column);
  }
};

// Lines in one piece, for plain loops and odd widths. Sixteen bytes of padding put any eight
// neighbours in different banks.
template <class T, int Lines, int Width>
struct alignas(16) PaddedTile {
  using Element = T;
  static constexpr int kChunk = 16 / sizeof(T), kLines = Lines, kWidth = Width;
  T rows[Lines][Width + kChunk];

  BC_INLINE T* at(int line, int column) { return &rows[line][column]; }
  BC_INLINE const T* at(int line, int column) const { return &rows[line][column]; }
};

// Lines x Width of a tile, from a multiple of 8 lines and of a panel. In either layout, they lie as
// the tile's first do.
template <class Tile, int Lines, int Width>
class SubTile {
 public:
  using Element = typename Tile::Element;
  static constexpr int kChunk = Tile::kChunk, kLines = Lines, kWidth = Width;
  BC_INLINE SubTile(Tile& tile, u32 line, u32 column)
      : shifted_(*reinterpret_cast<Tile*>(tile.at(line, column))) {}
  BC_INLINE auto* at(u32 line, u32 column) const { return shifted_.at(line, column); }

 private:
  Tile& shifted_;
};

// Copies fill aligned lines faster than padded ones.
template <bool OnTensorCores, class T, int Lines, int Width>
using FastestTile = If<OnTensorCores && Width * sizeof(T) % 128 == 0, SharedTile<T, Lines, Width>,
                       PaddedTile<T, Lines, Width>>;

// Which axis of an operand is dense: the summed one, or the other.
enum Major { kKMajor, kMnMajor };

// One step of a product's operand: Side of m or n, by 128 bytes of k.
template <class T, int Side, Major M = kKMajor, int Depth = 128 / sizeof(T)>
struct OperandTile : SharedTile<T, M == kKMajor ? Side : Depth, M == kKMajor ? Depth : Side> {
  static constexpr int kSide = Side, kDepth = Depth;
  static constexpr bool kMn = M == kMnMajor;

  BC_INLINE const T* element(u32 mn, u32 k) const {
    return kMn ? this->at(k, mn) : this->at(mn, k);
  }

  // For mma.sync: 16 of m or n, by 32 bytes of k.
  BC_INLINE Pack<u32, 4> fragment(u32 mn, u32 k) const {
    return ptx::load_matrices<kMn>(this->items + this->template fragment_index<kMn>(mn, k));
  }

  // For wgmma: all from (mn, k) on.
  BC_INLINE ptx::SharedMatrix<T, kMn, kMn ? Depth : 64> matrix(u32 mn, u32 k) const {
    return {this->items + (kMn ? this->unswizzled(0, mn) : this->unswizzled(mn, 0)),
            u32(sizeof(T)) * (kMn ? this->unswizzled(k, 0) : this->unswizzled(0, k))};
  }
};

}  // namespace bc::tile
