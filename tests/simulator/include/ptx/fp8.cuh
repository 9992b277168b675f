#pragma once

// Its branch for GPUs without the instruction is plain C++.
#include_next <ptx/fp8.cuh>
