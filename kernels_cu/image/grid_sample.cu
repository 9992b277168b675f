// grid_sample and its gradients. Axis 0 is the grid's x. A thread takes one point, and works out
// its taps once for all of its channels. The NumPy twin is in families/image/point_taps.py.
#include <functions/arithmetic.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kSampleThreads = 256;
enum Padding : i32 { kZeros, kBorder, kReflection };

// K taps an axis: 1 is nearest, 2 linear and 4 cubic.
template <class T, int K, int Rank, class Index>
struct Sampler {
  using Real = Wide<T>;
  static constexpr int kRank = Rank, kTaps = Rank == 2 ? K * K : K * K * K;

  const T *input, *grid;
  Array<Index, Rank> sizes, strides;
  Index batch_stride, channel_stride, channels;
  Padding padding;
  i32 align_corners;

  struct Taps {
    Index at[K];               // -1 outside the input
    Real weight[K], slope[K];  // slope is the weight's derivative by the grid's coordinate
  };

  // Brings a coordinate inside the input, and multiplies `slope` by the derivative of that.
  BC_INLINE Real pad(Real x, Real size, Real& slope) const {
    if (padding == kZeros) return x;
    if (padding == kReflection) {
      const Real low = align_corners ? 0 : -0.5, span = align_corners ? size - 1 : size;
      const Real phase = span ? fmod(fabs(x - low), 2 * span) : 0;
      if ((x < low) != (phase >= span)) slope = -slope;
      x = low + (phase < span ? phase : 2 * span - phase);
    }
    if (!(x > 0 && x < size - 1)) slope = 0;
    return fmin(fmax(x, Real(0)), size - 1);
  }

  BC_INLINE Taps taps(Index point, int d) const {
    const Real size = sizes[d], g = widen(grid[i64(point) * Rank + d]);
    Real slope = (align_corners ? size - 1 : size) / 2;
    Real x = (g + 1) * slope - Real(align_corners ? 0 : 0.5);
    if (K < 4) x = pad(x, size, slope);
    if (!isfinite(x)) x = -K - 1, slope = 0;
    const Real first = K == 1 ? rint(x) : floor(x) - (K / 2 - 1), f = x - floor(x);
    Taps found;
    BC_UNROLL for (int t = 0; t < K; ++t) {
      Real unused = 0, at = K == 4 ? pad(first + t, size, unused) : first + t;
      found.at[t] = at >= 0 && at < size ? Index(at) : -1;
      if constexpr (K == 1) {
        found.weight[t] = 1, found.slope[t] = 0;
      } else if constexpr (K == 2) {
        found.weight[t] = t ? f : 1 - f, found.slope[t] = t ? slope : -slope;
      } else {
        // Keys' kernel with a = -0.75, in u, the distance from the tap's nearer central neighbour.
        const Real a = -0.75, u = t < 2 ? f : 1 - f, by_f = t < 2 ? slope : -slope;
        const bool outer = t == 0 || t == 3;
        found.weight[t] = outer ? a * u * (1 - u) * (1 - u) : ((a + 2) * u - (a + 3)) * u * u + 1;
        found.slope[t] =
            by_f * (outer ? a * (1 - u) * (1 - 3 * u) : (3 * (a + 2) * u - 2 * (a + 3)) * u);
      }
    }
    return found;
  }

  // One corner of the K^Rank around a point.
  struct Corner {
    bool inside;
    Index offset, position;  // in the input, and in a row-major plane
    Real weight, slope[Rank];
  };

  BC_INLINE Array<Corner, kTaps> corners(Index point) const {
    Taps axes[Rank];
    BC_UNROLL for (int d = 0; d < Rank; ++d) axes[d] = taps(point, d);
    Array<Corner, kTaps> found;
    BC_UNROLL for (int k = 0; k < kTaps; ++k) {
      Corner& c = found[k] = {true, 0, 0, 1};
      BC_UNROLL for (int e = 0; e < Rank; ++e) c.slope[e] = 1;
      BC_UNROLL for (int d = Rank - 1; d >= 0; --d) {
        const int t = k / (d == 0 ? 1 : d == 1 ? K : K * K) % K;
        c.inside &= axes[d].at[t] >= 0;
        c.offset += axes[d].at[t] * strides[d];
        c.position = c.position * sizes[d] + axes[d].at[t];
        c.weight *= axes[d].weight[t];
        BC_UNROLL for (int e = 0; e < Rank; ++e) c.slope[e] *=
            e == d ? axes[d].slope[t] : axes[d].weight[t];
      }
    }
    return found;
  }
};

// `work` is (points of an image, groups of channels, images).
template <class T, class Sampler, class Index>
__global__ void __launch_bounds__(kSampleThreads)
    grid_sample(Sampler s, Shape<Index, 3> work, i32 group, T* __restrict__ output) {
  Index n = Index(blockIdx.x) * kSampleThreads + threadIdx.x, at[3];
  if (n >= work.count) return;
  work.split(n, at);
  const Index points = work.axes[0].size, first = at[1] * group;
  const Index last = s.channels - first < group ? s.channels : first + group;
  const auto corners = s.corners(at[2] * points + at[0]);
  _Pragma("unroll 2") for (Index c = first; c < last; ++c) {
    const T* plane = s.input + (at[2] * s.batch_stride + c * s.channel_stride);
    Wide<T> values[Sampler::kTaps], sum = 0;
    BC_UNROLL for (int k = 0; k < Sampler::kTaps; ++k) {
      values[k] = corners[k].inside ? widen(plane[corners[k].offset]) : 0;
    }
    BC_UNROLL for (int k = 0; k < Sampler::kTaps; ++k) sum += corners[k].weight * values[k];
    output[(i64(at[2]) * s.channels + c) * points + at[0]] = convert<T>(sum);
  }
}

// `work` is (points of an image, images). Either result may be null; `grad_input` starts as zeros.
template <class T, class Sampler, class Index>
__global__ void __launch_bounds__(kSampleThreads)
    grid_sample_backward(Sampler s, Shape<Index, 2> work, i64 plane_size, const T* grad,
                         Wide<T>* grad_input, T* grad_grid) {
  Index n = Index(blockIdx.x) * kSampleThreads + threadIdx.x, at[2];
  if (n >= work.count) return;
  work.split(n, at);
  const auto corners = s.corners(n);
  Wide<T> dots[Sampler::kTaps] = {};  // of each corner's channels with the gradient's
  for (Index c = 0; c < s.channels; ++c) {
    const i64 plane = i64(at[1]) * s.channels + c;
    const T* values = s.input + (at[1] * s.batch_stride + c * s.channel_stride);
    const Wide<T> g = widen(grad[plane * work.axes[0].size + at[0]]);
    BC_UNROLL for (int k = 0; k < Sampler::kTaps; ++k) {
      if (grad_grid && corners[k].inside) dots[k] += g * widen(values[corners[k].offset]);
    }
    BC_UNROLL for (int k = 0; k < Sampler::kTaps; ++k) {
      if (grad_input && corners[k].inside)
        atomicAdd(grad_input + plane * plane_size + corners[k].position, g * corners[k].weight);
    }
  }
  if (!grad_grid) return;
  BC_UNROLL for (int d = 0; d < Sampler::kRank; ++d) {
    Wide<T> sum = 0;
    BC_UNROLL for (int k = 0; k < Sampler::kTaps; ++k) sum += dots[k] * corners[k].slope[d];
    grad_grid[i64(n) * Sampler::kRank + d] = convert<T>(sum);
  }
}

}  // namespace bc
