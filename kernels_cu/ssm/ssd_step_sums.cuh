// What one part of a head's state, in one chunk, adds to the gradients of the steps.
//
// The gradient of step k's exponent, dt A, is the sum of all terms of the loss that pass through
// its decay: from an input before k to an output from k on. Summed so, and not as a difference of
// running sums, it is exact where the decay is strong, and A may magnify it.
#pragma once

#include "ssd.cuh"

namespace bc {

template <class Real>
struct alignas(16) StepSums {
  Real direct[kSteps];     // the gradient of dt as the factor of x
  Real onward[kSteps];     // the terms from each input to the state that leaves
  Real across[4][kSteps];  // all other terms through each step, by the warp that found them
};

}  // namespace bc
