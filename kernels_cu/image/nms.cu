// Non-maximum suppression of boxes that are sorted by falling score, in groups of 64.
#include <collective.cuh>
#include <math.cuh>
#include <pack.cuh>

namespace bc {

constexpr int kGroup = 64;
constexpr int kSweepThreads = 1024;

template <class Real>
BC_INLINE Real intersection_over_union(const Pack<Real, 4>& a, const Pack<Real, 4>& b) {
  auto overlap = [&](int d) {
    const Real high = a[d + 2] < b[d + 2] ? a[d + 2] : b[d + 2];
    return fmax(high - fmax(a[d], b[d]), Real(0));
  };
  const Real shared = overlap(0) * overlap(1);
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

// Bit j of overlaps[i][g] says that box i would suppress box j of group g. Only later boxes count,
// and the words of earlier groups are not written.
template <class Real>
__global__ void __launch_bounds__(kGroup) find_overlaps(const Pack<Real, 4>* boxes, i64 count,
                                                        i64 groups, Real threshold, u64* overlaps) {
  const i64 own = blockIdx.x / groups, other = blockIdx.x % groups, i = own * kGroup + threadIdx.x;
  if (other < own) return;
  __shared__ Pack<Real, 4> others[kGroup];
  const int size = count - other * kGroup < kGroup ? count - other * kGroup : kGroup;
  if (threadIdx.x < size) others[threadIdx.x] = boxes[other * kGroup + threadIdx.x];
  __syncthreads();
  if (i >= count) return;
  const Pack<Real, 4> box = boxes[i];
  u64 bits = 0;
  for (int j = own == other ? threadIdx.x + 1 : 0; j < size; ++j) {
    bits |= u64(intersection_over_union(box, others[j]) > threshold) << j;
  }
  overlaps[i * groups + other] = bits;
}

// One block settles the groups in turn. `suppressed` has a word for each, and starts as zeros.
__global__ void __launch_bounds__(kSweepThreads)
    sweep_overlaps(const u64* overlaps, i64 count, i64 groups, u64* suppressed, bool* kept) {
  constexpr int kSharers = 8, kShare = kGroup / kSharers;  // threads for a word, and rows for each
  __shared__ u64 within[kGroup], alive;
  const int t = threadIdx.x;
  for (i64 g = 0; g < groups; ++g) {
    const u64* rows = overlaps + g * kGroup * groups;
    const int size = count - g * kGroup < kGroup ? count - g * kGroup : kGroup;
    if (t < kGroup) within[t] = t < size ? rows[t * groups + g] : 0;
    __syncthreads();
    if (t == 0) {
      u64 bits = ~suppressed[g] & ~0ull >> (kGroup - size);
      BC_UNROLL for (int j = 0; j < kGroup; ++j) bits &= bits >> j & 1 ? ~within[j] : ~0ull;
      alive = bits;
    }
    __syncthreads();
    if (t < size) kept[g * kGroup + t] = alive >> t & 1;
    for (i64 first = g + 1; first < groups; first += kSweepThreads / kSharers) {
      const i64 later = first + t / kSharers;
      u64 bits = 0;
      BC_UNROLL for (int k = 0; k < kShare; ++k) {
        const int j = t % kSharers * kShare + k;
        if (later < groups && alive >> j & 1) bits |= rows[j * groups + later];
      }
      bits = warp_reduce(bits, [](u64 a, u64 b) { return a | b; }, kSharers);
      if (bits && t % kSharers == 0) suppressed[later] |= bits;
    }
  }
}

}  // namespace bc
