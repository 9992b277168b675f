// The math functions that NVRTC declares without a header.
#pragma once

#define SIM_LIBM(name, ...)                              \
  extern "C" float name##f(__VA_ARGS__(float)) noexcept; \
  extern "C" double name(__VA_ARGS__(double)) noexcept;
#define SIM_1(T) T
#define SIM_2(T) T, T
#define SIM_3(T) T, T, T

SIM_LIBM(exp, SIM_1)
SIM_LIBM(exp2, SIM_1)
SIM_LIBM(expm1, SIM_1)
SIM_LIBM(log, SIM_1)
SIM_LIBM(log2, SIM_1)
SIM_LIBM(log10, SIM_1)
SIM_LIBM(log1p, SIM_1)
SIM_LIBM(sqrt, SIM_1)
SIM_LIBM(cbrt, SIM_1)
SIM_LIBM(sin, SIM_1)
SIM_LIBM(cos, SIM_1)
SIM_LIBM(tan, SIM_1)
SIM_LIBM(asin, SIM_1)
SIM_LIBM(acos, SIM_1)
SIM_LIBM(atan, SIM_1)
SIM_LIBM(sinh, SIM_1)
SIM_LIBM(cosh, SIM_1)
SIM_LIBM(tanh, SIM_1)
SIM_LIBM(asinh, SIM_1)
SIM_LIBM(acosh, SIM_1)
SIM_LIBM(atanh, SIM_1)
SIM_LIBM(erf, SIM_1)
SIM_LIBM(erfc, SIM_1)
SIM_LIBM(lgamma, SIM_1)
SIM_LIBM(fabs, SIM_1)
SIM_LIBM(floor, SIM_1)
SIM_LIBM(ceil, SIM_1)
SIM_LIBM(trunc, SIM_1)
SIM_LIBM(rint, SIM_1)
SIM_LIBM(fmax, SIM_2)
SIM_LIBM(fmin, SIM_2)
SIM_LIBM(pow, SIM_2)
SIM_LIBM(atan2, SIM_2)
SIM_LIBM(hypot, SIM_2)
SIM_LIBM(fmod, SIM_2)
SIM_LIBM(copysign, SIM_2)
SIM_LIBM(nextafter, SIM_2)
SIM_LIBM(fma, SIM_3)
#define SIM_SCALED(T) T, int
SIM_LIBM(ldexp, SIM_SCALED)
#define SIM_SPLIT(T) T, int*
SIM_LIBM(frexp, SIM_SPLIT)

inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// Newton's method on log(erfc), which is concave, or on erf near 0, where 1 - |y| loses digits.
inline double erfinv(double y) {
  double a = fabs(y), x = sqrt(-log1p(-a));
  if (!(a < 1)) return copysign(x, y);
  if (a < 0.5) x = a;
  for (int step = 0; step < 12; ++step) {
    double slope = 1.1283791670955126 * exp(-x * x);
    x += (a < 0.5 ? a - erf(x) : log(erfc(x) / (1 - a)) * erfc(x)) / slope;
  }
  return copysign(x, y);
}
inline float erfinvf(float y) { return erfinv(y); }

inline double sinpi(double x) {
  const double n = rint(x), y = sin(3.141592653589793 * (x - n));
  return fmod(n, 2) == 0 ? y : -y;
}
inline float sinpif(float x) { return sinpi(x); }

// The asymptotic series takes over before erfc underflows.
inline double erfcx(double x) {
  if (x < -27) return exp(x * x);
  if (x < 26) return exp(x * x) * (1 + fma(x, x, -(x * x))) * erfc(x);
  double series = 1;
  for (int k = 15; k > 0; k -= 2) series = 1 - series * k / (2 * x * x);
  return 0.5641895835477563 / x * series;
}
inline float erfcxf(float x) { return erfcx(x); }

// In the tails, Newton's method on log(erfc(z) / 2) = log(p).
inline double normcdfinv(double p) {
  if (p > 0.75) return -normcdfinv(1 - p);
  if (p >= 0.25) return sqrt(2.) * erfinv(2 * p - 1);
  double z = sqrt(-log(p));
  for (int step = 0; step < 12 && p > 0; ++step)
    z += (log(erfcx(z) / 2) - z * z - log(p)) * erfcx(z) / 1.1283791670955126;
  return -sqrt(2.) * z;
}
inline float normcdfinvf(float p) { return normcdfinv(p); }
