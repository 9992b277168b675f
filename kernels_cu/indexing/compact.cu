// Lists the elements that are not zero, in order. Each warp owns a span of whole tiles. The first
// kernel leaves a bit for each element and a count for each span; the second reads only those.
#include <block_scan.cuh>
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kCompactThreads = 256;
constexpr int kCompactWarps = kCompactThreads / kWarp;
constexpr int kTile = kWarp * 32;  // a word of bits for each lane

template <class T>
__global__ void __launch_bounds__(kCompactThreads)
    mark_nonzero(const T* input, i64 length, i64 span, u8* bits, i64* counts) {
  constexpr int kRounds = kTile / (kWarp * 8);
  const i64 warp = i64(blockIdx.x) * kCompactWarps + threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  i64 count = 0;
  for (i64 tile = warp * span; tile < (warp + 1) * span && tile < length; tile += kTile) {
    Pack<T, 8> packs[kRounds];
    BC_UNROLL for (int u = 0; u < kRounds; ++u) {
      const i64 n = tile + (u * kWarp + lane) * 8;
      if (tile + kTile <= length) {
        packs[u] = load<8>(input + n);
      } else {
        BC_UNROLL for (int i = 0; i < 8; ++i) packs[u][i] =
            n + i < length ? input[n + i] : convert<T>(0);
      }
    }
    BC_UNROLL for (int u = 0; u < kRounds; ++u) {
      u32 byte = 0;
      BC_UNROLL for (int i = 0; i < 8; ++i) byte |= u32(convert<bool>(packs[u][i])) << i;
      bits[tile / 8 + u * kWarp + lane] = byte;
      count += __popc(byte);
    }
  }
  count = warp_reduce(count, Plus());
  if (lane == 0) counts[warp] = count;
}

// A Sink reads what it lists of element n, and writes that, or its padding, to a row.

template <class Sizes>
struct Coordinates {
  Sizes sizes;
  Array<i64*, Sizes::kRank> columns;  // the fastest axis first
  i64 row_step, padding;

  BC_INLINE i64 read(i64 n) const { return n; }
  BC_INLINE void write(i64 row, i64 n) const {
    typename Sizes::Index at[Sizes::kRank];
    sizes.split(n, at);
    BC_UNROLL for (int d = 0; d < Sizes::kRank; ++d) columns[d][row * row_step] = at[d];
  }
  BC_INLINE void pad(i64 row) const {
    BC_UNROLL for (int d = 0; d < Sizes::kRank; ++d) columns[d][row * row_step] = padding;
  }
};

template <int Bytes>
struct Elements {
  using Bits = Words<u8, Bytes>;
  const Bits *input, *padding;
  Bits* output;

  BC_INLINE Bits read(i64 n) const { return input[n]; }
  BC_INLINE void write(i64 row, Bits bits) const { output[row] = bits; }
  BC_INLINE void pad(i64 row) const { output[row] = *padding; }
};

// Fills exactly `capacity` rows: the list is cut off or padded.
template <class Sink>
__global__ void __launch_bounds__(kCompactThreads)
    list_marked(Sink sink, i64 length, i64 span, const u32* bits, const i64* counts, i64 capacity) {
  constexpr int kUnroll = 8;
  const int lane = threadIdx.x % kWarp, first_warp = blockIdx.x * kCompactWarps;
  const int warp = first_warp + threadIdx.x / kWarp;
  i64 row = 0, total = 0;
  for (int w = threadIdx.x; w < gridDim.x * kCompactWarps; w += kCompactThreads) {
    total += counts[w];
    if (w < first_warp) row += counts[w];
  }
  total = block_reduce(total, Plus(), kCompactThreads);
  row = block_reduce(row, Plus(), kCompactThreads);
  for (int w = first_warp; w < warp; ++w) row += counts[w];

  // A tile's positions are packed here first, so that every lane has one to move.
  __shared__ u16 of_warp[kCompactWarps][kTile];
  u16* found = of_warp[warp - first_warp];
  for (i64 tile = warp * span; tile < (warp + 1) * span && tile < length; tile += kTile) {
    u32 word = bits[tile / 32 + lane];
    const auto marked = warp_scan(i32(__popc(word)), 0, Plus());
    for (int k = marked.before; word; word &= word - 1) found[k++] = lane * 32 + __ffs(word) - 1;
    __syncwarp();
    const int kept =
        capacity - row < marked.total ? (capacity < row ? 0 : capacity - row) : marked.total;
    for (int first = lane; first < kept; first += kUnroll * kWarp) {
      decltype(sink.read(0)) items[kUnroll];
      BC_UNROLL for (int u = 0; u < kUnroll; ++u) {
        if (first + u * kWarp < kept) items[u] = sink.read(tile + found[first + u * kWarp]);
      }
      BC_UNROLL for (int u = 0; u < kUnroll; ++u) {
        if (first + u * kWarp < kept) sink.write(row + first + u * kWarp, items[u]);
      }
    }
    __syncwarp();  // the next tile writes `found` again
    row += marked.total;
  }
  const i64 threads = i64(gridDim.x) * kCompactThreads;
  for (row = total + i64(blockIdx.x) * kCompactThreads + threadIdx.x; row < capacity;
       row += threads)
    sink.pad(row);
}

}  // namespace bc
