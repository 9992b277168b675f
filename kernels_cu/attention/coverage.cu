// Finds how much of each tile a mask keeps, so that attention skips the empty tiles, and does not
// evaluate the mask in the full ones.
#include "problem.cuh"

namespace bc {

// Along the queries or the keys. The mask is the same within each granule.
struct TileAxis {
  i32 length, tile, granule;

  struct Granules {
    i32 first, count;
  };
  BC_INLINE Granules of(int n) const {
    const i32 first = n * tile / granule;
    return {first, (minimum((n + 1) * tile, length) - 1) / granule + 1 - first};
  }
};

// A group of `lanes`, a power of two, takes a tile. `tiles` counts key tiles, query tiles, heads
// and batch entries; a mask that is the same along an axis has one there.
template <class M>
__global__ void mask_coverage(const __grid_constant__ M mods, Shape<i32, 4> tiles, TileAxis queries,
                              TileAxis keys, i32 lanes, Coverage* coverage) {
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, n = thread / lanes;
  u32 found = 0;  // bit 0: a pair that is hidden; bit 1: one that is kept
  if (n < tiles.count) {
    i32 at[4];
    tiles.split(n, at);
    const auto rows = queries.of(at[1]), columns = keys.of(at[0]);
    const i32 across = minimum(lanes, kWarp), lane = thread % lanes;
    for (i32 j = lane % across; j < columns.count; j += across) {
      _Pragma("unroll 4") for (i32 i = lane / across; i < rows.count; i += lanes / across) {
        found |= 1 + mods.keeps({at[3], at[2], (rows.first + i) * queries.granule,
                                 (columns.first + j) * keys.granule});
      }
    }
  }
  found = block_reduce(found, [](u32 a, u32 b) { return a | b; }, lanes);
  if (n < tiles.count && thread % lanes == 0)
    coverage[n] = found == 1 ? kNone : found == 2 ? kAll : kSome;
}

}  // namespace bc
