// Many independent products of 16-bit floats in one launch. A task's group is its product.
#include "../tile/dense_mainloop.cuh"

namespace bc {
namespace tile {

// A scheduler of up to Capacity products, each of its own size.
template <class Grid, int Capacity>
struct Listed {
  static constexpr int kCluster = 1;
  static constexpr bool kRagged = true;
  u32 starts[Capacity], tiles;  // an unused product starts at the end
  struct {
    i32 rows, columns, depth;
  } sizes[Capacity];

  BC_INLINE void each(auto work) const {
    for (u32 n = Grid::first(); n < tiles; n += Grid::stride()) {
      i32 group = 0;
      BC_UNROLL for (int i = 1; i < Capacity; ++i) group += starts[i] <= n;
      const auto [rows, columns, depth] = sizes[group];
      work(Grid::place({group, {0, rows}, {0, depth}, columns}, n - starts[group]));
    }
  }
  BC_INLINE i32 result_row(const Task&, i32 row) const { return row; }
};

// They use cp.async: two tensor maps for each product would have to be encoded at every launch.
template <class Loader, int Capacity>
struct ListedLoaders {
  using Tile = typename Loader::Tile;
  static constexpr int kTmaBytes = 0;
  static constexpr bool kCopies = true;
  Loader loaders[Capacity];

  BC_INLINE void prefetch_maps() const {}
  BC_INLINE auto open(const Task& task, i32 first, i32 count) const {
    return loaders[task.group].open(task, first, count);
  }
};

// Its producers also hold a product's addresses, which are not constants here.
template <class Mma, class A, class B>
struct ListedMainloop : DenseMainloop<Mma, A, B> {
  static constexpr int kProducerRegisters = 104;
};

template <class T, int Capacity>
struct ListedOutputs {
  struct {
    T* data;
    i64 stride;
  } outputs[Capacity];

  BC_INLINE void store(const Array<i32, 3>& at, const auto& results) const {
    const auto [data, stride] = outputs[at[2]];
    Output<T, 0, kDense, Array<i64, 2>>{data, {1, stride}}.store({at[0], at[1]}, results);
  }
};

}  // namespace tile

template <class Formula, class Finish, class Roles, class Mainloop, class Scheduler,
          class... Operands>
__global__ void __launch_bounds__(Roles::kThreads, Roles::kBlocks)
    listed_products(const __grid_constant__ Mainloop mainloop,
                    const __grid_constant__ Scheduler scheduler,
                    const __grid_constant__ Operands... operands) {
  tile::run_product<Formula, Finish, Roles>(mainloop, scheduler, operands...);
}

}  // namespace bc
