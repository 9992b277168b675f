// Tables in shared memory.
#pragma once

#include <ptx/shared.cuh>

namespace bc::ptx {

// column[row * Pitch], by one multiply-add: the compiler would add the table's address apart. `row`
// must have been loaded after the barrier that follows the table's writing.
template <int Pitch>
BC_INLINE u32 look_down(const u32* column, u32 row) {
  u32 word;
  asm("{ .reg .u32 at; mad.lo.u32 at, %1, %2, %3; ld.shared.u32 %0, [at]; }"
      : "=r"(word)
      : "r"(row), "n"(4 * Pitch), "r"(shared_address(column)));
  return word;
}

}  // namespace bc::ptx
