// x @ W^T for a quantised W of any format: one block's tile of outputs, for up to 64 rows of x.
// Weights and x stream through a ring of stages. Warps along K, and the blocks of a cluster, each
// sum a share of the inputs, and the shares are added in a fixed order.
#pragma once

#include <collective.cuh>

#include "tile.cuh"

namespace bc {

// A warp's sums, on tensor cores. Weights are the 16 rows of a product and x its 8 columns, so each
// decoded weight serves Rows / 8 products. Rows beyond the live ones repeat the last.
template <class T, int Rows>
struct Sums {
  f32 sums[Rows / 8][4] = {};

  BC_INLINE void add(const auto& runs, const u8* x, int pitch, i32 rows) {
    const Pairs low = runs[0].template pairs<T>(), high = runs[1].template pairs<T>();
    BC_UNROLL for (int j = 0; j < Rows / 8; ++j) {
      const i32 row = least<i32>(8 * j + threadIdx.x % kWarp / 4, rows - 1);
      const Pairs b = load<8>(reinterpret_cast<const u32*>(x + row * pitch));
      BC_UNROLL for (int i = 0; i < 8; i += 2) {
        ptx::mma<T>(sums[j], {low[i], high[i], low[i + 1], high[i + 1]}, b[i], b[i + 1]);
      }
    }
  }

  // Calls `take(row, h, sum)` in the lane that holds each sum.
  BC_INLINE void each(auto take) const {
    BC_UNROLL for (int i = 0; i < Rows / 2; ++i) {
      take(i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2, i / 2 % 2, sums[i / 4][i % 4]);
    }
  }
};

// f32 is multiplied as it is, by exact weights.
template <int Rows>
struct Sums<f32, Rows> {
  f32 sums[Rows][2] = {};

  BC_INLINE void add(const auto& runs, const u8* x, int pitch, i32 rows) {
    const Values weights[2] = {runs[0].values(), runs[1].values()};
    BC_UNROLL for (int j = 0; j < Rows; ++j) {
      const Values b = load<16>(reinterpret_cast<const f32*>(x + least(j, rows - 1) * pitch));
      BC_UNROLL for (int i = 0; i < 32; ++i) sums[j][i % 2] += weights[i % 2][i / 2] * b[i / 2];
    }
  }

  BC_INLINE void each(auto take) const {
    BC_UNROLL for (int i = 0; i < 2 * Rows; ++i) {
      const f32 sum = warp_reduce(sums[i / 2][i % 2], Plus(), 4);
      if (threadIdx.x % 4 == 0) take(i / 2, i % 2, sum);
    }
  }
};

// Rows is the most rows of x: a multiple of 8 for halves. Splits blocks, a cluster, share a tile.
// The block multiplies by Matrices of one shape in turn: one, or the two of a gated layer.
template <class Format, class T, class Tiling, int Rows, int Stages, int Splits, int Matrices>
struct Product {
  using Matrix = typename Format::Matrix;
  using X = DenseRow<Format, T>;
  static constexpr int kThreads = Tiling::kThreads;
  static constexpr int kTableBytes = Format::template kTableBytes<T>;
  static constexpr int kWeightBytes = Format::template kStageBytes<Tiling>;
  static constexpr int kSumPitch = Tiling::kOutputs + 4;

  Array<Matrix, Matrices> matrices;
  i32 first;  // output
  i32 rows;

  static BC_INLINE u32 rank() { return blockIdx.x % Splits; }

  // For each matrix. The blocks of a cluster take tiles along K in turn.
  BC_INLINE i32 steps() const {
    return (ceil_div<u32>(matrices[0].k, Tiling::kDepth) + Splits - 1 - rank()) / Splits;
  }

  BC_INLINE bool is_second(i32 step) const { return Matrices > 1 && step >= steps(); }
  BC_INLINE Matrix matrix(i32 step) const {
    return is_second(step) ? matrices[Matrices - 1] : matrices[0];
  }

  BC_INLINE Tile<Tiling> tile(i32 step, u32 slot) const {
    u8* shared = ptx::dynamic_shared<u8>();
    const u32 stage_bytes = kWeightBytes + Tiling::kAlong * rows * X::kPitch;
    const i32 k = ((is_second(step) ? step - steps() : step) * Splits + rank()) * Tiling::kDepth;
    return {first, k, shared + kTableBytes + slot * stage_bytes, shared};
  }

  BC_INLINE u8* staged_x(const Tile<Tiling>& tile) const {
    return tile.stage + kWeightBytes + Tiling::along() * rows * X::kPitch;
  }

  // Starts the weights of the first steps on their way to L2.
  BC_INLINE void prefetch(i32 count) const {
    _Pragma("unroll 1") for (i32 step = 0; step < least(count, Matrices * steps()); ++step) {
      Format::fetch(matrix(step), tile(step, 0), ToCache());
    }
  }

  BC_INLINE void fetch(i32 step, u32 slot, auto row_of) const {
    if (step < Matrices * steps()) {
      const Tile<Tiling> next = tile(step, slot);
      Format::fetch(matrix(step), next, ToShared());
      const i32 k = next.k + Tiling::along() * kWarpDepth;
      _Pragma("unroll 1") for (i32 row = Tiling::down(); row < rows; row += Tiling::kDown) {
        X::each_chunk([&](u32 offset, i32 input) {
          ptx::copy_async(staged_x(next) + row * X::kPitch + offset, row_of(row) + (k + input),
                          k + input < matrices[0].k);
        });
      }
    }
    ptx::commit_copies();
  }

  // `row_of(row)` is the address of a row of x, on 16 bytes. `store(row, output, sums)` is handed
  // each result once, as an Array<f32, Matrices>.
  BC_INLINE void run(auto row_of, auto store) const {
    _Pragma("unroll 1") for (int step = 0; step < Stages - 1; ++step) fetch(step, step, row_of);
    Format::template prepare<T>(matrices[0], tile(0, 0));
    Sums<T, Rows> sums[Matrices];
    u32 slot = 0, free = Stages - 1;
    BC_UNROLL for (int m = 0; m < Matrices; ++m) {
      _Pragma("unroll 1") for (i32 step = m * steps(); step < (m + 1) * steps(); ++step) {
        ptx::wait_for_copies<Stages - 2>();
        __syncthreads();
        fetch(step + Stages - 1, free, row_of);
        const Tile<Tiling> now = tile(step, slot);
        BC_UNROLL for (int r = 0; r < 4; ++r) {
          const u8* x = staged_x(now) + X::offset(Tiling::t(), r);
          sums[m].add(Format::runs(matrices[m], now, r), x, X::kPitch, rows);
        }
        free = slot;
        slot = slot + 1 == Stages ? 0 : slot + 1;
      }
    }
    ptx::wait_for_copies<0>();
    __syncthreads();  // the shares take the stages' place
    finish(sums, store);
  }

  BC_INLINE f32* share(u32 warp, int m, u32 row, u32 output) const {
    return ptx::dynamic_shared<f32>() + ((row * Tiling::kAlong + warp) * Matrices + m) * kSumPitch +
           output;
  }

  static BC_INLINE void meet() {
    if constexpr (Splits > 1) {
      ptx::cluster_arrive();
      ptx::cluster_wait();
    } else {
      __syncthreads();
    }
  }

  BC_INLINE void finish(const Sums<T, Rows> (&sums)[Matrices], auto store) const {
    BC_UNROLL for (int m = 0; m < Matrices; ++m) {
      sums[m].each([&](i32 row, int h, f32 sum) {
        const u32 output = Format::output_of(Tiling::down(), Tiling::g(), h);
        if (row < rows) *share(Tiling::along(), m, row, output) = sum;
      });
    }
    meet();
    _Pragma("unroll 1") for (u32 i = rank() * kThreads + threadIdx.x; i < rows * Tiling::kOutputs;
                             i += Splits * kThreads) {
      const i32 row = i / Tiling::kOutputs, output = i % Tiling::kOutputs;
      Array<f32, Matrices> totals = {};
      BC_UNROLL for (int j = 0; j < Splits * Tiling::kAlong * Matrices; ++j) {
        const f32* at = share(j / Matrices % Tiling::kAlong, j % Matrices, row, output);
        if constexpr (Splits > 1)
          totals[j % Matrices] += bit_cast<f32>(ptx::load_from_block(
              reinterpret_cast<const u32*>(at), j / Matrices / Tiling::kAlong));
        else
          totals[j % Matrices] += *at;
      }
      if (first + output < matrices[0].n) store(row, first + output, totals);
    }
    if constexpr (Splits > 1) meet();  // no block leaves while another reads it
  }
};

}  // namespace bc
