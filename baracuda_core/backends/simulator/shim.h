// CUDA's built-ins, for g++. Twins of the inline PTX are in include/ptx/, and shared_variables.py
// rewrites `__shared__`.
#pragma once

#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __maxnreg__(count)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define memcpy __builtin_memcpy
#define SIM_UNCHECKED __attribute__((no_sanitize("kernel-address")))

#include "libm.h"

using size_t = unsigned long;
constexpr int warpSize = 32;

template <class A, class B>
auto min(A a, B b) {
  return a < b ? a : b;
}
template <class A, class B>
auto max(A a, B b) {
  return a > b ? a : b;
}
template <class T>
T __ldg(const T* address) {
  return *address;
}

inline void __syncthreads() { sim::block_barrier(false); }
inline int __syncthreads_count(bool predicate) { return sim::block_barrier(predicate); }
inline int __syncthreads_or(bool predicate) { return sim::block_barrier(predicate) != 0; }
inline int __syncthreads_and(bool predicate) { return sim::block_barrier(!predicate) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { sim::exchange(mask, nullptr, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) { sim::sleep(); }

namespace sim {

template <class T>
T& opaque(T& variable) {
  T* address = __builtin_addressof(variable);
  asm("" : "+r"(address));
  return *address;
}

template <class T>
SIM_UNCHECKED T of_lane(const Exchanged& all, int lane) {
  if (!(all.present >> lane & 1)) fail("a shuffle reads lane %d, which takes no part in it", lane);
  T value;
  memcpy(&value, all.lanes[lane], sizeof value);
  return value;
}

template <class T>
T shuffle(unsigned mask, T value, int source, int width) {
  const Exchanged& all = exchange(mask, &value, sizeof value);
  return source >= 0 && source / width == lane() / width ? of_lane<T>(all, source) : value;
}

template <class T>
unsigned lanes_where(unsigned mask, T value, T wanted) {
  const Exchanged& all = exchange(mask, &value, sizeof value);
  unsigned found = 0;
  for (int lane = 0; lane < 32; ++lane)
    if (all.present >> lane & 1 && of_lane<T>(all, lane) == wanted) found |= 1u << lane;
  return found;
}

template <class T>
SIM_UNCHECKED T atomic(T* address, auto update) {
  check_access(address, sizeof(T), kAtomic);
  T old = *address;
  *address = update(old);
  return old;
}

template <class T>
struct Same {
  using type = T;
};

}  // namespace sim

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return sim::shuffle(mask, value, (sim::lane() & -width) + (lane & (width - 1)), width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  return sim::shuffle(mask, value, sim::lane() ^ bits, width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  return sim::shuffle(mask, value, sim::lane() - delta, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  return sim::shuffle(mask, value, sim::lane() + delta, width);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return sim::lanes_where(mask, vote, true);
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }
inline bool __all_sync(unsigned mask, bool vote) { return !__ballot_sync(mask, !vote); }
template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return sim::lanes_where(mask, value, value);
}

#define SIM_ATOMIC(name, result)                                \
  template <class T>                                            \
  T name(T* address, typename sim::Same<T>::type value) {       \
    return sim::atomic(address, [=](T old) { return result; }); \
  }
SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
SIM_ATOMIC(atomicMax, old > value ? old : value)
SIM_ATOMIC(atomicMin, old < value ? old : value)
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicAnd, old& value)
SIM_ATOMIC(atomicExch, value)
template <class T>
T atomicCAS(T* address, typename sim::Same<T>::type expected, typename sim::Same<T>::type value) {
  return sim::atomic(address, [=](T old) { return old == expected ? value : old; });
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

namespace sim {

template <class T>
constexpr char kKind = __is_class(T) ? 's' : 'i';
template <class T>
constexpr char kKind<T*> = 'p';
template <>
constexpr char kKind<float> = 'f';
template <>
constexpr char kKind<double> = 'f';

template <int... I>
struct Indices {};

template <class... A, int... I>
SIM_UNCHECKED void unpack(void (*kernel)(A...), void** parameters, Indices<I...>) {
  auto copy = []<class T>(Same<T>, void* from) SIM_UNCHECKED {
    T value;
    memcpy(&value, from, sizeof value);
    return value;
  };
  kernel(copy(Same<A>(), parameters[I])...);
}

template <auto Kernel, class... A>
constexpr Entry entry(void (*)(A...)) {
  auto run = [](void** parameters) {
    unpack(Kernel, parameters, Indices<__integer_pack(int(sizeof...(A)))...>());
  };
  return {run, __ehdr_start, __bss_start, _end, sizeof...(A), {sizeof(A)...}, {kKind<A>...}};
}

}  // namespace sim
