// sin, cos and tan of real numbers. libm reduces a large angle in an array, which gives each
// kernel that may meet one a frame in local memory. Here that reduction stays in registers.
#pragma once

#include <math.cuh>
#include <ptx/high_product.cuh>

namespace bc {
namespace circular {

// From here on libm takes its slow path. The compiler drops that only after the very same test.
BC_INLINE bool is_large(f32 x) { return fabs(x) >= 105615.0f; }
BC_INLINE bool is_large(f64 x) { return fabs(x) >= 0x1p31; }

// 2 / pi: its integer part, then 1,216 bits of its fraction.
__device__ const u64 kTwoOverPi[] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

struct Reduced {
  f64 angle;  // within pi / 4 of 0
  u32 quadrant;
};

// Payne and Hanek's reduction. For x = m 2^e, the bits of 2 / pi above 2^(1 - e) add whole turns,
// and the next 192 suffice: no f64 is within 2^-62 of a multiple of pi / 2. It needs x >= 1.
BC_INLINE Reduced reduce(f64 x) {
  const u64 bits = bit_cast<u64>(x), m = (bits << 12 >> 12) | 1ull << 52;
  const int first = int(bits >> 52) - 1075 + 62, shift = first % 64;
  auto window = [&](int i) {
    const u64* words = kTwoOverPi + first / 64 + i;
    return words[0] << shift | words[1] >> 1 >> (63 - shift);
  };
  // Turns, as a fraction of 128 bits.
  const u64 middle = window(1), below = ptx::high_product(m, window(2)), low = m * middle + below;
  const u64 high = m * window(0) + ptx::high_product(m, middle) + (low < below);
  const i64 rest = i64(high << 2) >> 2;
  const f64 head = f64(rest), tail = f64(rest - i64(head)) + f64(low) * 0x1p-64;
  constexpr f64 kHalfPi = 0x1.921fb54442d18p+0, kHalfPiTail = 0x1.1a62633145c07p-54;
  const f64 angle = ::fma(head, kHalfPi, head * kHalfPiTail + tail * kHalfPi) * 0x1p-62;
  return {angle, u32((high - rest) >> 62)};
}

enum Function { kSin, kCos, kTan };

template <Function F>
BC_INLINE f32 libm(f32 x) {
  return F == kSin ? ::sinf(x) : F == kCos ? ::cosf(x) : ::tanf(x);
}
template <Function F>
BC_INLINE f64 libm(f64 x) {
  return F == kSin ? ::sin(x) : F == kCos ? ::cos(x) : ::tan(x);
}

template <Function F, class T>
__noinline__ T of_large(T x) {
  const Reduced reduced = reduce(fabs(x));
  const T angle = T(reduced.angle);
  // The angle is never large, but the compiler must see that.
  if (fabs(x) == highest<T>() || is_large(angle)) return x - x;
  const u32 quadrant = reduced.quadrant + (F == kCos);
  T y;
  if constexpr (F == kTan) {
    y = libm<kTan>(angle);
    if (quadrant & 1) y = -1 / y;
  } else {
    y = quadrant & 1 ? libm<kCos>(angle) : libm<kSin>(angle);
    if (quadrant & 2) y = -y;
  }
  return F != kCos && x < 0 ? -y : y;
}

template <Function F, class T>
BC_INLINE T of(T x) {
  return is_large(x) ? of_large<F>(x) : libm<F>(x);
}

}  // namespace circular

BC_INLINE f32 sin(f32 x) { return circular::of<circular::kSin>(x); }
BC_INLINE f64 sin(f64 x) { return circular::of<circular::kSin>(x); }
BC_INLINE f32 cos(f32 x) { return circular::of<circular::kCos>(x); }
BC_INLINE f64 cos(f64 x) { return circular::of<circular::kCos>(x); }
BC_INLINE f32 tan(f32 x) { return circular::of<circular::kTan>(x); }
BC_INLINE f64 tan(f64 x) { return circular::of<circular::kTan>(x); }

}  // namespace bc
