#pragma once

#include <dtypes.cuh>

namespace bc {

// A parameter that is the same throughout a row or a tensor: one number for all, or an element of a
// vector for each.
template <class T, class Seen>
struct Uniform {
  const T* address;
  i64 stride;
  If<kSame<Seen, i64>, i64, f64> value;
  BC_INLINE Seen of(i64 number) const {
    return address ? convert<Seen>(address[number * stride]) : Seen(value);
  }
};

}  // namespace bc
