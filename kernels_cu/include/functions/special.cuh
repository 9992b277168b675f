// The error and gamma functions, and their kin.
#pragma once

#include <functions/elementary.cuh>

namespace bc {

BC_LIBM_1(erf)
BC_LIBM_1(erfc)
BC_LIBM_1(erfinv)
BC_LIBM_1(lgamma)

}  // namespace bc
