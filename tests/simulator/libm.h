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

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
