#pragma once

#include <base.cuh>

namespace bc::ptx {

inline f32 sin_approx(f32 x) { return sinf(x); }
inline f32 cos_approx(f32 x) { return cosf(x); }

}  // namespace bc::ptx
