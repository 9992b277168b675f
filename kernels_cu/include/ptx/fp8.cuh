// Conversions to and from FP8. NaN stays NaN.
#pragma once

#include <dtypes.cuh>

namespace bc::ptx {

// Rounds to nearest even and saturates, infinities too. Two at once; `low` takes the low byte.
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

// Two at once, as f16, which holds every FP8 value exactly.
template <class Fp8>
BC_INLINE u32 fp8x2_to_f16x2(u16 bits) {
  if constexpr (kSame<Fp8, e5m2>) return __byte_perm(bits, 0, 0x1404);
#if __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bits));
  return pair;
#else
  return f16::pair(Fp8{u8(bits)}.wide(), Fp8{u8(bits >> 8)}.wide());
#endif
}

}  // namespace bc::ptx
