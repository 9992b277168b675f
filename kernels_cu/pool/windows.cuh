// Where the windows lie along one axis. Each has a twin in baracuda_core/families/pool/windows.py.
//   taps(o, plane)          the inputs that output o reads; padding lies outside [0, inputs)
//   covering(first, last)   outputs, among which are all that reach inputs first to last
#pragma once

#include <math.cuh>
#include <shape.cuh>

namespace bc {

template <class Index>
struct Taps {
  Index first, count, step;
};

template <class Index>
BC_INLINE Taps<Index> from_to(Index first, Index last) {
  return {first, last - first + 1, 1};
}

template <class Index>
struct Plane {
  Index channel, batch;
};

// A parameter that is compiled in, laid out as the Index that it replaces.
template <class Index, int Value>
struct Known {
  static constexpr int kValue = Value;
  Index unused;
  constexpr operator Index() const { return Value; }
};

// Each parameter is an Index, or Known so that loops over taps unroll and their loads overlap.
template <class Index, class Kernel, class Stride, class Padding, class Dilation>
struct Sliding {
  Index inputs, outputs;
  Kernel kernel;
  Stride stride;
  Padding padding;
  Dilation dilation;

  BC_INLINE Taps<Index> taps(Index o, Plane<Index>) const {
    return {o * stride - padding, kernel, dilation};
  }
  BC_INLINE Taps<Index> covering(Index first, Index last) const {
    using Unsigned = Word<sizeof(Index)>;
    const Unsigned step = Index(stride),
                   earliest = maximum(first + padding - (kernel - 1) * dilation, 0);
    return from_to<Index>(ceil_div(earliest, step),
                          minimum(Index((last + padding) / step), outputs - 1));
  }
};

// Output o reads from floor(o * inputs / outputs) up to ceil((o + 1) * inputs / outputs).
// Longest, if it is not 0, is the most taps of any window, so that loops over them unroll.
template <class Index, int Longest>
struct Adaptive {
  Index inputs, outputs;
  Shape<Index, 2> sizes;  // the same two, as divisors

  BC_INLINE Taps<Index> taps(Index o, Plane<Index>) const {
    const auto& by = sizes.axes[1];
    return from_to(by.quotient(o * inputs), by.quotient((o + 1) * inputs - 1));
  }
  BC_INLINE Taps<Index> covering(Index first, Index last) const {
    const auto& by = sizes.axes[0];
    return from_to(by.quotient(first * outputs), by.quotient((last + 1) * outputs - 1));
  }
};

// Output o starts at trunc((o + u) * pitch) - trunc(u * pitch), for its plane's sample u: less than
// 2 away from o * pitch. The last window ends with the input. (Graham, Fractional Max-Pooling.)
template <class Index, class Real>
struct Fractional {
  static constexpr int kSampleLimit =
      16;  // samples belong in [0, 1); wild ones must stay in bounds
  Index inputs, outputs, kernel;
  Real pitch;  // (inputs - kernel) / (outputs - 1), which is at least 1
  const Real* samples;
  Plane<Index> sample_strides;

  BC_INLINE Taps<Index> taps(Index o, Plane<Index> plane) const {
    const Real drawn =
        samples[plane.channel * sample_strides.channel + plane.batch * sample_strides.batch];
    const Real u = minimum(fmax(drawn, Real(-kSampleLimit)), Real(kSampleLimit));
    const Index last = inputs - kernel, first = Index((o + u) * pitch) - Index(u * pitch);
    return {o == outputs - 1 ? last : minimum(first, last), kernel, 1};
  }
  BC_INLINE Taps<Index> covering(Index first, Index last) const {
    const Index slack = 2 + (inputs >> 18);  // for the roundings of positions in Real
    return from_to<Index>(maximum(Index((first - kernel) / pitch) - slack, 0),
                          minimum(Index((last + 1) / pitch) + slack, outputs - 1));
  }
};

template <class Window>
constexpr int kLongest = 0;
template <class Index, int Longest>
constexpr int kLongest<Adaptive<Index, Longest>> = Longest;

template <class Window>
constexpr bool kStaysInside = false;
template <class Index, int Longest>
constexpr bool kStaysInside<Adaptive<Index, Longest>> = true;

// Calls visit(counts) with at[Lowest], ..., at[Axis] set to each combination of taps, in row-major
// order. A window is at most one short of its kLongest; it then repeats a tap, which does not
// count.
template <int Lowest, int Axis, class... Windows>
BC_INLINE void each_tap(const auto& taps, auto& at, auto visit, bool counts = true) {
  if constexpr (Axis < Lowest) {
    visit(counts);
  } else {
    constexpr int kBounds[]{kLongest<Windows>...}, kBound = kBounds[Axis];
    BC_UNROLL for (decltype(+at[0]) t = 0; t < (kBound ? kBound : taps[Axis].count); ++t) {
      const bool repeats = kBound && t == kBound - 1 && t == taps[Axis].count;
      at[Axis] = taps[Axis].first + (t - repeats) * taps[Axis].step;
      each_tap<Lowest, Axis - 1, Windows...>(taps, at, visit, counts && !repeats);
    }
  }
}

}  // namespace bc
