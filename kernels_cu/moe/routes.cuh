// Where the rows of a packed product come from and go to.
#pragma once

#include <base.cuh>

namespace bc {

// Row r of the product reads row sources[r] of x, and goes to row t = targets[r] of the output,
// times weights[t]. A row of no group is zeros times blanks[t], whatever its weight. Any may be
// null.
struct Routing {
  const i32 *sources, *targets;
  const f32 *weights, *blanks;

  struct Route {
    i32 target;
    f32 factor;
  };
  BC_INLINE Route route(i32 row, bool blank) const {
    const i32 target = targets ? targets[row] : row;
    const f32* factors = blank ? blanks : weights;
    return {target, factors ? factors[target] : 1};
  }
};

}  // namespace bc
