// Products a * b^T of groups whose bounds are on the device. A block makes one tile of the result.
#include "engines.cuh"
#include "tasks.cuh"

namespace bc {

template <class T, class Out, class Engine, int Stages, int Blocks, bool ByDepth, bool BAcross>
__global__ void __launch_bounds__(Engine::kThreads, Blocks)
    tiled_product(Out* output, Factor<T> a, Factor<T> b, Array<i32, 3> sizes, Groups groups,
                  Routing routing) {
  constexpr int kRows = Engine::kRows, kColumns = Engine::kColumns, kThreads = Engine::kThreads;
  const i32 rows = sizes[0], columns = sizes[1];
  const u32 across = ceil_div(columns, kColumns);
  const bool ascend = groups.ascend();
  const Task task = ByDepth ? task_among_depths<Engine>(groups, ascend, rows, across)
                            : task_among_rows<Engine>(groups, ascend, sizes[2], across, blockIdx.x);
  if (!task.rows) return;

  auto* stages = aligned<Stage<T, Engine, ByDepth, BAcross>, 1024>(ptx::dynamic_shared<u8>());

  const i32 width = columns - task.first_column;
  const TileLoader<T, kRows, ByDepth, kThreads> a_loader(a.data + task.first_k * a.stride, a.stride,
                                                         task.first_row, task.rows, task.depth,
                                                         routing.sources);
  const TileLoader<T, kColumns, BAcross, kThreads> b_loader(
      b.data + task.first_k * b.stride + task.group * b.group_stride, b.stride, task.first_column,
      width, task.depth, nullptr);
  const i32 steps = ceil_div<i32>(task.depth, 128 / sizeof(T));
  auto fetch = [&](u32 step) {
    if (i32(step) < steps) {
      a_loader.fetch(stages[step % Stages].a, step);
      b_loader.fetch(stages[step % Stages].b, step);
    }
    ptx::commit_copies();  // empty groups too, so that the number to wait for stays the same
  };

  constexpr int kAhead = Stages - 1 - Engine::kBusy;
  Engine engine;
  BC_UNROLL for (int step = 0; step < kAhead; ++step) fetch(step);
  _Pragma("unroll 1") for (u32 step = 0; i32(step) < steps; ++step) {
    ptx::wait_for_copies<kAhead - 1>();
    Engine::publish();
    __syncthreads();  // this stage has arrived, and no warp still reads the one to be fetched into
    fetch(step + kAhead);
    engine.multiply(stages[step % Stages].a, stages[step % Stages].b);
  }
  ptx::wait_for_copies<0>();

  // The sums pass through shared memory, so that a warp writes whole lines of a row. Padding by 8
  // spreads the rows that a warp holds over the banks.
  auto sums = reinterpret_cast<f32(*)[kColumns + 8]>(stages);
  static_assert(kRows * sizeof *sums <= Stages * sizeof *stages);
  engine.finish();
  __syncthreads();
  engine.each_pair(
      [&](int row, int column, f32 x, f32 y) { store(&sums[row][column], Pack<f32, 2>{{x, y}}); });
  __syncthreads();

  constexpr int kVec = 4, kLanes = kColumns / kVec;
  const int column = threadIdx.x % kLanes * kVec, height = task.rows < kRows ? task.rows : kRows;
  if (column >= width) return;
  output += task.result * rows * columns + task.first_column + column;
  _Pragma("unroll 4") for (int row = threadIdx.x / kLanes; row < height; row += kThreads / kLanes) {
    const i64 target = routing.target(task.first_row + row);
    const f32 weight = routing.weight(task, target);
    auto values = load<kVec>(&sums[row][column]);
    BC_UNROLL for (int i = 0; i < kVec; ++i) values[i] *= weight;
    const auto pack = convert_pack<Out>(values);
    if (columns % kVec == 0) {
      store(output + target * columns, pack);
    } else {
      BC_UNROLL for (int i = 0; i < kVec; ++i) {
        if (column + i < width) output[target * columns + i] = pack[i];
      }
    }
  }
}

}  // namespace bc
