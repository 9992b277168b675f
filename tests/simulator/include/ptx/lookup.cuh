#pragma once

#include <base.cuh>

namespace bc::ptx {

template <int Pitch>
u32 look_down(const u32* column, u32 row) {
  return column[row * Pitch];
}

}  // namespace bc::ptx
