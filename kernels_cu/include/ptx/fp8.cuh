// Conversion to FP8 that rounds to nearest even and saturates, infinities too. NaN stays NaN.
#pragma once

#include <dtypes.cuh>

namespace bc::ptx {

// Two at once; `low` takes the low byte.
template <class Fp8>
BC_INLINE u16 saturate_fp8x2(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 890
  u16 bits;
  if constexpr (kSame<Fp8, e4m3>)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
  else
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
  return bits;
#else
  constexpr f32 kLimit = kSame<Fp8, e4m3> ? 448 : 57344;
  auto code = [](f32 x) { return Fp8::from(x > kLimit ? kLimit : x < -kLimit ? -kLimit : x).bits; };
  return code(high) << 8 | code(low);
#endif
}

}  // namespace bc::ptx
