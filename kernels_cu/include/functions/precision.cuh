// Rounding to a lower precision than the formula's own.
#pragma once

#include <base.cuh>

namespace bc {

BC_INLINE f64 round_to_f32(f64 x) { return f32(x); }

}  // namespace bc
