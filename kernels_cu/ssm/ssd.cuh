// Mamba-2 in chunks (Dao and Gu, Transformers are SSMs). With a the running sum of dt A in a chunk,
// e its last step, S the state that enters it and L[i][j] = exp(a[i] - a[j]) for j <= i, else 0:
//
//   y[i] = exp(a[i]) S C[i] + sum over j of (C[i] . B[j]) L[i][j] dt[j] x[j]
//   S'   = exp(a[e]) S + sum over j of L[e][j] dt[j] outer(x[j], B[j])
#pragma once

#include <ptx/overlap.cuh>
#include "chunks.cuh"

namespace bc {

// A chunk's steps, and the part of a head's size that is taken at once.
constexpr int kSteps = 64, kPart = 64;

// One head's steps in one chunk; past its count, dt is 0. A decay comes from a difference of
// exponents, which cancels, so they have twice the bits of T or more.
template <class T>
struct alignas(16) Steps {
  using Exponent = If<kHalf<T>, f32, f64>;
  Exponent exponents[kSteps];  // a, in base 2
  Wide<T> dt[kSteps];
  Wide<T> weights[kSteps];  // L[e][j] dt[j], to the precision of a state

  static BC_INLINE Wide<T> decay(Exponent exponent) {
    if constexpr (kSame<T, f64>)
      return exp2(exponent);
    else
      return ptx::exp2_approx(f32(exponent));
  }
  BC_INLINE Exponent total() const { return exponents[kSteps - 1]; }
};

// A result that is the sum of its parts, which different blocks write.
template <class T>
struct Parts {
  Heads<T> first;
  i64 stride;

  BC_INLINE Heads<T> operator[](i32 part) const {
    return {{first.lines.data + part * stride, first.lines.strides}, first.columns};
  }
};

}  // namespace bc
