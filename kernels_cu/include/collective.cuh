// Reductions across a warp, a block and a cluster, each built on the one before. `combine` must be
// commutative; every thread of the group then ends with the same bits.
#pragma once

#include <base.cuh>
#include <ptx/shared.cuh>

namespace bc {

// Applies a word-sized move, such as a shuffle, to each word of a value.
template <class T, class Move>
BC_INLINE T move_words(const T& value, Move move) {
  constexpr int kWords = (sizeof(T) + 3) / 4;
  u32 words[kWords] = {};
  memcpy(words, &value, sizeof(T));
  BC_UNROLL for (int i = 0; i < kWords; ++i) words[i] = move(words[i], i);
  T moved;
  memcpy(&moved, words, sizeof(T));
  return moved;
}

template <class T>
BC_INLINE T shuffle(const T& value, int lane) {
  return move_words(value, [=](u32 word, int) { return __shfl_sync(kAllLanes, word, lane); });
}

template <class T>
BC_INLINE T shuffle_xor(const T& value, int mask) {
  return move_words(value, [=](u32 word, int) { return __shfl_xor_sync(kAllLanes, word, mask); });
}

template <class T>
BC_INLINE T shuffle_up(const T& value, int delta) {
  return move_words(value, [=](u32 word, int) { return __shfl_up_sync(kAllLanes, word, delta); });
}

struct Plus {
  template <class T>
  BC_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

// Over aligned groups of `lanes`, a power of two. The whole warp must call it. `combine` may know a
// shorter way than pair by pair.
template <class T, class Combine>
BC_INLINE T warp_reduce(T value, Combine combine, int lanes = kWarp) {
  if constexpr (requires { combine.across(value, lanes); }) {
    return combine.across(value, lanes);
  } else {
    BC_UNROLL for (int mask = kWarp / 2; mask; mask /= 2) {
      if (mask < lanes) value = combine(value, shuffle_xor(value, mask));
    }
    return value;
  }
}

// Over aligned groups of `threads`, a power of two, in a one-dimensional block. The whole block
// must call it.
template <class T, class Combine>
BC_INLINE T block_reduce(T value, Combine combine, int threads) {
  value = warp_reduce(value, combine, threads);
  if (threads <= kWarp) return value;
  __shared__ T of_warp[kWarp];
  int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, warps = threads / kWarp;
  if (lane == 0) of_warp[warp] = value;
  __syncthreads();
  value = of_warp[(warp & -warps) + (lane & (warps - 1))];
  __syncthreads();  // the next call writes of_warp again
  return warp_reduce(value, combine, warps);
}

// Over a whole block of any number of warps.
template <int Warps, class T, class Combine>
BC_INLINE T whole_block_reduce(T value, Combine combine) {
  __shared__ T of_warp[Warps];
  const int lane = threadIdx.x % kWarp;
  value = warp_reduce(value, combine);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[lane < Warps ? lane : 0];
  __syncthreads();  // the next call writes of_warp again
  BC_UNROLL for (int mask = kWarp / 2; mask; mask /= 2) {
    if (mask >= Warps) continue;
    const T other = shuffle_xor(value, mask);
    if ((lane ^ mask) < Warps) value = combine(value, other);
  }
  return shuffle(value, 0);
}

// Over the Blocks of a cluster; `value` is the same throughout each block. The call leaves a
// barrier open: ptx::cluster_wait() must come before the next call, and before the block exits,
// because other blocks may still be reading this one's shared memory.
template <int Blocks, class T, class Combine>
BC_INLINE T cluster_reduce(T value, Combine combine) {
  __shared__ u32 of_block[(sizeof(T) + 3) / 4];
  if (threadIdx.x == 0) move_words(value, [](u32 word, int i) { return of_block[i] = word; });
  ptx::cluster_arrive();
  ptx::cluster_wait();
  value = move_words(
      value, [](u32, int i) { return ptx::load_from_block(of_block + i, threadIdx.x % Blocks); });
  ptx::cluster_arrive();
  return warp_reduce(value, combine, Blocks);
}

}  // namespace bc
