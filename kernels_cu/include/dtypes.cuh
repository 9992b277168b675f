// Storage types and their conversions. Narrow floats have no arithmetic on purpose: a kernel
// widens once on load and narrows once on store.
#pragma once

#include <base.cuh>
#include <complex.cuh>
#include <ptx/convert.cuh>

namespace bc {

struct f16 {
  u16 bits;
  static BC_INLINE u32 pair(f32 low, f32 high) { return ptx::narrow_f16x2(low, high); }
  static BC_INLINE f16 from(f32 x) { return {u16(pair(x, 0))}; }
  BC_INLINE f32 wide() const { return ptx::widen_f16(bits); }
};

struct bf16 {
  u16 bits;
  static BC_INLINE u32 pair(f32 low, f32 high) { return ptx::narrow_bf16x2(low, high); }
  static BC_INLINE bf16 from(f32 x) { return {u16(pair(x, 0))}; }
  BC_INLINE f32 wide() const { return bit_cast<f32>(u32(bits) << 16); }
};

// An 8-bit float with M mantissa bits. Overflow gives infinity in e5m2; e4m3 has none, and
// saturates at 448.
template <int M>
struct Float8 {
  u8 bits;
  static constexpr int kBias = (1 << (6 - M)) - 1;

  static BC_INLINE Float8 from(f32 x) {
    constexpr u32 kDropped = 23 - M, kOverflow = M == 3 ? 0x7e : 0x7c;
    u32 sign = bit_cast<u32>(x) >> 24 & 0x80, magnitude = bit_cast<u32>(x) & 0x7fffffff, code;
    if (magnitude < (128 - kBias) << 23) {
      // Adding a number whose ulp is the subnormal step lets the adder do the rounding.
      constexpr u32 kAligner = (128 - kBias + kDropped) << 23;
      code = bit_cast<u32>(bit_cast<f32>(magnitude) + bit_cast<f32>(kAligner)) - kAligner;
    } else {
      u32 half_to_even = (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1);
      code = (magnitude - ((127 - kBias) << 23) + half_to_even) >> kDropped;
    }
    return {u8(sign | (x != x ? 0x7f : code < kOverflow ? code : kOverflow))};
  }

  BC_INLINE f32 wide() const {
    if constexpr (M == 2) return ptx::widen_f16(bits << 8);
    // As f16 the exponent bias is 15, not 7.
    u16 half = (bits & 0x7f) == 0x7f ? 0x7e00 : (bits & 0x80) << 8 | (bits & 0x7f) << 7;
    return ptx::widen_f16(half) * 256;
  }
};
using e4m3 = Float8<3>;
using e5m2 = Float8<2>;

template <class T>
constexpr bool kHalf = kSame<T, f16> || kSame<T, bf16>;
template <class T>
constexpr bool kNarrow = kHalf<T> || kSame<T, e4m3> || kSame<T, e5m2>;
template <class T>
constexpr bool kFloat = kNarrow<T> || kSame<T, f32> || kSame<T, f64>;

// The type in which arithmetic on T is done.
template <class T>
using Wide = If<kNarrow<T>, f32, T>;

// PyTorch's casts: complex loses its imaginary part, and small integers wrap.
template <class To, class From>
BC_INLINE To convert(From x) {
  if constexpr (kSame<To, From>)
    return x;
  else if constexpr (kNarrow<From>)
    return convert<To>(x.wide());
  else if constexpr (kComplex<From> && kComplex<To>)
    return To(x.re, x.im);
  else if constexpr (kComplex<From> && kSame<To, bool>)
    return x.re != 0 || x.im != 0;
  else if constexpr (kComplex<From>)
    return convert<To>(x.re);
  else if constexpr (kNarrow<To>)
    return To::from(f32(x));
  else if constexpr (kFloat<From> && sizeof(To) < 4 && !kSame<To, bool>)
    return To(i32(x));
  else
    return To(x);
}

template <class T>
BC_INLINE Wide<T> widen(T x) {
  return convert<Wide<T>>(x);
}

// The ends of an arithmetic type's order: infinities for floats.
template <class T>
BC_INLINE T highest() {
  if constexpr (kFloat<T>)
    return bit_cast<f32>(0x7f800000);
  else if constexpr (T(-1) < T(0))
    return T(~u64(0) >> (65 - 8 * sizeof(T)));
  else
    return T(-1);
}

template <class T>
BC_INLINE T lowest() {
  if constexpr (kFloat<T>)
    return -highest<T>();
  else
    return T(-1) < T(0) ? T(-highest<T>() - 1) : T(0);
}

}  // namespace bc
