// The operand through which a formula reports bad data.
#pragma once

#include <operands.cuh>

namespace bc {

struct Alarm {
  Fault fault;

  BC_INLINE bool operator[](i64 value) const {
    fault.raise(value);
    return false;
  }
  template <int N>
  BC_INLINE auto load(const auto&) const {
    return Uniform<Alarm>{*this};
  }
  BC_NO_STORE BC_NO_CONSTANT
};

}  // namespace bc
