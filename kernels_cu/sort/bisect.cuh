#pragma once

#include <dtypes.cuh>

namespace bc {

template <bool Right, class T>
BC_INLINE bool lies_past(T x, T middle) {
  return (Right ? middle <= x : middle < x) || x != x;
}

// For each x[i], how many of the n sorted elements from rows[i] on are less, or with Right, not
// greater. NaN lies past everything. All searches take the same steps, so their loads overlap.
template <bool Right, class T, int N>
BC_INLINE Array<i64, N> bisect(const Array<const T*, N>& rows, i64 n, const Array<Wide<T>, N>& x) {
  Array<const T*, N> at = rows;
  for (; n; n /= 2) {
    BC_UNROLL for (int i = 0; i < N; ++i) {
      if (lies_past<Right, Wide<T>>(x[i], widen(at[i][n / 2]))) at[i] += n - n / 2;
    }
  }
  Array<i64, N> counts;
  BC_UNROLL for (int i = 0; i < N; ++i) counts[i] = at[i] - rows[i];
  return counts;
}

}  // namespace bc
