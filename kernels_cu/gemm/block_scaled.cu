// epilogue(a * b^T) for FP8 operands with a scale for each block of 128 along k, on sm_90a.
//
// A step is one block deep. Tensor cores sum it alone, and the threads scale that partial sum into
// float32 sums of their own.
#include "../tile/dense_mainloop.cuh"

namespace bc {
namespace tile {

// Scales at any strides. Offsets wrap, and those inside the tensor fit an i32.
struct StridedScales {
  const f32* data;
  u32 stride, step_stride;
};

// A tile of Codes with its scales, each of which covers Block of m or n. They are StridedScales,
// which one warp copies, or Boxes with a line for each step. Those suit a scale for every row,
// since so many cp.async would hold up the products by a tenth.
template <class Codes, int Block, class Scales>
struct ScaledLoader {
  // kRun neighbours share a scale, wherever the tile starts.
  static constexpr int kSide = Codes::Tile::kSide;
  static constexpr int kRun = (kSide | Block) & -(kSide | Block), kRuns = kSide / kRun;
  static constexpr bool kCopies = kSame<Scales, StridedScales>;
  static constexpr int kTmaBytes = Codes::kTmaBytes + !kCopies * kRuns * sizeof(f32);
  static_assert(Block == 1 || (kCopies && kRuns <= kWarp));
  struct alignas(1024) Tile : Codes::Tile {
    Array<f32, kRuns> scales;
  };
  Codes codes;
  Scales scales;

  BC_INLINE void prefetch_maps() const {
    codes.prefetch_maps();
    if constexpr (!kCopies) ptx::prefetch_map(scales.map);
  }

  BC_INLINE auto open(const Task& task, i32 first, i32 count) const {
    const i32 lane = threadIdx.x % kWarp, own = first + lane * kRun;
    const i32 steps_before = u32(task.depth.first) / Tile::kDepth;
    const auto fetch_codes = codes.open(task, first, count);
    return [=, this](Tile& tile, i32 step, ptx::Barrier& full, bool leads) {
      fetch_codes(tile, step, full, leads);
      if constexpr (kCopies) {
        const u32 start =
            u32(own) / Block * scales.stride + (steps_before + step) * scales.step_stride;
        BC_UNROLL for (int i = 0; i < kRuns; i += kWarp) {
          if (i + lane >= kRuns) break;
          const f32* from = scales.data + i32(start + i * scales.stride);
          ptx::copy_head_async<4>(&tile.scales[i + lane], from, own + i < count ? 4 : 0);
        }
      } else if (leads) {
        ptx::load_box(&tile.scales, scales.map, {first, steps_before + step}, full);
      }
    };
  }
};

// Steps go in chains, in which each is multiplied while the one before is scaled. That takes a
// second partial sum. A chain is unrolled and ends with a wait, since ptxas would serialise
// products that are in flight around a loop. Where a Chain is 1, only other consumers fill the
// gaps.
template <class M, class A, class B, int Chain>
struct BlockScaledMainloop : TwoOperands<A, B, kWarp> {
  using Mma = M;
  using Sums = typename Mma::Sums;
  static_assert(Chain == 1 || Sums::kBlocks == 1);

  template <bool Ragged>
  BC_INLINE void consume(Sums& sums, auto& pipeline, const Task& task, u32 turn, u32 top,
                         auto issued) const {
    const u32 end = turn + uniform(this->steps(task));
    Partial partials[2];
    if constexpr (Chain > 1) {
      _Pragma("unroll 1") while (end - turn >= Chain) {
        Scales scales = start(partials[0], pipeline.wait(turn), top, 0);
        BC_UNROLL for (int i = 1; i < Chain; ++i, ++turn) {
          const Scales next = start(partials[i % 2], pipeline.wait(turn + 1), top, 0);
          add<1>(sums.values[0], partials[1 - i % 2], scales);
          pipeline.release(turn);
          scales = next;
        }
        add<0>(sums.values[0], partials[1 - Chain % 2], scales);
        pipeline.release(turn++);
      }
    }
    _Pragma("unroll 1") for (; turn != end; ++turn) {
      const auto& stage = pipeline.wait(turn);
      BC_UNROLL for (int block = 0; block < Sums::kBlocks; ++block) {
        add<0>(sums.values[block], partials[0], start(partials[0], stage, top, block));
      }
      pipeline.release(turn);
    }
    issued();
  }

 private:
  using Partial = f32[Sums::kColumns / 2];
  // A scale for each column would take too many registers to be read ahead.
  struct Scales {
    f32 of_rows[2];
    If<B::kRun == 1, const f32*, Array<f32, B::kRuns>> of_columns;
  };

  static BC_INLINE Scales start(Partial& partial, const auto& stage, u32 top, int block) {
    const auto& [a, b] = stage;
    ptx::pin(partial);
    ptx::wgmma_fence();
    BC_UNROLL for (int k = 0; k < A::Tile::kDepth; k += 2 * A::Tile::kChunk) {
      ptx::wgmma(partial, a.matrix(top + 64 * block, k), b.matrix(0, k), k > 0);
    }
    ptx::wgmma_commit();
    const u32 row = top + Mma::row(block) + Sums::row(0);
    const f32 upper = a.scales[row / A::kRun];
    const f32 lower = A::kRun == 1 ? a.scales[row + 8] : upper;
    if constexpr (B::kRun == 1)
      return {{upper, lower}, b.scales.items};
    else
      return {{upper, lower}, b.scales};
  }

  template <int Pending>
  static BC_INLINE void add(Partial& sums, Partial& partial, const Scales& scales) {
    ptx::wgmma_wait<Pending>(partial);
    BC_UNROLL for (int j = 0; j < Sums::kColumns / 8; ++j) {
      Pack<f32, 2> pair;
      if constexpr (B::kRun == 1)
        pair = load<2>(scales.of_columns + Sums::column(4 * j));
      else
        pair = splat<2>(scales.of_columns[8 * j / B::kRun]);
      BC_UNROLL for (int i = 0; i < 4; ++i) {
        sums[4 * j + i] += partial[4 * j + i] * (scales.of_rows[i / 2] * pair[i % 2]);
      }
    }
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
