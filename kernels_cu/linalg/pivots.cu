#include <base.cuh>

namespace bc {

// Step k of an LU factorisation swaps rows k and pivots[k] - 1. order[i] is the row that ends at i
// after all the steps or, with `undo`, after all of them in reverse. Each thread traces one row
// back through the swaps, so none waits for another. A pivot that names no row, as a NaN may leave,
// swaps nothing. If the pivots are `checked`, it is a fault, and the whole order is -1.
__global__ void row_order(const i32* pivots, i64 count, i64 steps, i64 rows, bool undo,
                          bool checked, Fault fault, i32* order) {
  const i64 n = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (n >= count * rows) return;
  pivots += n / rows * steps;
  i32 row = n % rows, bad = -1;
  _Pragma("unroll 16") for (i32 done = 0; done < i32(steps); ++done) {
    const i32 k = undo ? done : i32(steps) - 1 - done;
    const bool names_row = u32(pivots[k]) - 1 < u32(rows);
    const i32 other = names_row ? pivots[k] - 1 : k;
    if (!names_row) bad = k;
    row = row == k ? other : row == other ? k : row;
  }
  if (checked && bad >= 0) fault.raise(pivots[bad]), row = -1;
  order[n] = row;
}

}  // namespace bc
