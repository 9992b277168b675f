// For users' kernels. docs/your-own-kernel.md lists the names that every release keeps.
#pragma once

#include <collective.cuh>
#include <dtypes.cuh>
#include <math.cuh>
#include <pack.cuh>
