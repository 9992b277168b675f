// W x^T on wgmma, for a quantised W of any format and dozens of rows of x or more.
//
// The product is transposed, so that weights are the register operand: each is decoded once for a
// whole tile of x's rows, and is never stored. While one batch of fragments is multiplied, a
// consumer decodes the next. Weights come by cp.async, 256 inputs at a step, and x by TMA in a ring
// of its own, whose stages are shallower where its tiles are tall.
#pragma once

#include "../tile/product.cuh"
#include "staging.cuh"

namespace bc {

template <class Format, class M, int Consumers, class X>
struct QuantizedMainloop {
  using Mma = M;
  using Sums = typename Mma::Sums;
  using Panel = typename X::Tile;
  using T = typename Panel::Element;
  using Strip = Tiling<4, 1>;  // the 64 outputs of one wgmma
  static constexpr int kStrips = Consumers, kFragments = kWarpDepth / 16;
  static constexpr int kPanels = Mma::kColumns <= 64 ? 4 : Mma::kColumns <= 128 ? 2 : 1;
  static constexpr int kParts = kWarpDepth / Panel::kDepth / kPanels;  // stages of x in a step
  // Fragments are read, and multiplied, so many at a time. Tall tiles have few registers to spare.
  static constexpr int kRead = 8, kBatch = kPanels > 1 ? kRead : 2;
  static constexpr u32 kEarlySteps = 2;
  static constexpr int kProducers = tile::kWarpgroup, kArrivals = kProducers;
  static constexpr int kProducerRegisters = 56;

  struct Weights {
    alignas(128) u8 strips[kStrips][ceil_div(Format::template kStageBytes<Strip>, 128) * 128];
  };
  struct Inputs {
    Panel panels[kPanels];
  };

  // Both rings hold about as many steps, but weights come from further away.
  template <int Room>
  struct Pipelines {
    static constexpr int kTableBytes = Format::template kTableBytes<T>;
    static constexpr int kRoom = Room - kTableBytes - 512, kStep = kParts * sizeof(Inputs);
    static constexpr int kLeastInputs = (kParts > 1 ? kParts : 2) * sizeof(Inputs);
    static constexpr int kBalanced = ceil_div<int>(kRoom, sizeof(Weights) + kStep);
    static constexpr int kMost = (kRoom - kLeastInputs) / int(sizeof(Weights));
    static constexpr int kWeights = kBalanced < kMost ? kBalanced : kMost;
    static constexpr int kInputs = (kRoom - kWeights * sizeof(Weights)) / sizeof(Inputs);
    // Weights are fetched this many steps ahead of x, so that the producers find both free at once.
    static constexpr int kLead = tile::most(kWeights - kInputs / kParts, 0);
    static_assert(kWeights >= 2);

    tile::Pipeline<Inputs, kInputs> inputs;
    tile::Pipeline<Weights, kWeights> weights;
    alignas(16) u8 table[tile::most(kTableBytes, 16)];

    BC_INLINE void init(u32 arrivals, u32 warps) {
      inputs.init(1, warps), weights.init(arrivals, warps);
    }
    BC_INLINE void drain(u32 turn) { weights.drain(turn); }
  };

  X x;
  typename Format::Matrix matrix;

  BC_INLINE void prefetch_maps() const { x.prefetch_maps(); }
  BC_INLINE u32 steps(const tile::Task& task) const {
    return ceil_div<u32>(task.depth.count, kWarpDepth);
  }

  // Starts the first weights on their way to L2, while the kernel before this one ends.
  BC_INLINE void prefetch(auto& pipelines, const tile::Task& task) const {
    _Pragma("unroll 1") for (u32 step = 0; step < least(steps(task), kEarlySteps); ++step) {
      fetch(reinterpret_cast<Weights&>(pipelines), task, step, ToCache());
    }
  }

  BC_INLINE void produce(auto& pipelines, const tile::Task& task, u32 turn) const {
    if (!steps(task)) return;
    const auto fetch_x = x.open(task, task.column, task.columns);
    const i32 count = steps(task);
    _Pragma("unroll 1") for (i32 step = -pipelines.kLead; step < count; ++step) {
      if (step >= 0 && tile::warp_in_group() == 0) {
        _Pragma("unroll 1") for (u32 part = kParts * step; part < kParts * (step + 1); ++part) {
          Inputs& stage = pipelines.inputs.acquire(kParts * turn + part);
          ptx::Barrier& full = pipelines.inputs.full(kParts * turn + part);
          const bool leader = ptx::elect_one();
          if (leader) full.arrive_expecting(sizeof stage);
          BC_UNROLL for (int i = 0; i < kPanels; ++i) {
            fetch_x(stage.panels[i], kPanels * part + i, full, leader);
          }
          __syncwarp();  // no lane falls a whole phase behind the leader
        }
      }
      if (const i32 ahead = step + pipelines.kLead; ahead < count) {
        fetch(pipelines.weights.acquire(turn + ahead), task, ahead, ToShared());
        pipelines.weights.full(turn + ahead).arrive_after_copies();
      }
    }
  }

  template <bool>
  BC_INLINE void consume(Sums& sums, auto& pipelines, const tile::Task& task, u32 first, u32 top,
                         auto) const {
    using All = Tiling<4 * Consumers, 1>;
    if (first == 0) {
      Format::template prepare<T>(matrix, Tile<All>{0, 0, nullptr, pipelines.table});
      if constexpr (Format::template kTableBytes<T> != 0) ptx::sync_named(1, All::kThreads);
    }
    const u32 end = first + tile::uniform(steps(task));
    const i32 n = tile::uniform(task.rows.first + task.row + top);
    i32 k = tile::uniform(task.depth.first);
    u32 turn = first, part = tile::uniform(kParts * first);
    ptx::pin(sums.values);
    _Pragma("unroll 1") do {
      u8* strip = const_cast<u8*>(pipelines.weights.wait(turn).strips[top / 64]);
      multiply(sums, pipelines, {n, k, strip, pipelines.table}, part, turn == first);
      pipelines.weights.release(turn);
      k += kWarpDepth;
    }
    while (++turn != end);
    Mma::template wait<0>(sums);
    pipelines.inputs.release(part - 1);
  }

 private:
  // Strips beyond the matrix are left as they are: their sums are never stored.
  BC_INLINE void fetch(Weights& stage, const tile::Task& task, u32 step, auto copy) const {
    const i32 n = task.rows.first + task.row, k = task.depth.first + step * kWarpDepth;
    _Pragma("unroll 1") for (int i = 0; i < kStrips && task.row + 64 * i < task.rows.count; ++i) {
      Format::fetch(matrix, Tile<Strip>{n + 64 * i, k, stage.strips[i]}, copy);
    }
  }

  // Several fragments are read together, so that they share the work on their scales.
  BC_INLINE auto read(const Tile<Strip>& tile, int first) const {
    if constexpr (requires { Format::fragment(matrix, tile, 0); }) {
      Array<decltype(Format::fragment(matrix, tile, 0)), kRead> runs;
      BC_UNROLL for (int j = 0; j < kRead; ++j) runs[j] = Format::fragment(matrix, tile, first + j);
      return runs;
    } else {
      return Format::template fragments<kRead>(matrix, tile, first);
    }
  }

  // One step.
  BC_INLINE void multiply(Sums& sums, auto& pipelines, Tile<Strip> tile, u32& part,
                          bool starts) const {
    constexpr int kOfPart = kFragments / kParts, kOfPanel = Panel::kDepth / 16;
    const Inputs* inputs;
    decltype(read(tile, 0)) runs;
    BC_UNROLL for (int first = 0; first < kFragments; first += kBatch) {
      if (first % kRead == 0) runs = read(tile, first);
      if (first % kOfPart == 0) inputs = &pipelines.inputs.wait(part);
      Quad fragments[kBatch];
      BC_UNROLL for (int j = 0; j < kBatch; ++j) {
        const auto& both = runs[first % kRead + j];
        const Pairs low = both[0].template pairs<T>(), high = both[1].template pairs<T>();
        fragments[j] = {low[0], high[0], low[1], high[1]};
        ptx::pin(fragments[j]);
      }
      ptx::wgmma_fence();
      BC_UNROLL for (int j = first; j < first + kBatch; ++j) {
        const Panel& panel = inputs->panels[j % kOfPart / kOfPanel];
        ptx::wgmma(sums.values[0], fragments[j - first], panel.matrix(0, j % kOfPanel * 16));
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
      if (first % kOfPart == 0) pipelines.inputs.release(part++ - 1, first || !starts);
    }
  }
};

}  // namespace bc
