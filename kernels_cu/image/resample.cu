// Separable resampling. Every mode, and its gradient, is a banded matrix for each axis; see
// families/image/filters.py.
#include <pack.cuh>
#include <ptx/global.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kResampleThreads = 256;

// Output o is the sum over t of weights[t][o] * input[first[o] + t]. `first` never falls, and
// every tap lies inside the input.
template <class Real>
struct Band {
  const i32* first;
  const Real* weights;
  i32 inputs, outputs, taps;

  BC_INLINE Real weight(int t, i32 o) const { return weights[i64(t) * outputs + o]; }
};

// A tap of weight zero only pads the band, and must not pass on a NaN or an infinity.
template <class Real>
BC_INLINE void accumulate(Real& sum, Real weight, Real value) {
  if (weight != 0) sum += weight * value;
}

// Along the middle axis of (slabs, inputs, packs of N). A thread's Slabs share each weight.
// `grid` is (packs, outputs, groups of slabs).
template <class In, class Out, class Real, int N, int Slabs, class Grid>
__global__ void __launch_bounds__(kResampleThreads)
    resample_axis(Grid grid, Band<Real> band, i64 slabs, const In* input, Out* output) {
  using Index = typename Grid::Index;
  Index n = Index(blockIdx.x) * kResampleThreads + threadIdx.x, at[3];
  if (n >= grid.count) return;
  grid.split(n, at);
  const i64 step = i64(grid.axes[0].size) * N, slab = i64(at[2]) * Slabs;
  const In* tap = input + (slab * band.inputs + band.first[at[1]]) * step + i64(at[0]) * N;

  Pack<Real, N> sums[Slabs];
  BC_UNROLL for (int s = 0; s < Slabs; ++s) sums[s] = splat<N>(Real(-0.0));
  _Pragma("unroll 4") for (int t = 0; t < band.taps; ++t, tap += step) {
    const Real weight = band.weight(t, at[1]);
    BC_UNROLL for (int s = 0; s < Slabs; ++s) {
      const auto pack = load<N>(tap + (slab + s < slabs ? s : 0) * (band.inputs * step));
      BC_UNROLL for (int i = 0; i < N; ++i) accumulate(sums[s][i], weight, convert<Real>(pack[i]));
    }
  }
  BC_UNROLL for (int s = 0; s < Slabs; ++s) {
    if (slab + s >= slabs) break;
    store(output + ((slab + s) * band.outputs + at[1]) * step + i64(at[0]) * N,
          convert_pack<Out>(sums[s]));
  }
}

// Along both middle axes of (planes, height, width, channels), with few taps. A thread owns N
// neighbouring elements in each of a strip's rows. It keeps the last Down input rows in registers,
// already resampled across, so enlarging reads each input row once for several output rows.
// `grid` is (packs of channels, columns, strips, planes); if Planar, there is one channel, and
// packs are of columns.
template <class In, class Out, class Real, int N, int Down, int Across, bool Planar, class Grid>
__global__ void __launch_bounds__(kResampleThreads)
    resample_plane(Grid grid, Band<Real> down, Band<Real> across, i32 strip, const In* input,
                   Out* output) {
  using Index = typename Grid::Index;
  constexpr int kColumns = Planar ? N : 1, kChannels = N / kColumns;
  Index n = Index(blockIdx.x) * kResampleThreads + threadIdx.x, at[4];
  if (n >= grid.count) return;
  grid.split(n, at);
  const i64 channels = Planar ? 1 : i64(grid.axes[0].size) * N, channel = i64(at[0]) * kChannels;
  const i64 input_row = across.inputs * channels, output_row = across.outputs * channels;
  const i32 column = at[1] * kColumns, begin = at[2] * strip;
  const i32 end = down.outputs - begin < strip ? down.outputs : begin + strip;
  input += i64(at[3]) * down.inputs * input_row + channel;
  output += (i64(at[3]) * down.outputs + begin) * output_row + column * channels + channel;

  const auto first = load<kColumns>(across.first + column);
  Pack<Real, kColumns> weights[Across];
  BC_UNROLL for (int t = 0; t < Across; ++t) {
    weights[t] = load<kColumns>(across.weights + i64(t) * across.outputs + column);
  }

  // The loop below waits for one row at a time, so the strip's rows are all requested first.
  i32 top = down.first[begin];
  const i32 bottom = down.first[end - 1] + Down;
  if (bottom - top <= strip * Down) {
    for (i32 y = top; y < bottom; ++y) ptx::prefetch(input + y * input_row + first[0] * channels);
  }

  Pack<Real, N> window[Down];  // rows top, ..., top + Down - 1
  top -= Down;
  for (i32 y = begin; y < end; ++y, output += output_row) {
    const i32 wanted = down.first[y];
    for (top = top < wanted - Down ? wanted - Down : top; top < wanted; ++top) {
      const In* row = input + (top + Down) * input_row;
      BC_UNROLL for (int t = 1; t < Down; ++t) window[t - 1] = window[t];
      window[Down - 1] = splat<N>(Real(-0.0));
      BC_UNROLL for (int j = 0; j < kColumns; ++j) {
        BC_UNROLL for (int t = 0; t < Across; ++t) {
          const auto pack = load<kChannels>(row + first[j] * channels + t * channels);
          BC_UNROLL for (int c = 0; c < kChannels; ++c) {
            accumulate(window[Down - 1][j + c], weights[t][j], convert<Real>(pack[c]));
          }
        }
      }
    }
    auto sums = splat<N>(Real(-0.0));
    BC_UNROLL for (int t = 0; t < Down; ++t) {
      const Real weight = down.weight(t, y);
      BC_UNROLL for (int i = 0; i < N; ++i) accumulate(sums[i], weight, window[t][i]);
    }
    store(output, convert_pack<Out>(sums));
  }
}

}  // namespace bc
