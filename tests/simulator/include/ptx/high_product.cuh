#pragma once

#include <base.cuh>

namespace bc::ptx {

inline u64 high_product(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

}  // namespace bc::ptx
