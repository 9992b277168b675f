// Many independent products of 16-bit floats in one launch.
#include "tiles.cuh"

namespace bc {

template <class T, int Capacity>
struct Group {
  u32 first_tiles[Capacity];  // past the grid's end for the unused
  struct {
    Rows a, b;
    T* output;
    i64 rows, columns;
  } products[Capacity];
};

template <class T, class ATile, class BTile, int Capacity>
__global__ void __launch_bounds__(kTileThreads, 2)
    grouped_product(const __grid_constant__ Group<T, Capacity> group) {
  int own = 0;
  BC_UNROLL for (int i = 1; i < Capacity; ++i) own += group.first_tiles[i] <= blockIdx.x;
  const auto& product = group.products[own];
  Place place(product.rows, product.columns, blockIdx.x - group.first_tiles[own]);

  f32 sums[kPiecesDown][kPiecesAcross][4] = {};
  accumulate<ATile, BTile>(sums, product.a, product.b, place,
                           [](auto& piece, auto a, auto b) { ptx::mma<T>(piece, a, b[0], b[1]); });

  auto write = [&](auto pack, i64 row, i64 column) {
    store(product.output + row * product.columns + column, convert_pack<T>(pack));
  };
  if (product.columns % 2)
    for_each_result<f32, 1>(sums, place, product.rows, product.columns, write);
  else
    for_each_result<f32, 2>(sums, place, product.rows, product.columns, write);
}

}  // namespace bc
