// An image's sliding windows as columns, and back. Axis 0 is the fastest, and Rank is 2 or 3.
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kColumnThreads = 256;

// Tap t of window w reads position w * stride + t * dilation - padding.
template <class Index, int Rank>
struct Placement {
  Array<Index, Rank> size, image_strides, stride, padding, dilation;
  Index image_batch, image_channel, column_batch, column_channel, column_tap;  // strides too
};

template <class Index>
BC_INLINE bool is_below(Index position, Index size) {
  return Word<sizeof(Index)>(position) < Word<sizeof(Index)>(size);  // and not negative
}

// A thread copies every tap of N neighbouring windows. `threads` is (packs, channels, batch).
template <class T, int N, int Rank, class Index>
__global__ void __launch_bounds__(kColumnThreads)
    unfold(Shape<Index, 3> threads, Shape<Index, Rank> windows, Shape<Index, Rank> taps,
           Placement<Index, Rank> place, const T* __restrict__ image, T* __restrict__ columns) {
  Index thread = Index(blockIdx.x) * kColumnThreads + threadIdx.x, at[3];
  if (thread >= threads.count) return;
  threads.split(thread, at);
  image += at[2] * place.image_batch + at[1] * place.image_channel;
  columns += at[2] * place.column_batch + at[1] * place.column_channel + at[0] * N;

  Array<Index, Rank> corners[N];
  Index offsets[N];
  BC_UNROLL for (int i = 0; i < N; ++i) {
    windows.split(at[0] * N + i, corners[i].items);
    BC_UNROLL for (int d = 0; d < Rank; ++d) corners[i][d] =
        corners[i][d] * place.stride[d] - place.padding[d];
    offsets[i] = dot(corners[i], place.image_strides);
  }

  _Pragma("unroll 3") for (Index tap = 0; tap < taps.count; ++tap) {
    Array<Index, Rank> shift;
    taps.split(tap, shift.items);
    BC_UNROLL for (int d = 0; d < Rank; ++d) shift[d] *= place.dilation[d];
    Index offset = dot(shift, place.image_strides);
    Pack<T, N> pack;
    BC_UNROLL for (int i = 0; i < N; ++i) {
      bool inside = true;
      BC_UNROLL for (int d = 0; d < Rank; ++d) inside &=
          is_below(corners[i][d] + shift[d], place.size[d]);
      pack[i] = inside ? image[offsets[i] + offset] : T(0);
    }
    store(columns + tap * place.column_tap, pack);
  }
}

// The windows that cover a padded position x on one axis: the solutions of
// w * stride + t * dilation = x. With g = gcd(stride, dilation) there are none unless g divides x,
// and from one to the next, t rises by stride / g and w falls by dilation / g.
template <class Index>
struct Cover {
  Index taps, windows, window_step;
  Index inverse;  // of window_step, modulo tap_step
  Shape<Index, 1> common, tap_step;

  struct Solution {
    Index tap, window;
  };

  // The one with the least tap. Where there is none, that tap is past the end.
  BC_INLINE Solution first(Index x) const {
    auto g = common.axes[0], step = tap_step.axes[0];
    auto reduced = [&](Index n) { return n - step.quotient(n) * step.size; };
    Index y = g.quotient(x), tap = reduced(reduced(y) * inverse);
    if (y * g.size != x || tap >= taps) return {taps, 0};
    return {tap, step.quotient(y) - step.quotient(tap * window_step)};
  }
};

// Calls visit(tap, window), both as flat numbers, for all that cover a position on axes Axis to 0.
template <int Axis, class Index, int Rank, class Solution>
BC_INLINE void for_each_cover(const Array<Cover<Index>, Rank>& covers,
                              const Array<Solution, Rank>& firsts, Index tap, Index window,
                              auto visit) {
  if constexpr (Axis < 0) {
    visit(tap, window);
  } else {
    const Cover<Index>& cover = covers[Axis];
    auto [t, w] = firsts[Axis];
    for (; t < cover.taps && w >= 0; t += cover.tap_step.count, w -= cover.window_step) {
      if (w < cover.windows)
        for_each_cover<Axis - 1>(covers, firsts, tap * cover.taps + t, window * cover.windows + w,
                                 visit);
    }
  }
}

// A thread gathers one position of Channels channels, so sums need no atomics and have one order.
// `threads` is (*size, groups of channels, batch).
template <class T, class Out, int Channels, int Rank, class Index>
__global__ void __launch_bounds__(kColumnThreads)
    fold(Shape<Index, Rank + 2> threads, i64 channels, Array<Cover<Index>, Rank> covers,
         Placement<Index, Rank> place, const T* __restrict__ columns, Out* __restrict__ image) {
  Index thread = Index(blockIdx.x) * kColumnThreads + threadIdx.x, at[Rank + 2];
  if (thread >= threads.count) return;
  threads.split(thread, at);
  Index channel = at[Rank] * Channels, left = Index(channels) - channel;
  columns += at[Rank + 1] * place.column_batch + channel * place.column_channel;
  image += at[Rank + 1] * place.image_batch + channel * place.image_channel;

  Array<typename Cover<Index>::Solution, Rank> firsts;
  BC_UNROLL for (int d = 0; d < Rank; ++d) {
    firsts[d] = covers[d].first(at[d] + place.padding[d]);
    image += at[d] * place.image_strides[d];
  }

  auto sums = splat<Channels>(Wide<T>(0));
  for_each_cover<Rank - 1>(covers, firsts, Index(0), Index(0), [&](Index tap, Index window) {
    // Channels past the last read it again, which keeps the loads free of branches.
    BC_UNROLL for (int c = 0; c < Channels; ++c) {
      Index offset = (c < left ? c : left - 1) * place.column_channel;
      sums[c] = sums[c] + widen(columns[offset + tap * place.column_tap + window]);
    }
  });
  BC_UNROLL for (int c = 0; c < Channels; ++c) if (c < left) image[c * place.image_channel] =
      convert<Out>(sums[c]);
}

}  // namespace bc
