#pragma once

#include <base.cuh>

namespace bc::ptx {

inline f32 widen_f16(u16 bits) { return bit_cast<_Float16>(bits); }

inline u32 narrow_f16x2(f32 low, f32 high) {
  return bit_cast<u16>(_Float16(low)) | u32(bit_cast<u16>(_Float16(high))) << 16;
}

inline u32 narrow_bf16x2(f32 low, f32 high) {
  auto narrow = [](f32 x) {
    u32 bits = bit_cast<u32>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return narrow(low) | narrow(high) << 16;
}

}  // namespace bc::ptx
