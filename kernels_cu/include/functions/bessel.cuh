// Bessel functions of orders 0 and 1, and Airy's Ai. Each is a polynomial near 0, and elsewhere its
// asymptotic form times a polynomial in 1 / x. The error of one that oscillates is a few ulp of its
// amplitude.
#pragma once

#include <functions/bessel_fits.cuh>

namespace bc {
namespace bessel {

// (p + i q / x) (1 - i) e^(i x). The phase's pi / 4 is never subtracted from x, which would round.
template <class T>
BC_INLINE Complex<T> wave(T x, T p, T q_over_x) {
  const T c = cos(x), s = sin(x);
  return Complex<T>(p, q_over_x) * Complex<T>(s + c, s - c);
}

// J + i Y, for x >= 0.
template <int N, class T>
BC_INLINE Complex<T> hankel(T x) {
  if (x <= 4) {
    const T j = N ? x * fits::j1_near(x * x) : fits::j0_near(x * x);
    const T rest = N ? fits::y1_near(x * x) / fabs(x) : fits::y0_near(x * x);
    return {j, rest + T(0.6366197723675814) * (N ? xlogy(j, x) : j * log(x))};
  }
  const T root = rsqrt(x), r = root * root;
  const Complex<T> h = N ? wave(x, fits::h1_p(r * r), r * fits::h1_q(r * r))
                         : wave(x, fits::h0_p(r * r), r * fits::h0_q(r * r));
  return {root * (N ? h.im : h.re), root * (N ? -h.re : h.im)};
}

template <int N, class T>
BC_INLINE T i_near(T x) {
  return N ? x * fits::i1_near(x * x) : fits::i0_near(x * x);
}

// I, or if Scaled e^-|x| I.
template <int N, bool Scaled, class T>
BC_INLINE T growing(T x) {
  if (fabs(x) <= 8) return i_near<N>(x) * (Scaled ? exp(-fabs(x)) : 1);
  const T size = Scaled ? fabs(x) : minimum(fabs(x), T(1000)), root = rsqrt(size);
  const T scaled =
      N ? copysign(root, x) * fits::i1_far(root * root) : root * fits::i0_far(root * root);
  const T half = Scaled ? 1 : exp(size / 2);  // e^x overflows before I does
  return half * scaled * half;
}

// K, or if Scaled e^x K.
template <int N, bool Scaled, class T>
BC_INLINE T decaying(T x) {
  if (x <= 1) {
    const T k = N ? fits::k1_near(x * x) / fabs(x) + (x == 0 ? 0 : log(x) * i_near<1>(x))
                  : fits::k0_near(x * x) - log(x) * i_near<0>(x);
    return Scaled ? k * exp(x) : k;
  }
  const T root = rsqrt(x),
          scaled = root * (N ? fits::k1_far(root * root) : fits::k0_far(root * root));
  return Scaled ? scaled : scaled * exp(-x);
}

}  // namespace bessel

BC_INLINE auto bessel_j0(auto x) { return bessel::hankel<0>(fabs(x)).re; }
BC_INLINE auto bessel_j1(auto x) { return (signbit(x) ? -1 : 1) * bessel::hankel<1>(fabs(x)).re; }
BC_INLINE auto bessel_y0(auto x) { return bessel::hankel<0>(x).im; }
BC_INLINE auto bessel_y1(auto x) { return bessel::hankel<1>(x).im; }
BC_INLINE auto bessel_i0(auto x) { return bessel::growing<0, false>(x); }
BC_INLINE auto bessel_i1(auto x) { return bessel::growing<1, false>(x); }
BC_INLINE auto bessel_i0e(auto x) { return bessel::growing<0, true>(x); }
BC_INLINE auto bessel_i1e(auto x) { return bessel::growing<1, true>(x); }
BC_INLINE auto bessel_k0(auto x) { return bessel::decaying<0, false>(x); }
BC_INLINE auto bessel_k1(auto x) { return bessel::decaying<1, false>(x); }
BC_INLINE auto bessel_k0e(auto x) { return bessel::decaying<0, true>(x); }
BC_INLINE auto bessel_k1e(auto x) { return bessel::decaying<1, true>(x); }

template <class T>
BC_INLINE T airy_ai(T z) {
  if (z >= T(-3.5) && z <= T(1.5)) return fits::airy_near(z);
  const T root = sqrt(fabs(z)), x = fmin(T(2. / 3) * fabs(z) * root, T(1e38)), r = 1 / x;
  if (z > 0) return rsqrt(root) * fits::airy_far(r) * exp(-x);
  return rsqrt(root) * bessel::wave(x, fits::airy_p(r * r), r * fits::airy_q(r * r)).re;
}

}  // namespace bc
