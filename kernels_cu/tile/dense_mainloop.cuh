// The mainloop of a * b^T, for operands that tensor cores take as they are.
#pragma once

#include "product.cuh"

namespace bc::tile {

// The producer's half of a mainloop whose stages hold a tile from each of two loaders.
template <class A, class B, int Copiers = kWarpgroup>
struct TwoOperands {
  struct Stage {
    typename A::Tile a;
    typename B::Tile b;
  };
  static constexpr bool kCopies = A::kCopies || B::kCopies;
  static constexpr int kTmaBytes = A::kTmaBytes + B::kTmaBytes;
  static constexpr int kProducers = kCopies ? Copiers : kWarp;
  static constexpr int kArrivals = kCopies * Copiers + (kTmaBytes > 0);
  static constexpr int kProducerRegisters = kProducers > kWarp ? 72 : 40;
  A a;
  B b;

  BC_INLINE void prefetch_maps() const { a.prefetch_maps(), b.prefetch_maps(); }
  BC_INLINE u32 steps(const Task& task) const {
    return ceil_div<u32>(task.depth.count, A::Tile::kDepth);
  }

  BC_INLINE void produce(auto& pipeline, const Task& task, u32 turn) const {
    auto fetch_a = a.open(task, task.row, task.rows.count);
    const auto fetch_b = b.open(task, task.column, task.columns);
    const bool first_warp = kProducers == kWarp || !uniform(warp_in_group());
    _Pragma("unroll 1") for (u32 step = 0; step < steps(task); ++step, ++turn) {
      Stage& stage = pipeline.acquire(turn);
      ptx::Barrier& full = pipeline.full(turn);
      const bool leader = kTmaBytes && first_warp && ptx::elect_one();
      if (leader) full.arrive_expecting(kTmaBytes);
      // TMA goes first, so that the leader has one branch.
      if constexpr (!A::kCopies) fetch_a(stage.a, step, full, leader);
      fetch_b(stage.b, step, full, leader);
      if constexpr (A::kCopies) fetch_a(stage.a, step, full, leader);
      if constexpr (kCopies) ptx::reconverge(), full.arrive_after_copies();
    }
  }
};

template <class M, class A, class B>
struct DenseMainloop : TwoOperands<A, B> {
  using Mma = M;
  using Sums = typename Mma::Sums;
  static constexpr bool kOverwrites = true;
  static constexpr int kProducerRegisters =
      sizeof(Sums) > 128 * 4 ? 40 : TwoOperands<A, B>::kProducerRegisters;

  // At a group's ragged end, a consumer leaves out the half of its rows, or all, that lie outside.
  template <bool Ragged>
  BC_INLINE void consume(Sums& sums, auto& pipeline, const Task& task, u32 turn, u32 top,
                         auto issued) const {
    const u32 end = turn + uniform(this->steps(task));
    if constexpr (Ragged) {
      const i32 rows = uniform(task.rows.count - task.row - top);
      if (rows <= 0) return multiply<0>(sums, pipeline, turn, end, top, issued);
      if constexpr (Sums::kBlocks % 2 == 0) {
        if (rows <= Mma::kRows / 2)
          return multiply<Sums::kBlocks / 2>(sums, pipeline, turn, end, top, issued);
      }
    }
    multiply<Sums::kBlocks>(sums, pipeline, turn, end, top, issued);
  }

 private:
  // An asynchronous step runs on while the next one starts, so its stage is released a turn late.
  template <int Blocks>
  static BC_INLINE void multiply(Sums& sums, auto& pipeline, u32 first, u32 end, u32 top,
                                 auto issued) {
    constexpr u32 kLag = Mma::kAsync && Blocks;
    if constexpr (!Mma::kAsync) sums.fill(0);
    u32 turn = first;
    _Pragma("unroll 1") do {
      const auto& stage = pipeline.wait(turn);
      if constexpr (kLag) {
        if constexpr (DenseMainloop::kCopies) ptx::fence_async_proxy();
        Mma::template multiply<Blocks>(sums, stage.a, top, stage.b, turn != first);
        Mma::template wait<1>(sums);
      } else if constexpr (Blocks) {
        Mma::template multiply<Blocks>(sums, stage.a, top, stage.b);
      }
      if (turn - first >= kLag) pipeline.release(turn - kLag);
    }
    while (++turn != end);
    issued();
    if constexpr (kLag) {
      Mma::template wait<0>(sums);
      pipeline.release(end - 1);
    }
  }
};

}  // namespace bc::tile
