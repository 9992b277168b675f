// Floats with an exponent of their own. Its NumPy twin is baracuda_core/ir/wide_product.py.
#pragma once

#include <math.cuh>

namespace bc {

// mantissa * 2^exponent. The product of some neighbouring factors may be out of range where no
// result is, and would then meet a zero as inf, or stay 0 among large factors.
template <class T, class Index = i32>
struct WideProduct {
  using Real = decltype(real(T()));
  static constexpr i32 kFarthest = 1 << 29, kBias = kSame<Real, f32> ? 127 : 1023;
  static constexpr i32 kFraction = kSame<Real, f32> ? 23 : 52;
  T mantissa;
  i32 exponent;

  WideProduct() = default;
  // Zero has the least exponent, so that it decides no sum's.
  BC_INLINE explicit WideProduct(T x, i32 scale = 0) {
    const Real size = size_of(x);
    const i32 stored = bit_cast<Word<sizeof(Real)>>(size) >> kFraction & (2 * kBias + 1);
    const i32 shift = minimum(stored - kBias + 1, kBias - 1);
    mantissa = x * power(-shift);
    exponent = size == 0 ? -kFarthest : minimum(maximum(scale + shift, -kFarthest), kFarthest);
  }
  BC_INLINE explicit operator T() const {
    if constexpr (kComplex<T>)
      return {shifted(mantissa.re), shifted(mantissa.im)};
    else
      return shifted(mantissa);
  }
  BC_INLINE Real shifted(Real x) const {
    return kSame<Real, f32> ? Real(::ldexpf(x, exponent)) : Real(::ldexp(f64(x), exponent));
  }
  static BC_INLINE Real size_of(T x) {
    if constexpr (kComplex<T>)
      return fmax(fabs(x.re), fabs(x.im));
    else
      return fabs(x);
  }
  static BC_INLINE Real power(i32 n) {
    return bit_cast<Real>(Word<sizeof(Real)>(maximum(n + kBias, 1)) << kFraction);
  }
  static BC_INLINE WideProduct identity() { return WideProduct(T(1)); }
  static BC_INLINE WideProduct merge(WideProduct a, WideProduct b) {
    return WideProduct(a.mantissa * b.mantissa, a.exponent + b.exponent);
  }
  BC_INLINE WideProduct operator*(WideProduct other) const { return merge(*this, other); }
  static BC_INLINE WideProduct sum(WideProduct a, WideProduct b) {
    const i32 top = maximum(a.exponent, b.exponent);
    return WideProduct(a.mantissa * power(a.exponent - top) + b.mantissa * power(b.exponent - top),
                       top);
  }
  BC_INLINE auto result() const { return tuple(mantissa, exponent); }
};

}  // namespace bc
