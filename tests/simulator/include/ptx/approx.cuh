#pragma once

#include <base.cuh>

namespace bc::ptx {

inline f32 flushed(f32 x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
inline f32 exp2_approx(f32 x) { return flushed(exp2f(x)); }
inline f32 log2_approx(f32 x) { return log2f(flushed(x)); }
inline f32 tanh_approx(f32 x) { return tanhf(x); }
inline f32 reciprocal_approx(f32 x) { return flushed(1 / flushed(x)); }

}  // namespace bc::ptx
