// Complex numbers and their arithmetic.
#pragma once

#include <base.cuh>

namespace bc {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
  Complex() = default;
  BC_INLINE Complex(T re, T im = 0) : re(re), im(im) {}

  friend BC_INLINE Complex operator-(Complex a) { return {-a.re, -a.im}; }
  friend BC_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend BC_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend BC_INLINE Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  // Smith's method: dividing through by b's larger part keeps |b|^2 from overflowing.
  friend BC_INLINE Complex operator/(Complex a, Complex b) {
    if (b.im == 0) return {a.re / b.re, a.im / b.re};
    if ((b.re < 0 ? -b.re : b.re) < (b.im < 0 ? -b.im : b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
    T ratio = b.im / b.re, scale = 1 / (b.re + b.im * ratio);
    return {(a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale};
  }
  friend BC_INLINE bool operator==(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
  friend BC_INLINE bool operator!=(Complex a, Complex b) { return !(a == b); }
  BC_INLINE explicit operator bool() const { return re != 0 || im != 0; }
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class T>
constexpr bool kComplex = kSame<T, c64> || kSame<T, c128>;

}  // namespace bc
