// Conversions between f32 and the 16-bit floats, rounding to nearest even.
#pragma once

#include <base.cuh>

namespace bc::ptx {

BC_INLINE f32 widen_f16(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Two at once: a conversion costs the same as for one. `low` takes the low half.
BC_INLINE u32 narrow_f16x2(f32 low, f32 high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

BC_INLINE u32 narrow_bf16x2(f32 low, f32 high) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

}  // namespace bc::ptx
