// The epilogue of a product whose sums are in no accumulator: a thread finishes a single one.
#pragma once

#include <math.cuh>

#include "../tile/epilogue_operands.cuh"

namespace bc {

BC_INLINE auto value_at(const auto& operand, f32, const Array<i64, 2>& at) {
  return operand.template load<1>(at)[0];
}
BC_INLINE f32 value_at(tile::Product<0, f32>, f32 sum, const Array<i64, 2>&) { return sum; }

template <class Formula>
BC_INLINE void finish(f32 sum, i64 row, i64 column, const auto& output, const auto&... operands) {
  const Array<i64, 2> at = {column, row};
  auto results = Formula::apply(Nothing(), value_at(operands, sum, at)...);
  output.store(at, Array<decltype(results), 1>{{results}});
}

}  // namespace bc
