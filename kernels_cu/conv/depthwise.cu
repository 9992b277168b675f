// Depthwise K x K convolution of dense channels-last images, with stride 1.
//
// A thread owns Vec channels of a strip of Columns columns, and walks down a band of rows. Each row
// that it loads meets all K rows of the filter in registers: K * K * Columns multiply-adds for
// Columns + K - 1 loads. Neighbouring threads own neighbouring channels, so accesses coalesce.
#include <pack.cuh>
#include <ptx/global.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kDepthwiseThreads = 128, kDepthwiseBlocks = 3;  // an SM: 168 registers a thread

template <class T>
struct Images {
  T* data;
  i32 height, width, channels;
};

struct Bands {
  Shape<i32, 4> items;  // (packs of channels, strips, bands, batch)
  i32 rows, pad_top, pad_left;
};

// N columns of one image, from `left` on, a row at a time. Those outside the image read as zeros.
template <class T, int Vec, int N, bool Prefetch = false>
struct Strip {
  using Row = Array<Pack<f32, Vec>, N>;
  char* origin;
  i32 left, width, height;
  u32 pixel_bytes;
  Pack<u32, ceil_div<int>(Vec * sizeof(T), 4)> fetched[N] = {};

  BC_INLINE Strip(Images<T> all, i32 sample, i32 first_column, i32 channel)
      : left(first_column),
        width(all.width),
        height(all.height),
        pixel_bytes(all.channels * sizeof(T)) {
    origin = reinterpret_cast<char*>(all.data +
                                     ((sample * height * width + left) * all.channels + channel));
  }

  // The address steps by bytes: indexing would take four times the instructions.
  BC_INLINE void each(i32 y, auto use) const {
    char* address = origin + u64(u32(y * width)) * pixel_bytes;
    BC_UNROLL for (int j = 0; j < N; ++j, address += pixel_bytes) {
      if (u32(left + j) < u32(width)) use(j, reinterpret_cast<T*>(address));
    }
  }

  // Starts the loads of a row, and `take` waits for them.
  BC_INLINE void fetch(i32 y) {
    each(y, [&](int j, T* at) { fetched[j] = {*reinterpret_cast<Words<T, Vec>*>(at)}; });
    if (Prefetch) each(min(y + 2, height - 1), [](int, T* at) { ptx::prefetch(at); });
  }
  BC_INLINE Row take() const {
    Row row;
    BC_UNROLL for (int j = 0; j < N; ++j) {
      BC_UNROLL for (int v = 0; v < Vec; ++v) {
        // From whole words, an element is widened by one shift or mask.
        const u32 word = fetched[j][v * sizeof(T) / 4] >> v * sizeof(T) % 4 * 8;
        row[j][v] = widen(bit_cast<T>(Word<sizeof(T)>(word)));
      }
    }
    return row;
  }
  BC_INLINE void write(i32 y, const Row& row) const {
    Pack<T, Vec> narrow[N];
    BC_UNROLL for (int j = 0; j < N; ++j) narrow[j] = convert_pack<T>(row[j]);
    each(y, [&](int j, T* at) { store(at, narrow[j]); });
  }
};

// Under a small filter, a row's arithmetic is too short to hide the next row's trip to DRAM.
template <int K>
constexpr bool kPrefetches = K < 7;

template <int Vec>
BC_INLINE Pack<f32, Vec> fma_pack(Pack<f32, Vec> a, Pack<f32, Vec> b, Pack<f32, Vec> sum) {
  BC_UNROLL for (int v = 0; v < Vec; ++v) sum[v] = fmaf(a[v], b[v], sum[v]);
  return sum;
}

// output[o, w] = bias + the sum of filter[r, s] * input[o + r - pad_top, w + s - pad_left].
// The filter is (K, K, channels), and padding is under K. Bands divide the output.
template <class T, int K, int Vec, int Columns>
__global__ void __launch_bounds__(kDepthwiseThreads, kDepthwiseBlocks)
    depthwise(Images<T> input, Images<T> output, const f32* filter, const T* bias, Bands bands) {
  const i32 item = blockIdx.x * kDepthwiseThreads + threadIdx.x;
  if (item >= bands.items.count) return;
  i32 at[4];
  bands.items.split(item, at);
  const i32 channel = at[0] * Vec, left = at[1] * Columns;
  const i32 top = at[2] * bands.rows, bottom = min(top + bands.rows, output.height);
  const i32 first = max(top - bands.pad_top, 0);
  const i32 end = min(bottom - bands.pad_top + K - 1, input.height);
  Strip<T, Vec, Columns + K - 1, kPrefetches<K>> source(input, at[3], left - bands.pad_left,
                                                        channel);
  const Strip<T, Vec, Columns> target(output, at[3], left, channel);
  source.fetch(first);

  Pack<f32, Vec> taps[K * K];
  BC_UNROLL for (int t = 0; t < K * K; ++t) taps[t] =
      load<Vec>(filter + t * input.channels + channel);
  const auto start = bias ? convert_pack<f32>(load<Vec>(bias + channel)) : splat<Vec>(0.f);
  // After input row y, sums[r] is output row y + pad_top - r, up to filter row r.
  Array<Pack<f32, Vec>, Columns> sums[K];
  BC_UNROLL for (int n = 0; n < K * Columns; ++n) sums[n / Columns][n % Columns] = start;

  _Pragma("unroll 1") for (i32 y = first; y < end; ++y) {
    const auto x = source.take();
    source.fetch(min(y + 1, end - 1));
    BC_UNROLL for (int r = K - 1; r >= 0; --r) {
      BC_UNROLL for (int s = 0; s < K; ++s) {
        BC_UNROLL for (int j = 0; j < Columns; ++j) {
          const auto so_far = s ? sums[r][j] : r ? sums[r - 1][j] : start;
          sums[r][j] = fma_pack(taps[r * K + s], x[j + s], so_far);
        }
      }
    }
    if (const i32 o = y + bands.pad_top - (K - 1); o >= top) target.write(o, sums[K - 1]);
  }
  // The rows whose other taps fall below the image.
  BC_UNROLL for (int r = 0; r < K - 1; ++r) {
    if (const i32 o = end - 1 + bands.pad_top - r; o >= top && o < bottom) target.write(o, sums[r]);
  }
}

// partial[slot, r, s] = the sum of grad[o, w] * input[o + r - pad_top, w + s - pad_left] over the
// slot's items. `threads` is slots * packs, so a thread keeps its channels. Bands divide the input.
template <class T, int K, int Vec, int Columns>
__global__ void __launch_bounds__(kDepthwiseThreads, kDepthwiseBlocks)
    depthwise_filter_gradient(Images<T> input, Images<T> grad, f32* partial, i32 threads,
                              Bands bands) {
  const i32 thread = blockIdx.x * kDepthwiseThreads + threadIdx.x;
  if (thread >= threads) return;
  Pack<f32, Vec> sums[K * K] = {};
  for (i32 item = thread; item < bands.items.count; item += threads) {
    i32 at[4];
    bands.items.split(item, at);
    const i32 channel = at[0] * Vec, left = at[1] * Columns;
    const i32 first = at[2] * bands.rows, end = min(first + bands.rows, input.height);
    Strip<T, Vec, Columns + K - 1, kPrefetches<K>> xs(input, at[3], left - bands.pad_left, channel);
    Strip<T, Vec, Columns, kPrefetches<K>> grads(grad, at[3], left, channel);
    using Row = typename decltype(grads)::Row;
    const auto fetch = [&](i32 o) { grads.fetch(min(max(o, 0), grad.height - 1)); };
    const auto take = [&](i32 o) { return u32(o) < u32(grad.height) ? grads.take() : Row{}; };

    // At input row y, window[r] is grad's row y + pad_top - r.
    Row window[K];
    xs.fetch(first);
    BC_UNROLL for (int r = 1; r < K; ++r) {
      fetch(first + bands.pad_top - r);
      window[r] = take(first + bands.pad_top - r);
    }
    fetch(first + bands.pad_top);
    _Pragma("unroll 1") for (i32 y = first; y < end; ++y) {
      const auto x = xs.take();
      window[0] = take(y + bands.pad_top);
      xs.fetch(min(y + 1, end - 1));
      fetch(y + 1 + bands.pad_top);
      BC_UNROLL for (int r = K - 1; r >= 0; --r) {
        BC_UNROLL for (int j = 0; j < Columns; ++j) {
          BC_UNROLL for (int s = 0; s < K; ++s) {
            sums[r * K + s] = fma_pack(window[r][j], x[j + s], sums[r * K + s]);
          }
        }
        if (r) window[r] = window[r - 1];
      }
    }
  }
  const i32 slot = bands.items.axes[0].quotient(thread);
  partial += thread * Vec + slot * (K * K - 1) * input.channels;
  BC_UNROLL for (int t = 0; t < K * K; ++t) store(partial + t * input.channels, sums[t]);
}

}  // namespace bc
