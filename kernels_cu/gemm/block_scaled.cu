// epilogue(a * b^T) for FP8 operands with a scale for each block of 128 along k, on sm_90a.
//
// A step is one block deep. Tensor cores sum it alone, and the threads scale that into their float32
// sums while another consumer has the tensor cores.
#include "../tile/dense_mainloop.cuh"

namespace bc {
namespace tile {

// A tile of Codes, and its scales. Each of those covers Block of m or n, and they have any strides.
template <class Codes, int Block>
struct ScaledLoader {
  static constexpr int kSide = Codes::Tile::kSide, kTmaBytes = Codes::kTmaBytes;
  // So many neighbours share a scale, wherever the tile starts.
  static constexpr int kRun = (kSide | Block) & -(kSide | Block), kRuns = kSide / kRun;
  static constexpr bool kCopies = true;
  struct alignas(1024) Tile : Codes::Tile {
    Array<f32, kRuns> scales;
  };
  Codes codes;
  const f32* scales;
  i32 stride, step_stride;

  BC_INLINE void prefetch_maps() const { codes.prefetch_maps(); }

  BC_INLINE auto open(const Task& task, i32 first, i32 count) const {
    const u32 lane = threadIdx.x % kWarp;
    Array<i32, ceil_div(kRuns, kWarp)> offsets;  // past the end, those of the last scale
    BC_UNROLL for (int i = 0; i < kRuns; i += kWarp) {
      offsets[i / kWarp] = min(first + (i + lane) * kRun, u32(count - 1)) / Block * stride;
    }
    const i32 steps_before = task.depth.first / Tile::kDepth;
    const auto fetch_codes = codes.open(task, first, count);
    return [=, this](Tile& tile, i32 step, ptx::Barrier& full, bool leads) {
      fetch_codes(tile, step, full, leads);
      const f32* of_step = scales + (steps_before + step) * step_stride;
      BC_UNROLL for (int i = 0; i < kRuns; i += kWarp) {
        if (i + lane < kRuns)
          ptx::copy_head_async<4>(&tile.scales[i + lane], of_step + offsets[i / kWarp], 4);
      }
    };
  }
};

template <class M, class A, class B>
struct BlockScaledMainloop : TwoOperands<A, B, kWarp> {
  using Mma = M;
  using Sums = typename Mma::Sums;

  template <bool Ragged>
  BC_INLINE void consume(Sums& sums, auto& pipeline, const Task& task, u32 turn, u32 top,
                         auto issued) const {
    constexpr int kCount = Sums::kColumns / 2, kDepth = A::Tile::kDepth, kInstruction = 32;
    f32 partial[kCount];
    _Pragma("unroll 1") for (const u32 end = turn + uniform(this->steps(task)); turn != end; ++turn) {
      const auto& [a, b] = pipeline.wait(turn);
      BC_UNROLL for (int block = 0; block < Sums::kBlocks; ++block) {
        ptx::pin(partial);
        ptx::wgmma_fence();
        BC_UNROLL for (int k = 0; k < kDepth; k += kInstruction) {
          ptx::wgmma(partial, a.matrix(top + 64 * block, k), b.matrix(0, k), k > 0);
        }
        ptx::wgmma_commit();
        const u32 row = top + Mma::row(block) + Sums::row(0);
        const f32 of_rows[2] = {a.scales[row / A::kRun], a.scales[(row + 8) / A::kRun]};
        // A scale for each column would take too many registers to be read ahead.
        const If<B::kRun == 1, const decltype(b.scales)&, decltype(b.scales)> of_columns = b.scales;
        ptx::wgmma_wait<0>(partial);
        BC_UNROLL for (int i = 0; i < kCount; i += 2) {
          const f32 of_row = of_rows[A::kRun == 1 ? i / 2 % 2 : 0];
          Pack<f32, 2> pair;
          if constexpr (B::kRun == 1)
            pair = load<2>(&of_columns[Sums::column(i)]);
          else
            pair = splat<2>(of_columns[2 * i / 8 * 8 / B::kRun]);
          BC_UNROLL for (int j = 0; j < 2; ++j) {
            sums.values[block][i + j] += partial[i + j] * (of_row * pair[j]);
          }
        }
      }
      pipeline.release(turn);
    }
    issued();
  }
};

}  // namespace tile

template <class Formula, class Finish, class Roles, class Mainloop, class Scheduler,
          class... Operands>
__global__ void __launch_bounds__(Roles::kThreads, Roles::kBlocks)
    block_scaled_product(const __grid_constant__ Mainloop mainloop,
                         const __grid_constant__ Scheduler scheduler,
                         const __grid_constant__ Operands... operands) {
  tile::run_product<Formula, Finish, Roles>(mainloop, scheduler, operands...);
}

}  // namespace bc
