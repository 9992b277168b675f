// A sum of products, as one product whose depth is theirs laid end to end.
#pragma once

#include "product.cuh"

namespace bc::tile {

// The first Depth of a step's operand.
template <class Tile, int Depth>
struct Shallow {
  static constexpr int kDepth = Depth, kChunk = Tile::kChunk;
  const Tile& tile;
  BC_INLINE auto matrix(u32 mn, u32 k) const { return tile.matrix(mn, k); }
};

// This term and More others, on wgmma. Each starts a new step, and a task's depth counts whole
// steps. The last step has zeros beyond LastDepth, as a low-rank term leaves it.
template <class Term, int More, int LastDepth>
struct ChainedMainloop : Term {
  Term more[More];
  i32 depths[More + 1];

  BC_INLINE void prefetch_maps() const {
    Term::prefetch_maps();
    BC_UNROLL for (const Term& term : more) term.prefetch_maps();
  }

  BC_INLINE void produce(auto& pipeline, Task task, u32 turn) const {
    BC_UNROLL for (int i = 0; i <= More; ++i) {
      const Term& term = i ? more[i - 1] : *static_cast<const Term*>(this);
      task.depth.count = depths[i];
      term.produce(pipeline, task, turn);
      turn += term.steps(task);
    }
  }

  template <bool>
  BC_INLINE void consume(auto& sums, auto& pipeline, const Task& task, u32 first, u32 top,
                         auto issued) const {
    static_assert(!Term::kCopies);
    using Mma = typename Term::Mma;
    const u32 last = first + uniform(this->steps(task)) - 1;
    u32 turn = first;
    _Pragma("unroll 1") do {
      const auto& stage = pipeline.wait(turn);
      Mma::multiply(sums, stage.a, top, stage.b, turn != first);
      Mma::template wait<1>(sums);
      if (turn != first) pipeline.release(turn - 1);
    }
    while (++turn != last);
    const auto& stage = pipeline.wait(last);
    Mma::multiply(sums, Shallow<decltype(stage.a), LastDepth>{stage.a}, top, stage.b);
    issued();
    Mma::template wait<1>(sums);
    pipeline.release(last - 1);
    Mma::template wait<0>(sums);
    pipeline.release(last);
  }
};

}  // namespace bc::tile
