// Products of bytes, nibbles and bits, with int32 sums. The narrow ones are loaded as bytes.
#include <ptx/packed_mma.cuh>

#include "../tile/dense_mainloop.cuh"

namespace bc {
namespace tile {

template <int N>
BC_INLINE Pack<u32, N> each_word(Pack<u32, N> words, auto change) {
  BC_UNROLL for (int i = 0; i < N; ++i) words[i] = change(words[i]);
  return words;
}

// Three atoms for WarpMma.
template <class A, class B>
struct Bytes {
  using Sum = i32;
  static BC_INLINE void multiply(i32 (&piece)[4], Pack<u32, 4> a, Pack<u32, 2> b) {
    ptx::mma_bytes<A, B>(piece, a, b);
  }
};

// From sm_90 on, tensor cores have no 4-bit integers. A sum's order is free, so the low nibbles
// make one 8-bit product and the high ones another.
template <class T>
struct Nibbles {
  using Sum = i32;
  static BC_INLINE u32 low(u32 word) {
    word &= 0x0f0f0f0f;
    // The sign bit, times 30, is the four bits above it.
    return kSame<T, i8> ? word + (word & 0x08080808) * 30 : word;
  }
  static BC_INLINE void multiply(i32 (&piece)[4], Pack<u32, 4> a, Pack<u32, 2> b) {
    BC_UNROLL for (int shift = 0; shift < 8; shift += 4) {
      auto widened = [=](u32 word) { return low(word >> shift); };
      ptx::mma_bytes<T, T>(piece, each_word(a, widened), each_word(b, widened));
    }
  }
};

// From sm_90 on, they have AND but no XOR: a ^ b is (a & ~b) | (~a & b).
struct DifferingBits {
  using Sum = i32;
  static BC_INLINE void multiply(i32 (&piece)[4], Pack<u32, 4> a, Pack<u32, 2> b) {
    auto inverted = [](u32 word) { return ~word; };
    ptx::mma_common_bits(piece, a, each_word(b, inverted));
    ptx::mma_common_bits(piece, each_word(a, inverted), b);
  }
};

// wgmma cannot invert what it reads, so it only counts the bits that are set in both.
template <int Rows, int Columns>
struct CommonBitsMma : WarpgroupMma<i32, Rows, Columns> {
  template <int Blocks, class A, class B>
  static BC_INLINE void multiply(auto& sums, const A& a, u32 top, const B& b, bool accumulates) {
    WarpgroupMma<i32, Rows, Columns>::template multiply<Blocks>(
        sums, reinterpret_cast<const OperandTile<ptx::Bits, A::kSide>&>(a), top,
        reinterpret_cast<const OperandTile<ptx::Bits, B::kSide>&>(b), accumulates);
  }
};

}  // namespace tile

template <class Formula, class Finish, class Roles, class Mainloop, class Scheduler,
          class... Operands>
__global__ void __launch_bounds__(Roles::kThreads, Roles::kBlocks)
    integer_product(const __grid_constant__ Mainloop mainloop,
                    const __grid_constant__ Scheduler scheduler,
                    const __grid_constant__ Operands... operands) {
  tile::run_product<Formula, Finish, Roles>(mainloop, scheduler, operands...);
}

}  // namespace bc
