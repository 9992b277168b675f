// Names that every kernel uses. No NVIDIA or standard header is included anywhere: each would add
// 0.1 to 2 s to every compile. Functions are device functions by default (NVRTC's -default-device).
#pragma once

#define BC_INLINE __forceinline__
#define BC_UNROLL _Pragma("unroll")

namespace bc {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

constexpr int kWarp = 32;
constexpr u32 kAllLanes = 0xffffffffu;

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool Condition, class A, class B>
struct Choose {
  using type = A;
};
template <class A, class B>
struct Choose<false, A, B> {
  using type = B;
};
template <bool Condition, class A, class B>
using If = typename Choose<Condition, A, B>::type;

// The unsigned integer of a size.
template <int Bytes>
using Word = If<Bytes == 1, u8, If<Bytes == 2, u16, If<Bytes == 4, u32, u64>>>;

template <class To, class From>
BC_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

struct Nothing {};

template <class T, int N>
struct Array {
  T items[N > 0 ? N : 1];
  BC_INLINE T& operator[](int i) { return items[i]; }
  BC_INLINE const T& operator[](int i) const { return items[i]; }
};

template <class... Ts>
struct Tuple {};
template <class T, class... Ts>
struct Tuple<T, Ts...> {
  T first;
  Tuple<Ts...> rest;
};

BC_INLINE Tuple<> tuple() { return {}; }
template <class T, class... Ts>
BC_INLINE Tuple<T, Ts...> tuple(T first, Ts... rest) {
  return {first, tuple(rest...)};
}

template <int K, class... Ts>
BC_INLINE auto get(const Tuple<Ts...>& items) {
  if constexpr (K == 0)
    return items.first;
  else
    return get<K - 1>(items.rest);
}

// A runtime parameter: a number, or a 0-d tensor that is read when the kernel runs.
template <class T>
struct Scalar {
  const T* address;
  T value;
  BC_INLINE T operator*() const { return address ? *address : value; }
};

// Reports bad data to the host, which raises it at a later call. The kernel makes the float results
// that the data feeds `poison()`, so that they never look valid in the meantime.
struct Fault {
  volatile i32* flag;
  i32 code;
  static BC_INLINE f32 poison() { return bit_cast<f32>(0x7fc00000); }
  BC_INLINE void raise(i64 value = 0) const {
    constexpr i64 kLimit = 0x7fffffff;
    flag[1] = value > kLimit ? kLimit : value < -kLimit ? -kLimit : value;
    __threadfence_system();
    flag[0] = code;
  }
};

}  // namespace bc
