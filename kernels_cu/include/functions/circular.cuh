// sin, cos and tan of real numbers. libm reduces a large angle in an array, which gives each
// kernel that may meet one a frame in local memory. Here that reduction stays in registers.
// Over every f32, sin and cos are within 1.6 ulp and tan within 3.2.
#pragma once

#include <math.cuh>
#include <ptx/high_product.cuh>

namespace bc {
namespace circular {

// 2 / pi: its integer part, then 1,216 bits of its fraction.
__device__ const u64 kTwoOverPi[] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

// 64 of those bits, from that of 2^(1 - e) down. For x = m 2^e, the higher ones add whole turns.
BC_INLINE u64 window(int e) {
  const u32 first = e + 62, shift = first % 64;
  return kTwoOverPi[first / 64] << shift | kTwoOverPi[first / 64 + 1] >> 1 >> (63 - shift);
}

template <class T>
struct Reduced {
  T angle;  // within pi / 4 of 0
  u32 quadrant;
};

constexpr f64 kHalfPi = 0x1.921fb54442d18p+0, kHalfPiTail = 0x1.1a62633145c07p-54;

// Payne and Hanek's reduction, of x >= 1, to a fraction of a turn. No f32 is within 2^-30 of a
// multiple of pi / 2, so 64 bits suffice.
BC_INLINE Reduced<f32> reduce(f32 x) {
  const u32 bits = bit_cast<u32>(x), m = (bits & 0x7fffff) | 1 << 23;
  const int e = int(bits >> 23) - 150;
  const u64 turns = m * window(e) + (m * (window(e + 64) >> 32) >> 32);
  const i64 rest = i64(turns << 2) >> 2;
  return {f32(rest * (kHalfPi * 0x1p-62)), u32((turns - rest) >> 62)};
}

// No f64 is within 2^-62, which takes 128 bits.
BC_INLINE Reduced<f64> reduce(f64 x) {
  const u64 bits = bit_cast<u64>(x), m = (bits << 12 >> 12) | 1ull << 52;
  const int e = int(bits >> 52) - 1075;
  const u64 middle = window(e + 64), below = ptx::high_product(m, window(e + 128));
  const u64 low = m * middle + below;
  const u64 high = m * window(e) + ptx::high_product(m, middle) + (low < below);
  const i64 rest = i64(high << 2) >> 2;
  const f64 head = f64(rest), tail = f64(rest - i64(head)) + f64(low) * 0x1p-64;
  const f64 angle = ::fma(head, kHalfPi, head * kHalfPiTail + tail * kHalfPi) * 0x1p-62;
  return {angle, u32((high - rest) >> 62)};
}

enum Function { kSin, kCos, kTan };

BC_INLINE f32 polynomial(f32 s, f32 first, auto... rest) {
  if constexpr (sizeof...(rest))
    return ::fmaf(polynomial(s, rest...), s, first);
  else
    return first;
}

// Cody and Waite's reduction by three parts of pi / 2, then minimax polynomials.
template <Function F>
BC_INLINE f32 of(f32 x) {
  constexpr f32 kRounder = 0x1.8p23f;  // a sum with it has the nearest integer in its low bits
  const f32 size = fabs(x), rounded = ::fmaf(size, f32(1 / kHalfPi), kRounder),
            n = kRounder - rounded;
  Reduced<f32> reduced{
      ::fmaf(n, -0x1.ee59dap-50f, ::fmaf(n, -0x1.777a5cp-25f, ::fmaf(n, 0x1.921fb6p+0f, size))),
      bit_cast<u32>(rounded)};
  if (size >= 0x1p15f) {
    reduced = reduce(size);
    reduced.angle += x - x;  // NaN for an infinity
  }
  const f32 r = reduced.angle, s = r * r;
  const u32 quadrant = reduced.quadrant + (F == kCos), sign = F == kCos ? 0 : bit_cast<u32>(x);
  f32 y;
  if constexpr (F == kTan) {
    y = ::fmaf(r * s,
               polynomial(s, 0.33333352f, 0.13332558f, 0.054072253f, 0.021217f, 0.0110083725f,
                          -0.00013343945f, 0.0044881995f),
               r);
    if (quadrant & 1) y = -ptx::reciprocal_approx(y);
  } else {
    y = quadrant & 1 ? polynomial(s, 1, -0.5f, 0.041666646f, -0.001388725f, 2.442554e-05f)
                     : ::fmaf(r * s, polynomial(s, -0.16666654f, 0.008332112f, -0.00019508619f), r);
  }
  return bit_cast<f32>(bit_cast<u32>(y) ^ (sign ^ (F == kTan ? 0 : quadrant << 30)) & 1u << 31);
}

// From here on libm takes its slow path. The compiler drops that only after the very same test.
BC_INLINE bool is_large(f64 x) { return fabs(x) >= 0x1p31; }

template <Function F>
BC_INLINE f64 libm(f64 x) {
  return F == kSin ? ::sin(x) : F == kCos ? ::cos(x) : ::tan(x);
}

template <Function F>
__noinline__ f64 of_large(f64 x) {
  const auto [angle, quarters] = reduce(fabs(x));
  // The angle is never large, but the compiler must see that.
  if (fabs(x) == highest<f64>() || is_large(angle)) return x - x;
  const u32 quadrant = quarters + (F == kCos);
  f64 y;
  if constexpr (F == kTan) {
    y = libm<kTan>(angle);
    if (quadrant & 1) y = -1 / y;
  } else {
    y = quadrant & 1 ? libm<kCos>(angle) : libm<kSin>(angle);
    if (quadrant & 2) y = -y;
  }
  return F != kCos && x < 0 ? -y : y;
}

template <Function F>
BC_INLINE f64 of(f64 x) {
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
