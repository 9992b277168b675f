// Roundings that the compiler must keep.
#pragma once

#include <base.cuh>

namespace bc {

BC_INLINE f64 round_to_f32(f64 x) { return f32(x); }

// Never contracted into a fused multiply-add.
BC_INLINE f32 rounded_product(f32 a, f32 b) { return __fmul_rn(a, b); }
BC_INLINE f64 rounded_product(f64 a, f64 b) { return ::fma(a, b, -0.0); }

}  // namespace bc
