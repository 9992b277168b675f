// Scans across a warp and a block, each built on the one before. `combine(earlier, later)` must be
// associative, and need not commute. The order of evaluation is fixed.
#pragma once

#include <collective.cuh>

namespace bc {

template <class T>
struct Scanned {
  T before;  // of the earlier members of the group
  T total;   // of them all
};

// Over aligned groups of `lanes`, among the lanes that are a multiple of `stride` apart. Both are
// powers of two. The whole warp must call it.
template <class T, class Combine>
BC_INLINE Scanned<T> warp_scan(T value, T identity, Combine combine, int lanes = kWarp,
                               int stride = 1) {
  if (stride >= lanes) return {identity, value};
  const int lane = threadIdx.x % kWarp, member = lane & (lanes - 1);
  BC_UNROLL for (int delta = 1; delta < kWarp; delta *= 2) {
    if (delta < stride || delta >= lanes) continue;
    T earlier = shuffle_up(value, delta);
    if (member >= delta) value = combine(earlier, value);
  }
  T before = shuffle_up(value, stride);
  return {member >= stride ? before : identity, shuffle(value, lane | (lanes - stride))};
}

// Over the warps in aligned groups of `threads`, a power of two, in a one-dimensional block.
// `value` is the same throughout each warp. The whole block must call it.
template <class T, class Combine>
BC_INLINE Scanned<T> scan_warps(T value, T identity, Combine combine, int threads) {
  if (threads <= kWarp) return {identity, value};
  __shared__ T of_warp[kWarp];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, warps = threads / kWarp;
  if (lane == 0) of_warp[warp] = value;
  __syncthreads();
  value = of_warp[(warp & -warps) + (lane & (warps - 1))];
  __syncthreads();  // the next call writes of_warp again
  Scanned<T> scanned = warp_scan(value, identity, combine, warps);
  return {shuffle(scanned.before, warp), scanned.total};
}

// Over aligned groups of `threads`, a power of two, in a one-dimensional block. The whole block
// must call it.
template <class T, class Combine>
BC_INLINE Scanned<T> block_scan(T value, T identity, Combine combine, int threads) {
  Scanned<T> lanes = warp_scan(value, identity, combine, threads < kWarp ? threads : kWarp);
  Scanned<T> warps = scan_warps(lanes.total, identity, combine, threads);
  return {combine(warps.before, lanes.before), warps.total};
}

// Down each column of a block of Threads, seen as rows of `width`, a power of two. The whole block
// must call it.
template <int Threads, class T, class Combine>
BC_INLINE Scanned<T> column_scan(T value, T identity, Combine combine, int width) {
  if (width == Threads) return {identity, value};
  __shared__ T of_thread[Threads];
  Scanned<T> own = warp_scan(value, identity, combine, kWarp, width);
  of_thread[threadIdx.x] = own.total;
  __syncthreads();
  const int band = width > kWarp ? width : kWarp;  // the threads whose rows are already combined
  T total = identity;
  for (int t = threadIdx.x & (band - 1); t < Threads; t += band) {
    if (t == threadIdx.x) own.before = combine(total, own.before);
    total = combine(total, of_thread[t]);
  }
  __syncthreads();  // the next call writes of_thread again
  return {own.before, total};
}

}  // namespace bc
