// The ways in which values that meet at one place are combined.
//   identity<T>()            the result of no values
//   merge(a, b)              in registers
//   into(address, values)    atomically, in global memory
#pragma once

#include <math.cuh>
#include <ptx/global.cuh>

namespace bc {

// Of several values, any one stays.
struct Assign {
  template <class T, int N>
  static BC_INLINE void into(T* address, const Pack<T, N>& values) {
    store(address, values);
  }
};

struct Add {
  template <class T>
  static BC_INLINE T identity() {
    return T(0);
  }
  template <class T>
  static BC_INLINE T merge(T a, T b) {
    return a + b;
  }
  template <class T, int N>
  static BC_INLINE void into(T* address, const Pack<T, N>& values) {
    if constexpr (kComplex<T>) {
      into(&address->re, bit_cast<Pack<decltype(T::re), 2 * N>>(values));
    } else if constexpr (kSame<T, f32> && N == 4) {
      ptx::atomic_add_x4(address, values);
    } else {
      using Native = If<kSame<T, i64>, u64, T>;
      BC_UNROLL for (int i = 0; i < N; ++i) atomicAdd((Native*)address + i, Native(values[i]));
    }
  }
};

struct Multiply {
  template <class T>
  static BC_INLINE T identity() {
    return T(1);
  }
  template <class T>
  static BC_INLINE T merge(T a, T b) {
    return a * b;
  }
  template <class T>
  static BC_INLINE void into(T* address, const Pack<T, 1>& value) {
    using Bits = Word<sizeof(T)>;
    Bits seen = bit_cast<Bits>(T(1)), assumed;
    do {
      assumed = seen;
      seen = atomicCAS((Bits*)address, assumed, bit_cast<Bits>(bit_cast<T>(assumed) * value[0]));
    } while (seen != assumed);
  }
};

// NaN wins.
template <bool Greatest>
struct Extreme {
  template <class T>
  static BC_INLINE T identity() {
    return Greatest ? lowest<T>() : highest<T>();
  }
  template <class T>
  static BC_INLINE T merge(T a, T b) {
    return Greatest ? maximum(a, b) : minimum(a, b);
  }
  // Floats without the sign bit are ordered as signed integers, and those with it in reverse as
  // unsigned ones. A NaN lies beyond the infinity of its sign, so it is given the winning sign;
  // one that is in memory beforehand must have it too.
  template <class T>
  static BC_INLINE void into(T* address, const Pack<T, 1>& value) {
    using Unsigned = Word<sizeof(T)>;
    using Signed = If<kFloat<T>, If<sizeof(T) == 4, i32, i64>, T>;
    Signed bits = isnan(value[0]) ? Signed(~Unsigned(0) >> Greatest) : bit_cast<Signed>(value[0]);
    if (kFloat<T> && bits < 0)
      Greatest ? atomicMin((Unsigned*)address, bits) : atomicMax((Unsigned*)address, bits);
    else
      Greatest ? atomicMax((Signed*)address, bits) : atomicMin((Signed*)address, bits);
  }
};

// `scale` points to the factor, as a Scalar does, or is Nothing.
template <class T, int N, class Scale>
BC_INLINE Pack<T, N> scaled(Pack<T, N> values, const Scale& scale) {
  if constexpr (!kSame<Scale, Nothing>) {
    const T factor = convert<T>(*scale);
    BC_UNROLL for (int i = 0; i < N; ++i) values[i] = values[i] * factor;
  }
  return values;
}

}  // namespace bc
