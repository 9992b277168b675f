#pragma once

// Simulated kernels run one after another, as they do before sm_90.
#include "../../../../kernels_cu/include/ptx/overlap.cuh"
