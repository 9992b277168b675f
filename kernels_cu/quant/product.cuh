// x @ W^T on mma.sync, for a quantised W of any format: a block's tiles of outputs, for up to 64
// rows of x. Every warp both fills the pipeline and decodes. Warps along K, and the blocks of a
// cluster, each sum a share of the inputs, and the shares are added in a fixed order.
#pragma once

#include <collective.cuh>

#include "../tile/accumulator.cuh"
#include "../tile/pipeline.cuh"
#include "staging.cuh"

namespace bc {

// A warp's sums, on tensor cores. Weights are the 16 rows of a product and x its 8 columns, so each
// decoded weight serves Rows / 8 products. The sums of rows that are not live are never read.
template <class T, int Rows>
struct Sums : tile::Accumulator<f32, 1, ceil_div(Rows, 8) * 8> {
  BC_INLINE void add(const auto& runs, const u8* x, u32 place, i32 rows) {
    const Pairs low = runs[0].template pairs<T>(), high = runs[1].template pairs<T>();
    const u32 row = least<u32>(threadIdx.x % kWarp / 4, Rows > 8 ? 7 : rows - 1);
    BC_UNROLL for (int j = 0; j < Sums::kColumns / 8; ++j) {
      const u8* eight = x + 8 * j * DenseRow<T>::kBytes;
      const auto b = bit_cast<Pairs>(DenseRow<T>::load_run(eight, row, place));
      BC_UNROLL for (int i = 0; i < 8; i += 2) {
        ptx::mma<T>(this->piece(0, j), {low[i], high[i], low[i + 1], high[i + 1]}, b[i], b[i + 1]);
      }
    }
  }

  // Calls `take(row, h, sum)` in the lane that holds each sum.
  BC_INLINE void each(auto take) const {
    BC_UNROLL for (int i = 0; i < Sums::kColumns / 2; ++i) {
      take(Sums::column(i), i / 2 % 2, this->values[0][i]);
    }
  }
};

// f32 is multiplied as it is, by exact weights. A lane sums its own inputs.
template <int Rows>
struct Sums<f32, Rows> {
  f32 sums[Rows][2];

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

// What the planner asks of a block. Rows, a power of two, is the most rows of x. Splits blocks, a
// cluster, share a tile, and each takes at most Steps along K, unless that is as many as the
// Stages.
template <class Warps, int Rows, int Splits, int Steps, int Budget, int Stages = 4>
struct Request {
  static constexpr int kRows = Rows, kSplits = Splits;
  static constexpr int kOutputs = Warps::kOutputs, kThreads = Warps::kThreads;
};

// The block multiplies by Matrices of one shape in turn: one, or the two of a gated layer.
template <class Format, class T, int Matrices, class Request>
struct Product;

template <class Format, class T, int Matrices, class Warps, int Rows, int Splits, int Steps,
          int Budget, int Stages>
struct Product<Format, T, Matrices, Request<Warps, Rows, Splits, Steps, Budget, Stages>> {
  using Tiling = Warps;
  using Matrix = typename Format::Matrix;
  using X = DenseRow<T>;
  using Totals = Sums<T, Rows>;
  static constexpr int kThreads = Tiling::kThreads, kStride = Splits * Tiling::kDepth;
  static constexpr int kRows = Rows;
  static constexpr int kLines = Rows > 2 ? Rows : 2;  // so that one row and two fit alike

  struct alignas(128) Stage {
    u8 bytes[Format::template kStageBytes<Tiling>];
  };
  using Inputs = u8[Steps < Stages ? Steps : Stages][Tiling::kAlong][kLines * X::kBytes];
  using Shares = f32[kLines][Tiling::kAlong][Matrices][Tiling::kOutputs + 4];
  struct Apart {
    Inputs x;
    Shares shares;
  };
  // With more than 8 rows the shares take x's place, so the block must have only one tile.
  union Together {
    Inputs x;
    Shares shares;
  };
  struct Storage {
    tile::Pipeline<Stage, Stages> pipeline;
    alignas(128) If<(Rows > 8), Together, Apart> dense;
    alignas(16) u8 table[Format::template kTableBytes<T> + 1];
  };

  // The nearest product that the Budget has room for. It gives up stages, then warps along K, which
  // must exit, then rows.
  template <class Other, int Fewer, int Longer, int Count>
  using Instead =
      Product<Format, T, Matrices, Request<Other, Fewer, Splits, Longer, Budget, Count>>;
  static auto fitted() {
    using Half = bc::Tiling<Tiling::kDown, (Tiling::kAlong + 1) / 2, Tiling::kBulk>;
    if constexpr (sizeof(Storage) <= Budget) {
      return Product();
    } else if constexpr (Stages > 2) {
      return Instead<Tiling, Rows, Steps, Stages - 1>::fitted();
    } else if constexpr (Tiling::kAlong > 1) {
      return Instead<Half, Rows, 2 * Steps, 4>::fitted();
    } else {
      static_assert(Rows > 2);
      return Instead<Tiling, Rows / 2, Steps, 4>::fitted();
    }
  }

  Array<Matrix, Matrices> matrices;
  i32 first;             // output
  i32 apart = kOneTile;  // the first outputs of the block's tiles
  u32 turn = 0;

  // A place in the block's walk: along K, then through the matrices, then through its tiles.
  struct Step {
    i32 n, k, matrix;
    u32 turn;
  };

  static BC_INLINE Storage& shared() { return *ptx::dynamic_shared<Storage>(); }
  static BC_INLINE u32 rank() { return blockIdx.x % Splits; }
  static BC_INLINE i32 first_input() { return rank() * Tiling::kDepth; }
  BC_INLINE i32 outputs() const { return matrices[0].n; }
  BC_INLINE i32 inputs() const { return matrices[0].k; }

  BC_INLINE Step start() const { return {first, first_input(), 0, turn}; }
  BC_INLINE bool is_live(const Step& step) const { return step.n < outputs() && step.k < inputs(); }

  BC_INLINE void advance(Step& step) const {
    ++step.turn;
    if ((step.k += kStride) < inputs()) return;
    step.k = first_input();
    if (Matrices > 1 && (step.matrix ^= 1)) return;
    step.n += apart;
  }

  static BC_INLINE Tile<Tiling> tile(i32 n, i32 k, const Stage& stage) {
    return {n, k, const_cast<u8*>(stage.bytes), shared().table};
  }

  // x follows the weights' stages or, if those would hold all of it, is fetched once and stays.
  BC_INLINE bool x_stays() const { return inputs() <= Stages * kStride; }
  BC_INLINE u8* staged_x(i32 k, u32 turn) const {
    return shared().dense.x[x_stays() ? u32(k) / kStride : turn % Stages][Tiling::along()];
  }

  BC_INLINE void fetch_weights(const Step& step, const Stage& stage, auto copy) const {
    const Matrix matrix = Matrices > 1 && step.matrix ? matrices[Matrices - 1] : matrices[0];
    Format::fetch(matrix, tile(step.n, step.k, stage), copy);
  }

  // Starts the weights of the first steps on their way to L2.
  BC_INLINE void prefetch(u32 count) const {
    _Pragma("unroll 1") for (Step step = start(); step.turn < count && is_live(step);
                             advance(step)) {
      fetch_weights(step, *ptx::dynamic_shared<Stage>(), ToCache());
    }
  }

  BC_INLINE void fetch(Step& step, i32 rows, auto row_of) const {
    if (!is_live(step)) return;
    auto& stage = shared().pipeline.acquire(step.turn);
    ptx::Barrier& full = shared().pipeline.full(step.turn);
    fetch_weights(step, stage, ToShared{&full});
    if (!x_stays() || (step.n == first && !step.matrix)) {
      const i32 k = step.k + Tiling::along() * kWarpDepth;
      _Pragma("unroll 1") for (i32 row = Tiling::down(); row < rows; row += Tiling::kDown) {
        X::each_chunk([&](i32 input) {
          ptx::copy_async(staged_x(step.k, step.turn) + X::offset(row, input),
                          row_of(row) + (k + input), k + input < inputs());
        });
      }
    }
    full.arrive_after_copies();
    advance(step);
  }

  // Once, before any `run`.
  static BC_INLINE void init() {
    constexpr int kBulkCopies = Tiling::kBulk ? Format::template kBulkCopies<Tiling> : 0;
    if (threadIdx.x == 0) {
      shared().pipeline.init(kThreads + kBulkCopies, kThreads / kWarp);
      ptx::publish_barriers();
    }
    __syncthreads();
  }

  // For up to Most `rows`. `row_of(row)` is the address of one, on 16 bytes. `store(row, output,
  // sums)` is handed each result once, as an Array<f32, Matrices>.
  template <int Most>
  BC_INLINE void run(i32 rows, auto row_of, auto store) {
    if constexpr (Most <= Rows) {
      multiply(rows, row_of, store);
    } else {
      _Pragma("unroll 1") for (i32 top = 0; top < rows; top += Rows) {
        multiply(
            least(rows - top, Rows), [&](i32 row) { return row_of(top + row); },
            [&](i32 row, i32 output, auto sums) { store(top + row, output, sums); });
        __syncthreads();
      }
    }
  }

  BC_INLINE void multiply(i32 rows, auto row_of, auto store) {
    auto& pipeline = shared().pipeline;
    Step ahead = start();
    _Pragma("unroll 1") for (int i = 0; i < Stages - 1; ++i) fetch(ahead, rows, row_of);
    Format::template prepare<T>(matrices[0], Tile<Tiling>{0, 0, nullptr, shared().table});
    if constexpr (Format::template kTableBytes<T> != 0) __syncthreads();
    _Pragma("unroll 1") for (i32 n = first; n < outputs(); n += Rows > 8 ? kOneTile : apart) {
      Totals sums[Matrices] = {};
      BC_UNROLL for (int m = 0; m < Matrices; ++m) {
        _Pragma("unroll 1") for (i32 k = first_input(); k < inputs(); k += kStride, ++turn) {
          fetch(ahead, rows, row_of);
          const Stage& stage = pipeline.wait(turn);
          if (k + i32(Tiling::along()) * kWarpDepth < inputs()) {
            BC_UNROLL for (int r = 0; r < 4; ++r) {
              sums[m].add(Format::runs(matrices[m], tile(n, k, stage), r), staged_x(k, turn),
                          Format::place(Tiling::t(), r), rows);
            }
          }
          pipeline.release(turn);
        }
      }
      finish(n, rows, sums, store);
    }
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

  BC_INLINE void finish(i32 n, i32 rows, const Totals (&sums)[Matrices], auto store) const {
    auto& shares = shared().dense.shares;
    if (Rows > 8 || n != first) __syncthreads();  // x is read, and so are the last tile's shares
    BC_UNROLL for (int m = 0; m < Matrices; ++m) {
      sums[m].each([&](i32 row, int h, f32 sum) {
        const u32 output = Format::output_of(Tiling::down(), Tiling::g(), h);
        if (row < rows) shares[row][Tiling::along()][m][output] = sum;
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
          totals[m] += read(&shares[row][j % Tiling::kAlong][m][output], j / Tiling::kAlong);
        }
      }
      if (n + output < outputs()) store(row, n + output, totals);
    }
    if constexpr (Splits > 1) meet();  // no block goes on while another reads it
  }
};

template <class Format, class T, int Matrices, class Request>
using FittedProduct = decltype(Product<Format, T, Matrices, Request>::fitted());

}  // namespace bc
