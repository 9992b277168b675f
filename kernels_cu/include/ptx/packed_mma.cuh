// Warp-wide products of integers and of 2:4 sparse floats, sums[16, 8] += a[16, K] * b[8, K]^T, in
// shapes that every GPU from sm_80 on has. With g = lane / 4 and t = lane % 4, a lane holds:
//   sums: columns 2t and 2t + 1 of row g, then of row g + 8;
//   a:    word t of rows g and g + 8, then word t + 4 of both;
//   b:    words t, t + 4, ... of row g.
#pragma once

#include <pack.cuh>

namespace bc::ptx {

#define BC_INTEGER_MMA(shape, types)                                     \
  asm("mma.sync.aligned." shape ".row.col.s32." types                    \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// K = 32. A and B are i8 or u8.
template <class A, class B>
BC_INLINE void mma_bytes(i32 (&sums)[4], Pack<u32, 4> a, Pack<u32, 2> b) {
  if constexpr (kSame<A, i8> && kSame<B, i8>)
    BC_INTEGER_MMA("m16n8k32", "s8.s8.s32");
  else if constexpr (kSame<A, i8>)
    BC_INTEGER_MMA("m16n8k32", "s8.u8.s32");
  else if constexpr (kSame<B, i8>)
    BC_INTEGER_MMA("m16n8k32", "u8.s8.s32");
  else
    BC_INTEGER_MMA("m16n8k32", "u8.u8.s32");
}

// K = 256: counts the bits that are set in both.
BC_INLINE void mma_common_bits(i32 (&sums)[4], Pack<u32, 4> a, Pack<u32, 2> b) {
  BC_INTEGER_MMA("m16n8k256", "b1.b1.s32.and.popc");
}

#undef BC_INTEGER_MMA

#define BC_SPARSE_MMA(types)                                                                     \
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32." types                        \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]),  \
        "r"(positions), "n"(Pair))

// K = 32, of which `a` holds the 16 kept values. The lanes with t = 2 * Pair + j give `positions`
// for columns 16j to 16j + 15: row g's in the low half, and row g + 8's in the high half.
template <class T, int Pair>
BC_INLINE void mma_sparse(f32 (&sums)[4], Pack<u32, 4> a, Pack<u32, 4> b, u32 positions) {
  if constexpr (kSame<T, f16>)
    BC_SPARSE_MMA("f16.f16");
  else
    BC_SPARSE_MMA("bf16.bf16");
}

#undef BC_SPARSE_MMA

}  // namespace bc::ptx
