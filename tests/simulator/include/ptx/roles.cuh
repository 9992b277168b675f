#pragma once

#include <ptx/shared.cuh>

namespace bc::ptx {

template <int Count>
void shrink_registers() {
  sim::set_registers(Count, false);
}
template <int Count>
void grow_registers() {
  sim::set_registers(Count, true);
}

inline void reconverge() {}

inline bool elect_one() {
  __syncwarp();
  return sim::lane() == 0;
}

}  // namespace bc::ptx
