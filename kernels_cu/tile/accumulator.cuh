// A warp's sums, in the layout that mma.sync and wgmma share.
#pragma once

#include <collective.cuh>
#include <pack.cuh>

namespace bc::tile {

// Blocks of 16 rows. With g = lane / 4 and c = lane % 4 * 2, values[block][4j..4j + 3] are
// (g, 8j + c), the next column, and both again 8 rows down.
template <class S, int Blocks, int Columns>
struct Accumulator {
  using Sum = S;
  static constexpr int kBlocks = Blocks, kColumns = Columns;
  Sum values[Blocks][Columns / 2];

  // Where value i lies in its block.
  static BC_INLINE int row(int i) { return threadIdx.x % kWarp / 4 + i / 2 % 2 * 8; }
  static BC_INLINE int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  // Columns 8j to 8j + 7, as one mma.sync takes them.
  BC_INLINE auto& piece(int block, int j) {
    return reinterpret_cast<Sum(&)[4]>(values[block][4 * j]);
  }

  BC_INLINE void fill(Sum value) {
    BC_UNROLL for (auto& block : values) { BC_UNROLL for (Sum& each : block) each = value; }
  }

  // The same by rows, for blocks that lie one under the other. A lane holds two rows of each block,
  // its "slots", and of each row a pair of neighbours in every 8 columns.
  static constexpr int kSlots = 2 * Blocks, kPairs = Columns / 8;
  static BC_INLINE int slot_row(int slot) { return slot * 8 + threadIdx.x % kWarp / 4; }
  static BC_INLINE int pair_column(int n) { return column(4 * n); }
  BC_INLINE Sum& at(int slot, int n, int i) { return values[slot / 2][4 * n + slot % 2 * 2 + i]; }

  // Calls visit(slot, n, i) for each value; its column is pair_column(n) + i.
  static BC_INLINE void each(auto visit) {
    BC_UNROLL for (int n = 0; n < kPairs; ++n) {
      BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) visit(slot, n, 0), visit(slot, n, 1);
    }
  }

  // Columns 16 k to 16 k + 15, rounded to T. Two neighbouring 16 x 8 results are laid out as one
  // 16 x 16 left operand is, so they feed the next product without leaving their registers.
  template <class T>
  BC_INLINE Pack<u32, 4> fragment(int block, int k) const {
    const Sum* eight = values[block] + 8 * k;
    Pack<u32, 4> words;
    BC_UNROLL for (int i = 0; i < 4; ++i) words[i] = T::pair(eight[2 * i], eight[2 * i + 1]);
    return words;
  }

  // Writes scale(slot) times the first `columns` of each row to row_at(row), unless that is null.
  BC_INLINE void write(int columns, auto row_at, auto scale) {
    write(columns, row_at, scale, [](int n) { return pair_column(n); });
  }
  BC_INLINE void write(int columns, auto row_at, auto scale, auto column) {
    BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      auto* to = row_at(slot_row(slot));
      const Sum by = scale(slot);
      BC_UNROLL for (int n = 0; n < kPairs; ++n) {
        const Pack<Sum, 2> pair{{at(slot, n, 0) * by, at(slot, n, 1) * by}};
        if (to && column(n) < columns) store(to + column(n), converted(to, pair));
      }
    }
  }

  // The same by a whole warp, to rows of whole 16-byte packs. Neighbouring lanes trade 16-bit
  // pairs, so that each store fills sectors of 32 bytes.
  BC_INLINE void write_sectors(int columns, auto row_at, auto scale) {
    if constexpr (sizeof *row_at(0) != 2) {
      write(columns, row_at, scale);
    } else {
      const bool odd = threadIdx.x % 2;
      const int first = odd * 8 + (threadIdx.x & 2) * 2;
      BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
        auto* to = row_at(slot_row(slot));
        const Sum by = scale(slot);
        auto word = [&](int n) {
          return bit_cast<u32>(converted(to, {{at(slot, n, 0) * by, at(slot, n, 1) * by}}));
        };
        BC_UNROLL for (int n = 0; n < kPairs; n += 2) {
          const u32 low = word(n), high = word(n + 1), traded = shuffle_xor(odd ? low : high, 1);
          if (to && first + 8 * n < columns)
            store(reinterpret_cast<u32*>(to + first + 8 * n),
                  Pack<u32, 2>{{odd ? traded : low, odd ? high : traded}});
        }
      }
    }
  }

 private:
  template <class T>
  static BC_INLINE Pack<T, 2> converted(T*, const Pack<Sum, 2>& pair) {
    return convert_pack<T>(pair);
  }
};

template <class Sum, int Rows, int Columns>
using WarpSums = Accumulator<Sum, Rows / 16, Columns>;

}  // namespace bc::tile
