#pragma once

#include <dtypes.cuh>

namespace bc::ptx {

template <class T>
SIM_UNCHECKED __attribute__((optimize("O2"), noinline)) u32 fma_pair(u32 a, u32 b, u32 c) {
  auto at = [](u32 word, int shift) SIM_UNCHECKED {
    u16 bits = word >> shift;
    return kSame<T, f16> ? f32(__builtin_bit_cast(_Float16, bits))
                         : __builtin_bit_cast(f32, u32(bits) << 16);
  };
  return T::pair(at(a, 0) * at(b, 0) + at(c, 0), at(a, 16) * at(b, 16) + at(c, 16));
}

inline u32 mask_and_set(u32 word, u32 mask, u32 bits) { return word & mask | bits; }

}  // namespace bc::ptx
