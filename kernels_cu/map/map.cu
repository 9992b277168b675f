// The map schedule: outputs = Formula::apply(operands), at every position of a shape.
#include <math.cuh>
#include <operands.cuh>

namespace bc {

constexpr int kMapThreads = 256;

// Each thread takes Unroll packs of Vec elements. `packs` is the shape with axis 0 counted in
// packs. Only a flat problem may have a `tail`: fewer than Vec elements after the last pack.
template <class Formula, int Vec, int Unroll, class Shape, class... Operands>
__global__ void __launch_bounds__(kMapThreads) map(Shape packs, i32 tail, Operands... operands) {
  using Index = typename Shape::Index;
  Array<Index, Shape::kRank> at[Unroll];
  bool live[Unroll];
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    Index n = (Index(blockIdx.x) * Unroll + u) * kMapThreads + threadIdx.x;
    live[u] = n < packs.count;
    packs.split(n, at[u].items);
    at[u][0] *= Vec;
  }
  auto store = [&](int u, const auto& results) { (operands.store(at[u], results), ...); };
  evaluate<Formula, Vec>(
      live, [&](const auto& operand, int u) { return operand.template load<Vec>(at[u]); }, store,
      operands...);

  if constexpr (Shape::kRank == 1 && Vec > 1) {
    at[0][0] = packs.count * Vec + threadIdx.x;
    const bool in_tail[] = {blockIdx.x == 0 && i32(threadIdx.x) < tail};
    evaluate<Formula, 1>(
        in_tail, [&](const auto& operand, int) { return operand.template load<1>(at[0]); }, store,
        operands...);
  }
}

// For rows, of shape `row`, that start and end inside aligned packs. Every dense operand lies
// against them as an offset by `phases` does. The loose elements at a row's ends, fewer than 2 *
// Vec, go to the threads of its first packs. Many operands would spill from 64 registers.
template <class Formula, int Vec, int Unroll, class Shape, class... Operands>
__global__ void __launch_bounds__(kMapThreads, sizeof...(Operands) > 8 ? 3 : 4)
    map_ragged(Shape packs, Array<typename Shape::Index, 1> row,
               Array<typename Shape::Index, Shape::kRank> phases, Operands... operands) {
  using Index = typename Shape::Index;
  Array<Index, Shape::kRank> at[Unroll];
  const Index width = row[0];
  Index loose[Unroll];
  bool live[Unroll];
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    const Index n = (Index(blockIdx.x) * Unroll + u) * kMapThreads + threadIdx.x;
    const bool inside = n < packs.count;
    packs.split(inside ? n : 0, at[u].items);
    const Index k = at[u][0], head = -dot(at[u], phases, 1) & (Vec - 1);
    at[u][0] = head + k * Vec;
    live[u] = inside && at[u][0] + Vec <= width;
    loose[u] = !inside || k >= 2 * Vec ? width : k < head ? k : k + ((width - head) & -Vec);
  }
  auto store = [&](int u, const auto& results) { (operands.store(at[u], results), ...); };
  evaluate<Formula, Vec>(
      live, [&](const auto& operand, int u) { return operand.template load<Vec>(at[u]); }, store,
      operands...);

  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    if (loose[u] >= width) continue;
    at[u][0] = loose[u];
    evaluate<Formula, 1>(
        {true}, [&](const auto& operand, int) { return operand.template load<1>(at[u]); },
        [&](int, const auto& results) { store(u, results); }, operands...);
  }
}

// An input that is dense along axis 1 passes through a square tile of shared memory, so that both
// its reads and the outputs' writes are coalesced. Id gives each such input a tile of its own.
template <int Id, class T, class C, class Strides>
struct TiledInput {
  const T* data;
  Strides strides;

  // One word of padding a row spreads a column over the banks.
  template <int Tile>
  static BC_INLINE auto& tile() {
    __shared__ T rows[Tile][Tile + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
    return rows;
  }

  // `along` and `across` place this thread's packs in the tile, as they do for the outputs, but
  // with the axes swapped.
  template <int Tile, int Vec, int Steps>
  BC_INLINE void stage(const Strides& corner, auto sizes, int along, int across) const {
    Pack<T, Vec> packs[Steps];
    BC_UNROLL for (int u = 0; u < Steps; ++u) {
      Strides at = corner;
      at[0] += across + u * (Tile / Steps), at[1] += along;
      packs[u] = {};
      if (at[0] < sizes[0] && at[1] < sizes[1]) packs[u] = bc::load<Vec>(data + dot(at, strides));
    }
    BC_UNROLL for (int u = 0; u < Steps; ++u) {
      BC_UNROLL for (int i = 0; i < Vec; ++i) {
        tile<Tile>()[across + u * (Tile / Steps)][along + i] = packs[u][i];
      }
    }
  }

  template <int Tile, int Vec>
  BC_INLINE Loaded<C, T, Vec> load_staged(int along, int across) const {
    Loaded<C, T, Vec> loaded;
    BC_UNROLL for (int i = 0; i < Vec; ++i) loaded.pack[i] = tile<Tile>()[along + i][across];
    return loaded;
  }
  BC_NO_STORE
};

template <class Operand>
constexpr bool kIsTiled = false;
template <int Id, class T, class C, class Strides>
constexpr bool kIsTiled<TiledInput<Id, T, C, Strides>> = true;

// A block takes one tile of axes 0 and 1. `tiles` is the shape with those axes counted in tiles.
template <class Formula, int Vec, int Tile, class Shape, class... Operands>
__global__ void __launch_bounds__(kMapThreads)
    map_tiled(Shape tiles, Array<typename Shape::Index, 2> sizes, Operands... operands) {
  constexpr int kLanes = Tile / Vec, kSteps = Tile * kLanes / kMapThreads;
  Array<typename Shape::Index, Shape::kRank> corner, at[kSteps];
  tiles.split(blockIdx.x, corner.items);
  corner[0] *= Tile, corner[1] *= Tile;
  const int along = threadIdx.x % kLanes * Vec, across = threadIdx.x / kLanes;

  auto stage = [&]<class Operand>(const Operand& operand) {
    if constexpr (kIsTiled<Operand>)
      operand.template stage<Tile, Vec, kSteps>(corner, sizes, along, across);
  };
  (stage(operands), ...);
  __syncthreads();

  bool live[kSteps];
  BC_UNROLL for (int u = 0; u < kSteps; ++u) {
    at[u] = corner;
    at[u][0] += along, at[u][1] += across + u * (Tile / kSteps);
    live[u] = at[u][0] < sizes[0] && at[u][1] < sizes[1];
  }
  auto load = [&]<class Operand>(const Operand& operand, int u) {
    if constexpr (kIsTiled<Operand>)
      return operand.template load_staged<Tile, Vec>(along, across + u * (Tile / kSteps));
    else
      return operand.template load<Vec>(at[u]);
  };
  auto store = [&](int u, const auto& results) { (operands.store(at[u], results), ...); };
  evaluate<Formula, Vec>(live, load, store, operands...);
}

}  // namespace bc
