// Integer products with int32 sums. A format adds the products of 32 bytes of each row to `sums`.
#include "epilogue.cuh"
#include "tiles.cuh"

namespace bc {

template <int N>
BC_INLINE Pack<u32, N> each_word(Pack<u32, N> words, auto change) {
  BC_UNROLL for (int i = 0; i < N; ++i) words[i] = change(words[i]);
  return words;
}

template <class A, class B>
struct Bytes {
  static BC_INLINE void multiply(Array<i32, 4>& sums, Pack<u32, 4> a, Pack<u32, 2> b) {
    ptx::mma_bytes<A, B>(sums, a, b);
  }
};

// From sm_90 on, tensor cores have no 4-bit integers. A sum's order is free, so the low nibbles
// make one 8-bit product and the high ones another.
template <class T>
struct Nibbles {
  static BC_INLINE u32 low(u32 word) {
    word &= 0x0f0f0f0f;
    // The sign bit, times 30, is the four bits above it.
    return kSame<T, i8> ? word + (word & 0x08080808) * 30 : word;
  }
  static BC_INLINE void multiply(Array<i32, 4>& sums, Pack<u32, 4> a, Pack<u32, 2> b) {
    BC_UNROLL for (int shift = 0; shift < 8; shift += 4) {
      auto widened = [=](u32 word) { return low(word >> shift); };
      ptx::mma_bytes<T, T>(sums, each_word(a, widened), each_word(b, widened));
    }
  }
};

// From sm_90 on, they have AND but no XOR: a ^ b is (a & ~b) | (~a & b).
struct Bits {
  static BC_INLINE void multiply(Array<i32, 4>& sums, Pack<u32, 4> a, Pack<u32, 2> b) {
    auto inverted = [](u32 word) { return ~word; };
    ptx::mma_common_bits(sums, a, each_word(b, inverted));
    ptx::mma_common_bits(sums, each_word(a, inverted), b);
  }
};

// epilogue(a * b^T), computed in C and stored Vec at a time.
template <class Format, class Formula, class C, int Vec, class... Operands>
__global__ void __launch_bounds__(kTileThreads, 2)
    integer_product(Rows a, Rows b, Operands... operands) {
  Place place(a.count, b.count);
  Array<i32, 4> sums[kPiecesDown][kPiecesAcross] = {};
  accumulate<Tile<128>, Tile<128>>(sums, a, b, place, [](auto& piece, auto left, auto right) {
    Format::multiply(piece, left, right);
  });
  for_each_result<i32, Vec>(sums, place, a.count, b.count, [&](auto pack, i64 row, i64 column) {
    finish<Formula, C>(pack, row, column, operands...);
  });
}

}  // namespace bc
