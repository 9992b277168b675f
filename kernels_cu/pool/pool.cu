// Pooling over 1 to 3 axes, and its transpose. Both gather: a thread writes a pack of neighbours,
// across channels or along the last axis, so there are no atomics. Spatial axis 0 is the fastest.
#include <pack.cuh>
#include <ptx/extreme.cuh>

#include "windows.cuh"

namespace bc {

constexpr int kPoolThreads = 256;

// How threads cover the tensor that is written. Unless Whole, a row may end inside a pack.
template <class I, int Rank, bool ChannelsLast, int Vec, bool Whole>
struct Grid {
  using Index = I;
  using Point = Array<Index, Rank>;
  static constexpr int kRank = Rank, kVec = Vec;
  static constexpr int kSpread = !ChannelsLast;  // between a pack's elements, along axis 0

  struct Place {
    Point point;
    Plane<Index> plane;
  };
  Shape<Index, Rank + 2> packs;  // in the order of memory
  Place read, written;           // strides

  BC_INLINE Place place_of(Index thread) const {
    Index at[Rank + 2];
    packs.split(thread, at);
    at[0] *= Vec;
    Place place{{}, {at[ChannelsLast ? 0 : Rank], at[Rank + 1]}};
    BC_UNROLL for (int d = 0; d < Rank; ++d) place.point[d] = at[ChannelsLast + d];
    return place;
  }
  static BC_INLINE Index offset(const Place& at, const Place& strides) {
    return dot(at.point, strides.point) + at.plane.channel * strides.plane.channel +
           at.plane.batch * strides.plane.batch;
  }
  template <class T, class From>
  BC_INLINE void write(T* data, const Place& at, Index width, const Pack<From, Vec>& values) const {
    const Pack<T, Vec> pack = convert_pack<T>(values);
    data += offset(at, written);
    if constexpr (Whole) {
      store(data, pack);
    } else {
      BC_UNROLL for (int i = 0; i < Vec; ++i) {
        if (at.point[0] + i < width) data[i] = pack[i];
      }
    }
  }
};

template <class Index, int Rank>
BC_INLINE Index flat_position(const Array<Index, Rank>& point, const Array<Index, Rank>& sizes) {
  Index flat = 0;
  BC_UNROLL for (int d = Rank - 1; d >= 0; --d) flat = flat * sizes[d] + point[d];
  return flat;
}

// What a window's sum is divided by: `fixed` if it is not 0, else the number of taps that lie in
// the input or within `margins` of it.
template <class Index, int Rank>
struct Averaging {
  Array<Index, Rank> margins;
  Index fixed;

  BC_INLINE Index divisor(const Array<Index, Rank>& point, const auto&... windows) const {
    Index count = 1;
    int d = 0;
    auto take = [&](const auto& window) {
      const Taps<Index> taps = window.taps(point[d], {});
      count *= minimum(taps.first + taps.count, window.inputs + margins[d]) -
               maximum(taps.first, -margins[d]);
      ++d;
    };
    (take(windows), ...);
    return fixed ? fixed : count;
  }
};

enum Pooling { kMean, kMax, kMaxAndPosition };

template <Pooling Kind, class T, class Index>
struct Pooled {
  T value;
  Index position;

  // As in PyTorch, the first of equal numbers wins, and the last NaN.
  BC_INLINE void add(T term, Index at) {
    if constexpr (Kind == kMean)
      value += term;
    else if constexpr (Kind == kMax && kSame<T, f32>)
      value = ptx::max_nan(value, term);
    else if (term > value || isnan(term))
      *this = {term, at};
  }
};

// output = Formula::finish(mean or maximum over a window of Formula::apply(input)). Padding reads
// as `fill`. A maximum's flat position goes to `indices`, and its low bits to `taken`; either may
// be null. If Load is not 0, axis 0 has Known windows, and its rows are read in packs of Load.
template <class Formula, Pooling Kind, class Grid, int Load, class T, class Taken, class Across,
          class... Others>
__global__ void __launch_bounds__(kPoolThreads)
    pool(Grid grid, const T* input, T* output, i64* indices, Taken* taken, Wide<T> fill,
         Wide<T> order, Averaging<typename Grid::Index, Grid::kRank> averaging, Across across,
         Others... others) {
  using Index = typename Grid::Index;
  constexpr int kRank = Grid::kRank, kVec = Grid::kVec;
  const Index thread = Index(blockIdx.x) * kPoolThreads + threadIdx.x;
  if (thread >= grid.packs.count) return;
  const auto own = grid.place_of(thread);
  const typename Grid::Point sizes{{across.inputs, others.inputs...}};
  int axis = 0;
  const Taps<Index> taps[]{across.taps(own.point[0], own.plane),
                           others.taps(own.point[++axis], own.plane)...};

  // A window that holds only -inf reports its first tap in the input.
  Pooled<Kind, Wide<T>, Index> states[kVec];
  BC_UNROLL for (int i = 0; i < kVec; ++i) {
    typename Grid::Point corner;
    BC_UNROLL for (int d = 0; d < kRank; ++d) {
      const auto [first, _, step] = d || !Load ? taps[d] : across.taps(own.point[0] + i, {});
      corner[d] = first < 0 ? first + ceil_div(-first, step) * step : first;
    }
    states[i] = {Kind == kMean ? 0 : lowest<Wide<T>>(), flat_position(corner, sizes)};
  }

  auto at = own;
  const T padding = convert<T>(fill);
  auto read = [&]<int N>(bool counts) {
    if constexpr (kStaysInside<Across> && (kStaysInside<Others> && ...)) {
      // Under a predicate, each tap's address would be worked out afresh from all the strides.
      const Pack<T, N> pack = load<N>(input + Grid::offset(at, grid.read));
      return counts ? pack : splat<N>(padding);
    }
    bool inside = counts;
    BC_UNROLL for (int d = 0; d < kRank; ++d) inside &= Word<sizeof(Index)>(at.point[d]) < sizes[d];
    auto words = bit_cast<Words<T, N>>(splat<N>(padding));
    if (inside) words = bit_cast<Words<T, N>>(load<N>(input + Grid::offset(at, grid.read)));
    return bit_cast<Pack<T, N>>(words);
  };
  auto term = [&](T x) { return get<0>(Formula::apply(widen(x), order)); };

  each_tap<(Load > 0), kRank - 1, Across, Others...>(taps, at.point, [&](bool counts) {
    if constexpr (Load == 0) {
      const Pack<T, kVec> pack = read.template operator()<kVec>(counts);
      const Index position = flat_position(at.point, sizes);
      BC_UNROLL for (int i = 0; i < kVec; ++i) states[i].add(term(pack[i]), position);
    } else {
      constexpr int kKernel = decltype(across.kernel)::kValue,
                    kStride = decltype(across.stride)::kValue;
      constexpr int kPadding = decltype(across.padding)::kValue,
                    kDilation = decltype(across.dilation)::kValue;
      // The packs start kLead before the first window's own position, which is aligned.
      constexpr int kLead = ceil_div(kPadding, Load) * Load, kFirst = kLead - kPadding;
      constexpr int kPacks = (kFirst + (kVec - 1) * kStride + (kKernel - 1) * kDilation) / Load + 1;
      Pack<T, Load> row[kPacks];
      BC_UNROLL for (int k = kPacks - 1; k >= 0; --k) {
        at.point[0] = own.point[0] * kStride - kLead + k * Load;
        row[k] = read.template operator()<Load>(counts);
      }
      const Index start = flat_position(at.point, sizes);
      BC_UNROLL for (int n = 0; n < kVec * kKernel; ++n) {
        const int i = n / kKernel, tap = kFirst + i * kStride + n % kKernel * kDilation;
        states[i].add(term(row[tap / Load][tap % Load]), start + tap);
      }
    }
  });

  Pack<Wide<T>, kVec> values;
  Pack<Index, kVec> positions;
  auto point = own.point;
  BC_UNROLL for (int i = 0; i < kVec; ++i, point[0] += Grid::kSpread) {
    Wide<T> value = states[i].value;
    if constexpr (Kind == kMean) value /= averaging.divisor(point, across, others...);
    values[i] = get<0>(Formula::finish(value, order));
    positions[i] = states[i].position;
  }
  grid.write(output, own, across.outputs, values);
  if constexpr (Kind == kMaxAndPosition) {
    if (indices) grid.write(indices, own, across.outputs, positions);
    if (taken) grid.write(taken, own, across.outputs, positions);
  }
}

// Each input sums what it is owed by the windows that cover it. `taken` is laid out as `grad` is.
template <Pooling Kind, class Grid, class T, class Taken, class Across, class... Others>
__global__ void __launch_bounds__(kPoolThreads)
    pool_backward(Grid grid, const T* grad, const Taken* taken, T* output,
                  Averaging<typename Grid::Index, Grid::kRank> averaging, Across across,
                  Others... others) {
  using Index = typename Grid::Index;
  constexpr int kVec = Grid::kVec, kSpread = Grid::kSpread, kRead = kSpread ? 1 : kVec;
  const Index thread = Index(blockIdx.x) * kPoolThreads + threadIdx.x;
  if (thread >= grid.packs.count) return;
  const auto own = grid.place_of(thread);
  const Index position = flat_position(own.point, {{across.inputs, others.inputs...}});
  const Index first = own.point[0], last = minimum(first + (kVec - 1) * kSpread, across.inputs - 1);
  int axis = 0;
  auto covering = [&](const auto& window) {
    ++axis;
    return window.covering(own.point[axis], own.point[axis]);
  };
  const Taps<Index> outputs[]{across.covering(first, last), covering(others)...};

  auto sums = splat<kVec>(Wide<T>(0));
  auto at = own;
  each_tap<0, Grid::kRank - 1, Across, Others...>(outputs, at.point, [&](bool) {
    const Index offset = Grid::offset(at, grid.read);
    const auto grads = convert_pack<Wide<T>>(load<kRead>(grad + offset));
    if constexpr (Kind == kMean) {
      const Wide<T> share = Wide<T>(1) / averaging.divisor(at.point, across, others...);
      const Taps<Index> taps = across.taps(at.point[0], {});
      BC_UNROLL for (int i = 0; i < kVec; ++i) {
        if (Word<sizeof(Index)>(first + i * kSpread - taps.first) < taps.count)
          sums[i] += grads[i % kRead] * share;
      }
    } else {
      // Taken has the bits to tell apart all positions within a window and a pack of each other.
      // A branch on `won` would compile to sums[winner - position], in local memory.
      const Pack<Taken, kRead> winners = load<kRead>(taken + offset);
      BC_UNROLL for (int i = 0; i < kVec; ++i) {
        const bool won = Taken(winners[i % kRead] - position) == i * kSpread;
        sums[i] = won ? sums[i] + grads[i % kRead] : sums[i];
      }
    }
  });
  grid.write(output, own, across.inputs, sums);
}

}  // namespace bc
