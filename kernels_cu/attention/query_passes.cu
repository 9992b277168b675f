// The passes before and after backward.cu. A block of 8 warps takes a tile of queries.
#include <ptx/global.cuh>

#include "backward.cuh"

namespace bc {

template <class A>
struct Given {
  Rows<const typename A::Element> grad, output;
  Rows<const f32> grad_lse, lse;
  // If `needed` is null or set, these stand for lse: its rounding may have lost log(sum).
  Rows<const f32> exact_lse, masses;
  const bool* needed;
};

// Writes the records, and clears the sums and the counters.
template <class A, class Q>
__global__ void __launch_bounds__(Q::kWarps* kWarp)
    open_backward(const __grid_constant__ A a, Q q, Given<A> given, i32* counters, i32 launches) {
  constexpr int kLanes = 8, kAtOnce = Q::kWarps * kWarp / kLanes,
                kPasses = ceil_div(Q::kStep, kAtOnce);
  const u32 warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp,
            own = blockIdx.x * Q::kWarps + warp;
  if (blockIdx.x == 0 && threadIdx.x < launches) counters[threadIdx.x] = 0;
  const Task task =
      q.tiles.task(a, a.queries, blockIdx.x / q.tiles.tiles, blockIdx.x % q.tiles.tiles);
  if (task.state != Task::kLive) return;
  const auto head = a.head(task.place);

  f32 deltas[kPasses] = {};
  for (int c = lane % kLanes * 8; c < a.v_size; c += kLanes * 8) {
    BC_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const int r = pass * kAtOnce + threadIdx.x / kLanes;
      const int i = minimum(task.first + minimum(r, Q::kStep - 1), head.queries.length - 1);
      const auto dy = load<8>(head.query_row(given.grad, i) + c);
      const auto y = ptx::load_once<8>(head.query_row(given.output, i) + c);
      BC_UNROLL for (int k = 0; k < 8; ++k) deltas[pass] +=
          convert_element<f32>(dy, k) * convert_element<f32>(y, k);
    }
  }
  if (q.sums) {
    BC_UNROLL for (auto& packs : q.sums[own]) store(packs[lane].items, Pack<f32, 4>{});
  }

  auto& record = q.records[blockIdx.x];
  const bool exact = !given.needed || *given.needed;
  bool large = false;
  BC_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
    const int r = pass * kAtOnce + threadIdx.x / kLanes, i = task.first + r;
    f32 delta = warp_reduce(deltas[pass], Plus(), kLanes), lse = 0, mass = 1;
    if (r >= Q::kStep || lane % kLanes) continue;
    if (i < head.queries.length) {
      lse = softmax_offset(*head.query_row(given.lse, i));
      if (given.grad_lse.data) delta -= *head.query_row(given.grad_lse, i);
      if (exact && fabs(lse) > kLargeScore)
        lse = *head.query_row(given.exact_lse, i), mass = *head.query_row(given.masses, i),
        large = true;
    }
    record.rows[r] = {lse, delta}, record.factors[r] = mass ? 1 / mass : 1;
  }
  large = __syncthreads_or(large);
  if (threadIdx.x == 0) record.large = large;
}

// Scales and rounds the sums, and turns them into rows.
template <class A, class Q>
__global__ void __launch_bounds__(Q::kWarps* kWarp)
    close_backward(const __grid_constant__ A a, Q q, Rows<typename A::Element> grad_q) {
  using T = typename A::Element;
  using Part = typename Q::Part;
  __shared__ HeadTile<T, Q::kStep, Q::kQk> rows;
  const u32 warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const u32 n = gridDim.x - 1 - blockIdx.x;  // the last tiles' sums may still be in L2
  const Task task = q.tiles.task(a, a.queries, n / q.tiles.tiles, n % q.tiles.tiles);
  if (task.state != Task::kLive) return;

  Part part;
  q.each_pack(part, [&](int k, f32(&four)[4]) {
    const auto sums = ptx::load_once<4>(q.sums[n * Q::kWarps + warp][k][lane].items);
    BC_UNROLL for (int i = 0; i < 4; ++i) four[i] = sums[i] * a.scale;
  });
  BC_UNROLL for (int block = 0; block < Part::kBlocks; ++block) {
    tile::Fragments<T, Part::kColumns> rounded;
    rounded.round(part, block);
    rounded.store_transposed(rows, q.first_query(warp),
                             q.first_column(warp) + 64 * block + warp % 4 * 16);
  }
  __syncthreads();
  constexpr int kChunks = rows.kWidth / 8;
  for (int k = threadIdx.x; k < Q::kStep * kChunks; k += Q::kWarps * kWarp) {
    const int r = k / kChunks, c = k % kChunks * 8;
    T* to = a.head(task.place).query_row(grad_q, task.first + r);
    if (to && c < a.qk_size) store(to + c, load<8>(rows.at(r, c)));
  }
}

}  // namespace bc
