// What quantized_product needs for many rows to each quantised expert, which lie in order
// (sm_90a alone).
#include "../quant/many_rows.cu"
#include "../tile/groups.cuh"
#include "routes.cuh"

namespace bc {

// The product is transposed, so a task's rows are its expert's, and its `group` is the first of its
// rows of x, or the complement if they have no expert.
template <class Grid>
struct ExpertTiles : tile::RowGroups<Grid> {
  BC_INLINE void each(auto work) const {
    tile::RowGroups<Grid>::each([&](const tile::Task& task) {
      const i32 first = task.depth.count ? task.rows.first : ~task.rows.first;
      work(tile::Task{first,
                      {task.group * task.columns, task.columns},
                      task.depth,
                      task.rows.count,
                      task.column,
                      task.row});
    });
  }
  BC_INLINE i32 result_row(const tile::Task&, i32 row) const { return row; }
};

template <class Loader>
struct GroupRows : Loader {
  BC_INLINE auto open(const tile::Task& task, i32 first, i32 count) const {
    return Loader::open(task, task.group + first, count);
  }
};

// The epilogue's operand, and its formula.
template <class T>
struct RoutedOutput {
  T* data;
  i64 stride;
  Routing routing;

  template <int>
  BC_INLINE Uniform<Routing::Route> load(const Array<i32, 3>& at) const {
    return {routing.route(at[0] + (at[2] < 0 ? ~at[2] : at[2]), at[2] < 0)};
  }
  static BC_INLINE auto apply(Routing::Route route, f32 sum) {
    return tuple(route.target, sum * route.factor);
  }
  template <class Result, int N>
  BC_INLINE void store(const Array<i32, 3>& at, const Array<Result, N>& results) const {
    data[get<0>(results[0]) * stride + at[1]] = convert<T>(get<1>(results[0]));
  }
};

}  // namespace bc
