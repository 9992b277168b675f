// What gradients.cu hands to channels.cu.
#pragma once

#include "rule.cuh"

namespace bc::delta {

// A chunk's five products, before any decay.
template <class R>
struct Undecayed {
  using T = typename R::Element;
  T reading[R::kSize][R::kDepth], recalling[R::kSize][R::kDepth], writing[R::kSize][R::kDepth];
  T d_scores[R::kSize][R::kSize], d_system[R::kSize][R::kSize];
};

}  // namespace bc::delta
