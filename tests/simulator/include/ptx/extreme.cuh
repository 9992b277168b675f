#pragma once

#include <base.cuh>

namespace bc::ptx {

inline f32 max_nan(f32 a, f32 b) { return a > b || a != a ? a : b; }
inline f32 min_nan(f32 a, f32 b) { return a < b || a != a ? a : b; }

}  // namespace bc::ptx
