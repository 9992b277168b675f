// Histograms. A Binner's `bin(i)` is the bin of sample i, -1 for none, or kBadSample, which
// makes the first bin's sum of weights NaN.
#include <ptx/shared.cuh>

#include "bisect.cuh"

namespace bc {

constexpr int kTallyThreads = 1024;
constexpr i64 kBadSample = -2;

// Samples that are their own bins. Those past the last are dropped.
template <class T>
struct Given {
  const T* samples;
  i64 bins;
  Fault negative;

  BC_INLINE i64 bin(i64 i) const {
    const i64 value = samples[i];
    if (value < 0) negative.raise(value);
    return u64(value) < u64(bins) ? value : value < 0 ? kBadSample : -1;
  }
};

// Even bins from low to high, both included, found by arithmetic in Real alone. Bound is Real, or
// i64 for integers, which are subtracted before they are rounded.
template <class T, class Bound, class Real>
struct Even {
  const T* samples;
  const Bound* bounds;
  i64 bins;

  static BC_INLINE Real span(Bound low, Bound high) {
    if constexpr (kFloat<Bound>)
      return high - low;
    else
      return u64(high) - u64(low);
  }
  BC_INLINE i64 bin(i64 i) const {
    const Bound x = widen(samples[i]), low = bounds[0], high = bounds[1];
    const Real at = span(low, x) * Real(bins) / span(low, high);
    return !(x >= low && x <= high) ? -1 : at < Real(bins) ? i64(at) : bins - 1;
  }
};

// Points among the cells of a grid. A cell has its lower edge, and the last one its upper edge too.
template <class T, int Rank>
struct Grid {
  struct Axis {
    const T* edges;
    i64 bins;
  };
  const T* points;
  Axis axes[Rank];

  BC_INLINE i64 bin(i64 i) const {
    i64 flat = 0;
    BC_UNROLL for (int d = 0; d < Rank; ++d) {
      const auto [edges, bins] = axes[d];
      const T x = points[i * Rank + d], low = edges[0], high = edges[bins];
      if (!(x >= low && x <= high)) return -1;
      // Between even edges the guess is nearly always right, and saves the search.
      const f32 guess = f32(x - low) * (f32(bins) / f32(high - low));
      i64 cell = guess > 0 && guess < 2e9f && i32(guess) < bins ? i32(guess) : 0;
      if (x < edges[cell] || x >= edges[cell + 1])
        cell = bisect<true, T, 1>({edges + 1}, bins - 1, {x})[0];
      flat = flat * bins + cell;
    }
    return flat;
  }
};

// totals[bin] += weight, or 1 where Weight is Nothing. With `shared_bins`, which is then all bins,
// a block adds up in shared memory first, and must see fewer than 2^32 samples.
template <class Binner, class Weight, class Total = If<kSame<Weight, Nothing>, u64, f64>>
__global__ void __launch_bounds__(kTallyThreads)
    tally(Binner binner, const Weight* weights, i64 count, i32 shared_bins, Total* totals) {
  constexpr int kLoads = 4;
  auto* local = ptx::dynamic_shared<If<kSame<Weight, Nothing>, u32, f64>>();
  for (int b = threadIdx.x; b < shared_bins; b += kTallyThreads) local[b] = 0;
  __syncthreads();
  for (i64 first = i64(blockIdx.x) * kLoads * kTallyThreads + threadIdx.x; first < count;
       first += i64(gridDim.x) * kLoads * kTallyThreads) {
    i64 bins[kLoads];
    BC_UNROLL for (int i = 0; i < kLoads; ++i) bins[i] =
        binner.bin(first + i * kTallyThreads < count ? first + i * kTallyThreads : first);
    BC_UNROLL for (int i = 0; i < kLoads; ++i) {
      if constexpr (!kSame<Weight, Nothing>) {
        if (bins[i] == kBadSample) atomicAdd(totals, Total(Fault::poison()));
      }
      if (bins[i] < 0 || first + i * kTallyThreads >= count) continue;
      Total weight = 1;
      if constexpr (!kSame<Weight, Nothing>) weight = widen(weights[first + i * kTallyThreads]);
      if (shared_bins)
        atomicAdd(local + bins[i], weight);
      else
        atomicAdd(totals + bins[i], weight);
    }
  }
  __syncthreads();
  for (int b = threadIdx.x; b < shared_bins; b += kTallyThreads) {
    if (local[b] != 0) atomicAdd(totals + b, Total(local[b]));
  }
}

template <class Binner>
__global__ void list_bins(Binner binner, i64 count, i64* output) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) output[i] = binner.bin(i);
}

}  // namespace bc
