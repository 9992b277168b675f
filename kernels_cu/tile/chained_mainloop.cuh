// A sum of products, as one product whose depth is theirs laid end to end.
#pragma once

#include "product.cuh"

namespace bc::tile {

// This term and More others. Each starts a new step, and a task's depth counts whole steps.
template <class Term, int More>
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
};

}  // namespace bc::tile
