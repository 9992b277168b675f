// The product of groups of rows, for sm_90a. A block stays on its SM and takes tile after tile: one
// warp keeps TMA a few steps ahead, into the next tile too, and eight multiply.
#include <ring.cuh>

#include "engines.cuh"
#include "tasks.cuh"

namespace bc {

constexpr int kPersistentStages = 4, kMultiplyingWarps = Warpgroups::kThreads / kWarp;

template <class T, bool BAcross>
struct Persistent {
  Ring<Stage<T, Warpgroups, false, BAcross>, kPersistentStages> ring;
  // A line of each of a warp's 16 rows of results. The ninth chunk spreads them over the banks.
  Pack<u32, 4> results[kMultiplyingWarps][16][9];

  // Rows past the task's are another group's. They only add to sums that are not kept.
  BC_INLINE void fill(u32 turn, const ptx::TensorMap* maps, const Task& task, i32 k) {
    ring.fill(turn, [&](auto& stage, ptx::Barrier& arrived) {
      ptx::copy_box(&stage.a, maps, k, task.first_row, 0, arrived);
      if constexpr (BAcross) {
        BC_UNROLL for (int n = 0; n < Warpgroups::kColumns; n += 64) {
          ptx::copy_box(stage.b.items + n * 64, maps + 1, task.first_column + n, k, task.group,
                        arrived);
        }
      } else {
        ptx::copy_box(&stage.b, maps + 1, k, task.first_column, task.group, arrived);
      }
    });
  }
};

// A warp's 16 rows pass through `lines`, 128 bytes of each at a time, so that it writes whole
// lines.
template <class Out>
BC_INLINE void write_rows(Out* output, i32 columns, const f32 (&sums)[128], const Task& task,
                          const Routing& routing, Pack<u32, 4> (&lines)[16][9]) {
  constexpr int kChunk = 16 / sizeof(Out), kLine = 8 * kChunk;
  const int lane = threadIdx.x % kWarp, top = threadIdx.x / kWarp * 16;
  auto target = [&](int row) {
    return top + row < task.rows ? routing.target(task.first_row + top + row) : -1;
  };
  f32 weights[2];
  i32 targets[4];
  BC_UNROLL for (int i = 0; i < 2; ++i) {
    const i32 row = target(lane / 4 + 8 * i);
    weights[i] = row < 0 ? 0 : routing.weight(task, row);
  }
  BC_UNROLL for (int i = 0; i < 4; ++i) targets[i] = target(lane / 8 + 4 * i);

  BC_UNROLL for (int left = 0; left < Warpgroups::kColumns; left += kLine) {
    __syncwarp();
    BC_UNROLL for (int i = 0; i < kLine / 4; ++i) {
      const f32* pair = sums + left / 2 + 2 * i;
      const Pack<f32, 2> scaled = {{pair[0] * weights[i % 2], pair[1] * weights[i % 2]}};
      store(reinterpret_cast<Out*>(lines[lane / 4 + i % 2 * 8]) + i / 2 * 8 + lane % 4 * 2,
            convert_pack<Out>(scaled));
    }
    __syncwarp();
    const i32 column = task.first_column + left + lane % 8 * kChunk;
    BC_UNROLL for (int i = 0; i < 4; ++i) {
      if (targets[i] >= 0 && column < columns) {
        store(reinterpret_cast<u32*>(output + i64(targets[i]) * columns + column),
              load<4>(lines[lane / 8 + 4 * i][lane % 8].items));
      }
    }
  }
}

// The output's rows are whole chunks of 16 bytes.
template <class T, class Out, bool BAcross>
__global__ void __launch_bounds__(Warpgroups::kThreads + kWarp, 1)
    persistent_product(Out* output, Factor<T> a, Factor<T> b, Array<i32, 3> sizes, Groups groups,
                       Routing routing, u8* room) {
  const i32 rows = sizes[0], columns = sizes[1], depth = sizes[2];
  const u32 across = ceil_div(columns, Warpgroups::kColumns), warp = threadIdx.x / kWarp;
  auto& shared = *aligned<Persistent<T, BAcross>, 1024>(ptx::dynamic_shared<u8>());
  auto& ring = shared.ring;
  ring.init(kMultiplyingWarps);

  const bool ascend = groups.ascend();
  auto each_task = [&](auto work) {
    for (u32 tile = blockIdx.x, turn = 0;; tile += gridDim.x) {
      const Task task = task_among_rows<Warpgroups>(groups, ascend, depth, across, tile);
      if (!task.rows) return;
      const u32 steps = ceil_div(task.depth, 64);
      work(task, turn, turn + steps);
      turn += steps;
    }
  };

  if (warp == kMultiplyingWarps) {
    auto* maps = own_maps(room);
    ptx::describe<Warpgroups::kRows>(maps, ring.drafts, a.data, {depth, rows, 1},
                                     {2 * a.stride, 2 * a.stride * rows});
    ptx::describe<BAcross ? 64 : Warpgroups::kColumns>(
        maps + 1, ring.drafts + 1, b.data,
        {BAcross ? columns : depth, BAcross ? depth : columns, groups.count},
        {2 * b.stride, 2 * b.group_stride});
    each_task([&](const Task& task, u32 first, u32 end) {
      if (threadIdx.x % kWarp == 0) {
        for (u32 turn = first; turn != end; ++turn)
          shared.fill(turn, maps, task, (turn - first) * 64);
      }
      __syncwarp();
    });
    return;
  }

  each_task([&](const Task& task, u32 first, u32 end) {
    if (i32(warp / 4 * 64) >= task.rows) {  // these four warps have no rows
      for (u32 turn = first; turn != end; ++turn) ring.await(turn), ring.release(turn);
      return;
    }
    Warpgroups engine;
    _Pragma("unroll 1") for (u32 turn = first; turn != end; ++turn) {
      const auto& stage = ring.await(turn);
      engine.multiply(stage.a, stage.b);  // which waits for the turn before
      if (turn != first) ring.release(turn - 1);
    }
    engine.finish();
    if (end != first) ring.release(end - 1);
    write_rows(output, columns, engine.sums, task, routing, shared.results[warp]);
  });
}

}  // namespace bc
