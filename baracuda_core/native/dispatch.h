#pragma once

#include "error.h"

namespace bc {

// The hot path of an eager call: read the arguments, find the plan, allocate, run.
void bind_dispatch(nb::module_& module);

// The same for calls that XLA makes from a compiled computation.
void bind_xla(nb::module_& module);
void clear_xla_plans();

}  // namespace bc
