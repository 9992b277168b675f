// A product's epilogue: a formula of the sum and of operands, as the map kernel has them.
#pragma once

#include <math.cuh>
#include <operands.cuh>

namespace bc {

// Stores the results for N neighbouring sums of a row. C is the type that the formula computes in.
template <class Formula, class C, class Sum, int N>
BC_INLINE void finish(Pack<Sum, N> sums, i64 row, i64 column, const auto&... operands) {
  const Array<i64, 2> at = {column, row};
  [&](const auto&... packs) {
    Array<decltype(Formula::apply(C(), packs[0]...)), N> results;
    BC_UNROLL for (int i = 0; i < N; ++i) results[i] = Formula::apply(C(sums[i]), packs[i]...);
    (operands.store(at, results), ...);
  }(operands.template load<N>(at)...);
}

}  // namespace bc
