// tril and triu of dense, row-major matrices.
#include "moving.cuh"

namespace bc {

// Keeps the elements with band[0] <= column - row <= band[1]. `packs` is columns, rows, matrices.
template <class T, int Vec, int Unroll, class Index>
__global__ void __launch_bounds__(kMoveThreads)
    triangle(T* output, const T* input, Shape<Index, 3> packs, Array<Index, 2> band) {
  const Index columns = packs.axes[0].size * Vec, rows = packs.axes[1].size;
  auto read = [&](const auto& at) {
    const Index diagonal = at[0] - at[1];
    const bool needed = diagonal + Vec > band[0] && diagonal <= band[1];
    return needed ? load<Vec>(input + ((at[2] * rows + at[1]) * columns + at[0])) : Pack<T, Vec>{};
  };
  auto write = [&](Index n, const auto& at, Pack<T, Vec> pack) {
    const Index diagonal = at[0] - at[1];
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      if (diagonal + i < band[0] || diagonal + i > band[1]) pack[i] = T{};
    }
    store(output + n, pack);
  };
  move_tile<Vec, Unroll>(packs, blockIdx.x, read, write);
}

}  // namespace bc
