// The regularised incomplete gamma and beta functions, and their densities. Each works out the tail
// that lies away from the mean, and takes the other as its complement.
#pragma once

#include <functions/gamma.cuh>

namespace bc {
namespace incomplete {

using gammas::kAsymptotic;
using gammas::kRoundoff;

// lgamma(1 + a). Near 0 the slope, which is minus Euler's constant, restores what 1 + a rounds off.
template <class T>
BC_INLINE T lgamma1p(T a) {
  return lgamma(1 + a) - (a < T(0.25) ? T(0.5772156649015329) * (a - ((1 + a) - 1)) : 0);
}

// d - a log(m / a), where d = m - a. Near m = a it is a series in v = d / (m + a), since
// log(m / a) = 2 atanh(v).
template <class T>
BC_INLINE T deviance(T a, T m, T d) {
  const T v = d / a / (2 + d / a);
  if (!(fabs(v) < T(0.25))) return d - a * log(m / a);
  T series = 0;
  BC_UNROLL for (int k = kSame<T, f32> ? 13 : 27; k > 1; k -= 2) series =
      (series + T(2. / k)) * (v * v);
  return v * (d - a * series);
}

// m^a e^-m / gamma(a), over m if it is the Density, where d = m - a. For a large a, Stirling's
// series takes the place of logarithms that would cancel.
template <bool Density, class T>
BC_INLINE T gamma_weight(T a, T m, T d) {
  if (a < kAsymptotic<T>) return fabs(a) * exp(xlogy(a - Density, m) - m - lgamma1p(a));
  const T r = 1 / a;
  const T rest = r * polynomial(r * r, 1. / 12, -1. / 360, 1. / 1260, -1. / 1680, 1. / 1188,
                                -691. / 360360, 1. / 156);
  const T weight = sqrt(a * T(0.5 / gammas::kPi)) * exp(-deviance(a, m, d) - rest);
  return Density && weight != 0 ? weight / m : weight;
}

// How far x is below the mean, times a + b.
template <class T>
BC_INLINE T shortfall(T a, T b, T x) {
  return fma(-b, x, fma(-a, x, a));
}

// x^a y^b / beta(a, b), over x y if it is the Density, where y = 1 - x.
template <bool Density, class T>
BC_INLINE T beta_weight(T a, T b, T x) {
  const T n = a + b, d = shortfall(a, b, x);
  if (n < kAsymptotic<T>) {
    const T powers = xlogy(a - Density, x) + xlogy(b - Density, 1 - x);
    return a / n * b * exp(powers + (lgamma1p(n) - lgamma1p(a) - lgamma1p(b)));
  }
  const T scale = Density ? n : 1;
  return gamma_weight<Density>(a, x * n, -d) * scale *
         (gamma_weight<Density>(b, (1 - x) * n, d) * scale / gamma_weight<false>(n, n, T(0)));
}

template <class T>
struct Level {
  T numerator, denominator;
};

// first + a1 / (b1 + a2 / (b2 + ...)) by Steed's method, where level(m) gives a_m and b_m.
template <class T>
BC_INLINE T continued_fraction(T first, auto level) {
  constexpr int kMostLevels = 1 << 17;
  T sum = first, step = 0, r = 0;
  for (int m = 1; m < kMostLevels; ++m) {
    const auto [a, b] = level(T(m));
    const T before = a * r;
    r = 1 / (b + before);
    step = (m == 1 ? a : -before * step) * r;
    sum += step;
    if (!(fabs(step) > kRoundoff<T> / 4 * sum)) break;
  }
  return sum;
}

// The Taylor coefficients of eta / (l - 1), from that of eta on, where eta^2 / 2 = l - 1 - log(l).
// They come from the series for l, which (l - 1) dl / deta = eta l gives term by term.
constexpr int kTemmeTerms = 28;
constexpr Array<f64, kTemmeTerms + 1> temme_coefficients() {
  f64 l[kTemmeTerms + 2] = {1, 1};
  Array<f64, kTemmeTerms + 1> f = {{1}};
  for (int k = 2; k < kTemmeTerms + 2; ++k) {
    l[k] = l[k - 1] / (k + 1);
    for (int j = 2; j < k; ++j) l[k] -= j * l[j] * l[k + 1 - j] / (k + 1);
    for (int j = 2; j <= k; ++j) f.items[k - 1] -= l[j] * f.items[k - j];
  }
  return f;
}

// What Temme's uniform expansion adds to erfc, over the weight, for |eta| <= 1. The recurrence is
// that of Gil, Segura and Temme (2012).
template <class T>
BC_INLINE T temme_series(T a, T eta) {
  constexpr auto kCoefficients = temme_coefficients();
  const T r = 1 / a;
  T sum = 0, next = 0, after = 0;
  BC_UNROLL for (int m = (kSame<T, f32> ? 14 : kTemmeTerms) - 1; m >= 0; --m) {
    const T term = T(kCoefficients.items[m + 1]) + (m + 2) * r * after;
    sum = sum * eta + term, after = next, next = term;
  }
  return sum * r;
}

template <bool Upper, class T>
__noinline__ T gamma_tail(T a, T x) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || isinf(a)))) return highest<T>() * 0;
  if (a == 0 || isinf(x)) return !Upper;
  if (x == 0 || isinf(a)) return Upper;
  if (a < T(0.5) && x < T(1.5)) {
    // The lower tail is e^u (1 + sum), and near 1 for a small a, whose upper one this keeps.
    const T u = a * log(x) - lgamma1p(a);
    T sum = 0, power = a;
    BC_UNROLL for (int n = 1; n < (kSame<T, f32> ? 12 : 21); ++n) {
      power *= x * T(-1. / n);
      sum += power / (a + n);
    }
    return Upper ? -expm1(u) - exp(u) * sum : exp(u) * (1 + sum);
  }
  const T d = x - a, weight = gamma_weight<false>(a, x, d);
  bool upper = d >= 1;
  T tail = 0;
  if (a >= kAsymptotic<T> && x > T(0.31) * a && x < T(2.35) * a) {
    const T root = sqrt(deviance(a, x, d));
    const T rest = weight * temme_series(a, copysign(root * sqrt(2 / a), d));
    upper = d >= 0;
    tail = erfc(root) / 2 + (upper ? rest : -rest);
  } else if (weight == 0) {
    upper = d > 0;
  } else if (upper) {
    // Legendre's continued fraction.
    tail = weight /
           continued_fraction(d + 1, [=](T m) { return Level<T>{m * (a - m), d + (2 * m + 1)}; });
  } else {
    for (T term = 1, n = 1; term > kRoundoff<T> * tail; ++n) tail += term, term *= x / (a + n);
    tail *= weight / a;
  }
  return upper == Upper ? tail : 1 - tail;
}

// The lower tail over its weight, by the continued fraction of DiDonato and Morris (1992), which
// never forms 1 - x.
template <class T>
BC_INLINE T beta_fraction(T a, T b, T x, T d) {
  return continued_fraction(a / (a + 1) * (d + 1), [=](T m) {
    const T r = 1 / (a + (2 * m - 1)), shared = m * ((b - m) * x);
    return Level<T>{(a + (m - 1)) * r * ((a + b + (m - 1)) * x * r) * shared,
                    m + shared * r + (a + m) / (a + (2 * m + 1)) * (d + 1 + m * (2 - x))};
  });
}

}  // namespace incomplete

BC_INLINE auto igamma(auto a, auto x) { return incomplete::gamma_tail<false>(a, x); }
BC_INLINE auto igammac(auto a, auto x) { return incomplete::gamma_tail<true>(a, x); }

template <class T>
BC_INLINE T gamma_density(T a, T x) {
  return incomplete::gamma_weight<true>(a, x, x - a);
}

template <class T>
__noinline__ T beta_density(T a, T b, T x) {
  return incomplete::beta_weight<true>(a, b, x);
}

template <class T>
__noinline__ T betainc(T a, T b, T x) {
  using namespace incomplete;
  const bool all_at_0 = a == 0 || isinf(b), all_at_1 = b == 0 || isinf(a);
  if (!(a >= 0 && b >= 0 && x >= 0 && x <= 1) || (all_at_0 && all_at_1)) return highest<T>() * 0;
  if (x == 0 || x == 1) return x;
  if (all_at_0 || all_at_1) return all_at_0;
  const T n = a + b, y = 1 - x, d = shortfall(a, b, x);
  // The fraction grows long near the mean. From here on, the error of the saddle point formula,
  // with its correction taken at the mean, is under that which the last place of x causes.
  if (fmin(a, b) > T(kSame<T, f32> ? 1e5 : 1e11)) {
    const T half_square = deviance(a, x * n, -d) + deviance(b, y * n, d);
    const T skew = (b - a) / n * rsqrt(a / n * b) / 3;
    return erfc(copysign(sqrt(half_square), d)) / 2 +
           T(0.3989422804014327) * exp(-half_square) * skew;
  }
  const bool upper = d < x - y;
  T tail = beta_weight<false>(a, b, x);
  if (tail != 0) tail /= beta_fraction(upper ? b : a, upper ? a : b, upper ? y : x, upper ? -d : d);
  tail = minimum(tail, T(1));
  return upper ? 1 - tail : tail;
}

}  // namespace bc
