// x @ W^T for a quantised W of any format: a block's tiles of outputs, for up to 64 rows of x.
// Weights stream through a ring of stages. Warps along K, and the blocks of a cluster, each sum a
// share of the inputs, and the shares are added in a fixed order.
#pragma once

#include <collective.cuh>

#include "staging.cuh"

namespace bc {

// A warp's sums, on tensor cores. Weights are the 16 rows of a product and x its 8 columns, so each
// decoded weight serves Rows / 8 products. The sums of rows that are not live are never read.
template <class T, int Rows>
struct Sums {
  f32 sums[Rows / 8][4] = {};

  // The rows of x that shared memory has room for.
  static BC_INLINE i32 lines(i32 rows) { return Rows > 8 ? Rows : rows; }

  BC_INLINE void add(const auto& runs, const u8* x, u32 place, i32 rows) {
    const Pairs low = runs[0].template pairs<T>(), high = runs[1].template pairs<T>();
    const u32 row = least<u32>(threadIdx.x % kWarp / 4, lines(rows) - 1);
    BC_UNROLL for (int j = 0; j < Rows / 8; ++j) {
      const u8* eight = x + 8 * j * DenseRow<T>::kBytes;
      const auto b = bit_cast<Pairs>(DenseRow<T>::load_run(eight, row, place));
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

  static BC_INLINE i32 lines(i32) { return Rows; }

  BC_INLINE void add(const auto& runs, const u8* x, u32 place, i32) {
    const Values weights[2] = {runs[0].values(), runs[1].values()};
    BC_UNROLL for (int j = 0; j < Rows; ++j) {
      const Values b = DenseRow<f32>::load_run(x, j, place);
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

constexpr i32 kOneTile = 1 << 29;

// Rows is the most rows of x: a multiple of 8 for halves. Splits blocks, a cluster, share a tile.
// The block multiplies by Matrices of one shape in turn: one, or the two of a gated layer.
//
// Shared memory holds the stages' barriers, the format's table, the stages, x, and the shares. With
// more than 8 rows the shares take the stages' place, so the block must have only one tile.
template <class Format, class T, class Tiling, int Rows, int Stages, int Splits, int Matrices>
struct Product {
  using Matrix = typename Format::Matrix;
  using X = DenseRow<T>;
  using Totals = Sums<T, Rows>;
  static constexpr int kThreads = Tiling::kThreads, kStride = Splits * Tiling::kDepth;
  static constexpr int kTableAt = 128, kStagesAt = kTableAt + Format::template kTableBytes<T>;
  static constexpr int kStageBytes = ceil_div(Format::template kStageBytes<Tiling>, 128) * 128;
  static constexpr int kXAt = kStagesAt + Stages * kStageBytes;
  static constexpr int kSumPitch = Tiling::kOutputs + 4;

  Array<Matrix, Matrices> matrices;
  i32 first;  // output
  i32 rows;
  i32 apart = kOneTile;  // the first outputs of the block's tiles

  // A place in the block's walk: along K, then through the matrices, then through its tiles.
  struct Step {
    i32 n, k, matrix;
    u32 count;
  };

  static BC_INLINE u8* shared() { return ptx::dynamic_shared<u8>(); }
  static BC_INLINE ptx::Barrier* barrier(u32 slot) {
    return ptx::dynamic_shared<ptx::Barrier>() + slot;
  }
  static BC_INLINE u32 rank() { return blockIdx.x % Splits; }
  static BC_INLINE i32 first_input() { return rank() * Tiling::kDepth; }
  BC_INLINE i32 outputs() const { return matrices[0].n; }
  BC_INLINE i32 inputs() const { return matrices[0].k; }

  BC_INLINE Step start() const { return {first, first_input(), 0, 0}; }
  BC_INLINE bool is_live(const Step& step) const { return step.n < outputs() && step.k < inputs(); }

  BC_INLINE void advance(Step& step) const {
    ++step.count;
    if ((step.k += kStride) < inputs()) return;
    step.k = first_input();
    if (Matrices > 1 && (step.matrix ^= 1)) return;
    step.n += apart;
  }

  static BC_INLINE Tile<Tiling> tile(i32 n, i32 k, u32 slot) {
    return {n, k, shared() + kStagesAt + slot * kStageBytes, shared() + kTableAt};
  }

  // x has a ring of its own or, if that would hold all of it, is fetched once and stays.
  BC_INLINE u32 x_slots() const { return least<u32>(ceil_div<u32>(inputs(), kStride), Stages); }
  BC_INLINE bool x_stays() const { return inputs() <= Stages * kStride; }
  BC_INLINE u32 x_bytes() const { return Totals::lines(rows) * X::kBytes; }
  BC_INLINE u8* staged_x(i32 k, u32 slot) const {
    slot = x_stays() ? u32(k) / kStride : slot;
    return shared() + kXAt + (slot * Tiling::kAlong + Tiling::along()) * x_bytes();
  }

  BC_INLINE void fetch_weights(const Step& step, u32 slot, auto copy) const {
    const Matrix matrix = Matrices > 1 && step.matrix ? matrices[Matrices - 1] : matrices[0];
    Format::fetch(matrix, tile(step.n, step.k, slot), copy);
  }

  // Starts the weights of the first steps on their way to L2.
  BC_INLINE void prefetch(u32 count) const {
    _Pragma("unroll 1") for (Step step = start(); step.count < count && is_live(step);
                             advance(step)) {
      fetch_weights(step, 0, ToCache());
    }
  }

  BC_INLINE void fetch(Step& step, u32 slot, auto row_of) const {
    if (is_live(step)) {
      fetch_weights(step, slot, ToShared{barrier(slot)});
      if (!x_stays() || (step.n == first && !step.matrix)) {
        const i32 k = step.k + Tiling::along() * kWarpDepth;
        _Pragma("unroll 1") for (i32 row = Tiling::down(); row < rows; row += Tiling::kDown) {
          X::each_chunk([&](i32 input) {
            ptx::copy_async(staged_x(step.k, slot) + X::offset(row, input),
                            row_of(row) + (k + input), k + input < inputs());
          });
        }
      }
      advance(step);
    }
    ptx::commit_copies();
  }

  // `row_of(row)` is the address of a row of x, on 16 bytes. `store(row, output, sums)` is handed
  // each result once, as an Array<f32, Matrices>.
  BC_INLINE void run(auto row_of, auto store) const {
    if constexpr (Tiling::kBulk) {
      if (threadIdx.x < Stages) barrier(threadIdx.x)->init(Format::template kBulkCopies<Tiling>);
      ptx::publish_barriers();
      __syncthreads();
    }
    Step ahead = start();
    _Pragma("unroll 1") for (int slot = 0; slot < Stages - 1; ++slot) fetch(ahead, slot, row_of);
    Format::template prepare<T>(matrices[0], tile(0, 0, 0));
    u32 slot = 0, free = Stages - 1, phase = 0;
    _Pragma("unroll 1") for (i32 n = first; n < outputs(); n += Rows > 8 ? kOneTile : apart) {
      Totals sums[Matrices];
      BC_UNROLL for (int m = 0; m < Matrices; ++m) {
        _Pragma("unroll 1") for (i32 k = first_input(); k < inputs(); k += kStride) {
          ptx::wait_for_copies<Stages - 2>();
          __syncthreads();
          fetch(ahead, free, row_of);
          if constexpr (Tiling::kBulk) barrier(slot)->wait(phase);
          if (k + i32(Tiling::along()) * kWarpDepth < inputs()) {
            BC_UNROLL for (int r = 0; r < 4; ++r) {
              sums[m].add(Format::runs(matrices[m], tile(n, k, slot), r), staged_x(k, slot),
                          Format::place(Tiling::t(), r), rows);
            }
          }
          free = slot;
          if (++slot == Stages) slot = 0, ++phase;
        }
      }
      finish(n, sums, store);
    }
  }

  BC_INLINE f32* share(u32 warp, int m, u32 row, u32 output) const {
    u8* shares = shared() + (Rows > 8 ? kStagesAt : kXAt + x_slots() * Tiling::kAlong * x_bytes());
    return reinterpret_cast<f32*>(shares) +
           ((row * Tiling::kAlong + warp) * Matrices + m) * kSumPitch + output;
  }

  static BC_INLINE void meet() {
    if constexpr (Splits > 1) {
      ptx::cluster_arrive();
      ptx::cluster_wait();
    } else {
      __syncthreads();
    }
  }

  static BC_INLINE f32 read(const f32* share, u32 block) {
    if constexpr (Splits > 1)
      return bit_cast<f32>(ptx::load_from_block(reinterpret_cast<const u32*>(share), block));
    else
      return *share;
  }

  // The next tile's first barrier comes before its shares are written.
  BC_INLINE void finish(i32 n, const Totals (&sums)[Matrices], auto store) const {
    if constexpr (Rows > 8) __syncthreads();
    BC_UNROLL for (int m = 0; m < Matrices; ++m) {
      sums[m].each([&](i32 row, int h, f32 sum) {
        const u32 output = Format::output_of(Tiling::down(), Tiling::g(), h);
        if (row < rows) *share(Tiling::along(), m, row, output) = sum;
      });
    }
    meet();
    const u32 count = rows * Tiling::kOutputs;
    _Pragma("unroll 1") for (u32 i = rank() * kThreads + threadIdx.x; i < count;
                             i += Splits * kThreads) {
      const i32 row = i / Tiling::kOutputs, output = i % Tiling::kOutputs;
      Array<f32, Matrices> totals = {};
      BC_UNROLL for (int j = 0; j < Splits * Tiling::kAlong; ++j) {
        BC_UNROLL for (int m = 0; m < Matrices; ++m) {
          totals[m] += read(share(j % Tiling::kAlong, m, row, output), j / Tiling::kAlong);
        }
      }
      if (n + output < outputs()) store(row, n + output, totals);
    }
    if constexpr (Splits > 1) meet();  // no block goes on while another reads it
  }
};

}  // namespace bc
