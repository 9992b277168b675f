// N neighbouring elements, moved with one instruction for each 16 bytes.
#pragma once

#include <dtypes.cuh>
#include <ptx/fp8.cuh>

namespace bc {

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T items[N];
  BC_INLINE T& operator[](int i) { return items[i]; }
  BC_INLINE const T& operator[](int i) const { return items[i]; }
};

// A pack of narrow elements is moved as words, or the compiler would split the access.
template <class T, int N>
using Words = If<(sizeof(T) * N < 4), Word<sizeof(T) * N>, Pack<u32, (sizeof(T) * N + 3) / 4>>;

template <int N, class T>
BC_INLINE Pack<T, N> load(const T* address) {
  return bit_cast<Pack<T, N>>(Words<T, N>(*reinterpret_cast<const Words<T, N>*>(address)));
}

template <class T, int N>
BC_INLINE void store(T* address, const Pack<T, N>& pack) {
  *reinterpret_cast<Words<T, N>*>(address) = bit_cast<Words<T, N>>(pack);
}

template <int N, class T>
BC_INLINE Pack<T, N> splat(T value) {
  Pack<T, N> pack;
  BC_UNROLL for (int i = 0; i < N; ++i) pack[i] = value;
  return pack;
}

// convert<To>(pack[i]). A bf16 in the high half of a word needs only a mask, and no shifts.
template <class To, class From, int N>
BC_INLINE To convert_element(const Pack<From, N>& pack, int i) {
  if constexpr (kSame<From, bf16> && kSame<To, f32> && N % 2 == 0) {
    const u32 pair = bit_cast<Pack<u32, N / 2>>(pack)[i / 2];
    return bit_cast<f32>(i % 2 ? pair & 0xffff0000u : pair << 16);
  } else {
    return convert<To>(pack[i]);
  }
}

template <class To, class From, int N>
BC_INLINE Pack<To, N> convert_pack(const Pack<From, N>& from) {
  if constexpr (kHalf<To> && kSame<From, f32> && N % 2 == 0) {
    Pack<u32, N / 2> pairs;
    BC_UNROLL for (int i = 0; i < N / 2; ++i) pairs[i] = To::pair(from[2 * i], from[2 * i + 1]);
    return bit_cast<Pack<To, N>>(pairs);
  } else if constexpr (kSame<To, e4m3> && kSame<From, f32> && N % 2 == 0) {
    Pack<u16, N / 2> pairs;
    BC_UNROLL for (int i = 0; i < N / 2; ++i) {
      pairs[i] = ptx::saturate_fp8x2<To>(from[2 * i], from[2 * i + 1]);
    }
    return bit_cast<Pack<To, N>>(pairs);
  } else {
    Pack<To, N> to;
    BC_UNROLL for (int i = 0; i < N; ++i) to[i] = convert_element<To>(from, i);
    return to;
  }
}

}  // namespace bc
