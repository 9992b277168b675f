// Arithmetic on the two 16-bit floats of a word.
#pragma once

#include <dtypes.cuh>

namespace bc::ptx {

// a * b + c, rounded once. Before sm_90, bf16 has no other arithmetic.
template <class T>
BC_INLINE u32 fma_pair(u32 a, u32 b, u32 c) {
  u32 d;
  if constexpr (kSame<T, f16>)
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  else
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  return d;
}

// word & mask | bits. Given two constants, the compiler would spend two instructions.
BC_INLINE u32 mask_and_set(u32 word, u32 mask, u32 bits) {
  u32 d;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(d) : "r"(word), "r"(mask), "r"(bits));
  return d;
}

}  // namespace bc::ptx
