#pragma once

#include <pack.cuh>
#include <ptx/shared.cuh>

namespace bc::ptx {

enum class Bits : u8 {};

template <class T>
constexpr sim::Element kElement = kSame<T, f16>    ? sim::kF16
                                  : kSame<T, bf16> ? sim::kBf16
                                  : kSame<T, e4m3> ? sim::kE4m3
                                  : kSame<T, e5m2> ? sim::kE5m2
                                  : kSame<T, i8>   ? sim::kI8
                                  : kSame<T, Bits> ? sim::kBits
                                                   : sim::kU8;

template <class T, bool MnMajor = false, int Apart = 64>
struct SharedMatrix {
  const void* tile;
  u32 offset;

  SIM_UNCHECKED operator sim::Matrix() const {
    return {static_cast<const char*>(tile) + offset, kElement<T>, MnMajor, Apart};
  }
};

void pin(auto&) {}

inline void wgmma_fence() { sim::wgmma_fence(); }
inline void wgmma_commit() { sim::wgmma_commit(); }

template <int Pending>
void wgmma_wait(auto&...) {
  sim::wgmma_wait(Pending);
}

template <class T, bool AMn, int AApart, bool BMn, int BApart, int Count>
  requires kHalf<T>
SIM_UNCHECKED void wgmma(f32 (&d)[Count], SharedMatrix<T, AMn, AApart> a,
                         SharedMatrix<T, BMn, BApart> b, bool accumulates = true) {
  sim::wgmma({d, Count, accumulates, a, b});
}

template <class T, bool BMn, int BApart, int Count>
  requires kHalf<T>
SIM_UNCHECKED void wgmma(f32 (&d)[Count], const Pack<u32, 4>& a, SharedMatrix<T, BMn, BApart> b,
                         bool accumulates = true) {
  sim::wgmma({d, Count, accumulates, {nullptr, kElement<T>}, b, a.items});
}

template <int Pair, class T, int Count>
SIM_UNCHECKED void wgmma_sparse(f32 (&d)[Count], SharedMatrix<T> a, SharedMatrix<T> b,
                                u32 positions, bool accumulates = true) {
  sim::wgmma({d, Count, accumulates, a, b, nullptr, true, Pair, positions});
}

template <class Sum, class A, class B, int Count>
  requires(sizeof(A) == 1 && kSame<Sum, If<(kElement<A> < sim::kI8), f32, i32>>)
SIM_UNCHECKED void wgmma(Sum (&d)[Count], SharedMatrix<A> a, SharedMatrix<B> b,
                         bool accumulates = true) {
  sim::wgmma({d, Count, accumulates, a, b});
}

}  // namespace bc::ptx
