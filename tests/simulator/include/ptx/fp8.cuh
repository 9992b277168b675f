#pragma once

// Its branch for GPUs without the instruction is plain C++.
#include "../../../../kernels_cu/include/ptx/fp8.cuh"
