// roi_align and roi_pool. A thread takes one bin of one box in a few channels, which share the
// bin's geometry. The NumPy twins are in families/image/bins.py.
#include <functions/arithmetic.cuh>
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kRegionThreads = 256;
constexpr int kGroup = 4;  // channels

// Axis 0 is x. A box is (image, x1, y1, x2, y2).
template <class Real, class Index>
struct Regions {
  Shape<Index, 4> work;  // (columns of bins, rows of bins, groups of channels, boxes)
  const Real* boxes;
  i64 images, channels, sizes[2];
  Real scale;
  Fault fault;

  struct Bin {
    int channels;  // 0 beyond the work
    bool valid;    // whether the box names an image
    Index at[4];
    const Real* corners;
    i64 input, output;  // the offsets of its first channel's plane, and of its first result
  };

  BC_INLINE i64 plane() const { return sizes[0] * sizes[1]; }
  BC_INLINE i64 bins() const { return i64(work.axes[0].size) * work.axes[1].size; }

  BC_INLINE Bin bin() const {
    Bin b = {};
    const Index n = Index(blockIdx.x) * kRegionThreads + threadIdx.x;
    if (n >= work.count) return b;
    work.split(n, b.at);
    const i64 channel = i64(b.at[2]) * kGroup;
    const Real image = boxes[i64(b.at[3]) * 5];
    b.channels = channels - channel < kGroup ? channels - channel : kGroup;
    b.valid = image >= 0 && image < images;
    if (!b.valid) fault.raise(isfinite(image) ? i64(image) : -1);
    b.corners = boxes + i64(b.at[3]) * 5 + 1;
    b.input = b.valid ? (i64(image) * channels + channel) * plane() : 0;
    b.output = (b.at[3] * channels + channel) * bins() + i64(b.at[1]) * work.axes[0].size + b.at[0];
    return b;
  }
};

// The evenly spaced samples of one bin along one axis.
template <class Real>
struct Samples {
  Real start, step, count, skipped;
  i64 size;
  i32 visited;

  BC_INLINE Samples(const auto& regions, const auto& bin, int d, i32 ratio, bool aligned) {
    const Real shift = aligned ? 0.5 : 0, low = bin.corners[d] * regions.scale - shift;
    const Real extent = bin.corners[d + 2] * regions.scale - shift - low;
    const Real width = (aligned ? extent : fmax(extent, Real(1))) / regions.work.axes[d].size;
    size = regions.sizes[d];
    count = ratio > 0 ? ratio : fmax(ceil(width), Real(0));
    start = low + bin.at[d] * width, step = width / count;
    // Adaptive samples are over half a pixel apart, so few of a huge box's can meet the image.
    skipped = ratio > 0 ? 0 : fmax(floor((-1 - start) / step) - 1, Real(0));
    visited = ratio > 0 ? ratio : fmin(fmax(count - skipped, Real(0)), Real(2 * size + 8));
  }

  // Calls visit(pixel, weight) on the two pixels around each sample that meets the image.
  BC_INLINE void each(auto visit) const {
    for (i32 j = 0; j < visited; ++j) {
      Real x = start + (skipped + j + Real(0.5)) * step;
      if (!(x >= -1 && x <= size)) continue;
      x = fmin(fmax(x, Real(0)), Real(size - 1));
      const i32 low = x;
      visit(low, 1 - (x - low));
      visit(low + (low + 1 < size), x - low);
    }
  }
};

// Calls visit(offset in the plane, weight) on every pixel that a bin's mean reads.
template <class Real, class Index>
BC_INLINE void each_tap(const Regions<Real, Index>& regions, const auto& bin, i32 ratio,
                        bool aligned, auto visit) {
  if (!bin.valid) return;
  const Samples<Real> xs(regions, bin, 0, ratio, aligned), ys(regions, bin, 1, ratio, aligned);
  const Real share = 1 / (xs.count * ys.count);
  ys.each([&](i32 y, Real wy) {
    xs.each([&](i32 x, Real wx) { visit(y * xs.size + x, share * wy * wx); });
  });
}

template <class T, class Index>
__global__ void __launch_bounds__(kRegionThreads)
    roi_align(Regions<Wide<T>, Index> regions, i32 ratio, bool aligned, const T* input, T* output) {
  const auto bin = regions.bin();
  if (!bin.channels) return;
  auto sums = splat<kGroup>(Wide<T>(bin.valid ? 0 : Fault::poison()));
  each_tap(regions, bin, ratio, aligned, [&](i64 offset, Wide<T> weight) {
    BC_UNROLL for (int c = 0; c < kGroup; ++c) {
      const i64 plane = bin.input + (c < bin.channels ? c : 0) * regions.plane();
      sums[c] += weight * widen(input[plane + offset]);
    }
  });
  BC_UNROLL for (int c = 0; c < kGroup; ++c) {
    if (c < bin.channels) output[bin.output + c * regions.bins()] = convert<T>(sums[c]);
  }
}

// `grad_input` starts as zeros.
template <class T, class Index>
__global__ void __launch_bounds__(kRegionThreads)
    roi_align_backward(Regions<Wide<T>, Index> regions, i32 ratio, bool aligned, const T* grad,
                       Wide<T>* grad_input) {
  const auto bin = regions.bin();
  if (!bin.channels) return;
  Wide<T> g[kGroup];
  BC_UNROLL for (int c = 0; c < kGroup; ++c) {
    if (c < bin.channels) g[c] = widen(grad[bin.output + c * regions.bins()]);
  }
  each_tap(regions, bin, ratio, aligned, [&](i64 offset, Wide<T> weight) {
    BC_UNROLL for (int c = 0; c < kGroup; ++c) {
      if (c < bin.channels)
        atomicAdd(grad_input + bin.input + c * regions.plane() + offset, weight * g[c]);
    }
  });
}

// `winners`, if not null, gets each maximum's offset in the input, or -1. NaN never wins.
template <class T, class Index>
__global__ void __launch_bounds__(kRegionThreads)
    roi_pool(Regions<Wide<T>, Index> regions, const T* input, T* output, i64* winners) {
  using Real = Wide<T>;
  const auto bin = regions.bin();
  if (!bin.channels) return;
  i32 begin[2], end[2];
  BC_UNROLL for (int d = 0; d < 2; ++d) {
    auto pixel = [&](Real x) {
      return trunc(x * regions.scale + copysign(Real(0.5), x * regions.scale));
    };
    auto clip = [&](Real x) { return i32(fmin(fmax(x, Real(0)), Real(regions.sizes[d]))); };
    const Real low = pixel(bin.corners[d]);
    const Real width =
        fmax(pixel(bin.corners[d + 2]) - low + 1, Real(1)) / regions.work.axes[d].size;
    begin[d] = clip(floor(bin.at[d] * width) + low);
    end[d] = bin.valid ? clip(ceil((bin.at[d] + 1) * width) + low) : 0;
  }
  const bool empty = begin[0] >= end[0] || begin[1] >= end[1];
  Real peak[kGroup];
  i64 winner[kGroup];
  BC_UNROLL for (int c = 0; c < kGroup; ++c) peak[c] = empty ? 0 : lowest<Real>(), winner[c] = -1;
  for (i32 y = begin[1]; y < end[1]; ++y) {
    for (i32 x = begin[0]; x < end[0]; ++x) {
      BC_UNROLL for (int c = 0; c < kGroup; ++c) {
        const i64 plane = bin.input + (c < bin.channels ? c : 0) * regions.plane();
        const i64 offset = plane + y * regions.sizes[0] + x;
        const Real value = widen(input[offset]);
        if (value > peak[c]) peak[c] = value, winner[c] = offset;
      }
    }
  }
  BC_UNROLL for (int c = 0; c < kGroup; ++c) {
    if (c >= bin.channels) break;
    output[bin.output + c * regions.bins()] = convert<T>(bin.valid ? peak[c] : Fault::poison());
    if (winners) winners[bin.output + c * regions.bins()] = winner[c];
  }
}

}  // namespace bc
