// What the state-space kernels share.
#pragma once

#include <functions/special.cuh>
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

template <class T, int Rank>
struct Strided {
  T* data;
  Array<i64, Rank> strides;
  // The coordinates that are left out are 0.
  BC_INLINE T* at(auto... coordinates) const {
    return data + dot({{i64(coordinates)...}}, strides);
  }
};

// The sigmoid, for a result that is stored as T.
template <class T>
BC_INLINE Wide<T> logistic(Wide<T> x) {
  return kHalf<T> ? sigmoid_approx(x) : sigmoid(x);
}

}  // namespace bc
