// Casts to e4m3 with a scale for each 1x128 or 128x128 block.
#include <ptx/overlap.cuh>
#include "encode.cuh"

namespace bc {

// A batch of matrices with dense rows.
template <class T>
struct Matrices {
  T* data;
  i64 batch_stride, row_stride;
};

struct BlockScales {
  f32* data;
  i64 batch_stride, row_stride, column_stride;  // by the input's rows and columns
};

// A block takes a 128x128 tile of the input, and a thread 8x8 of that. The tile has one scale if it
// is Square, and else one for each row of the codes, which are the input's columns if Transposes.
// codes = x * (limit / amax) and scale = amax / limit, where amax is at least `floor`.
// Aligned: the rows of the input and of the codes are whole, aligned packs of 8.
template <class T, bool Square, bool Transposes, bool Aligned>
__global__ void __launch_bounds__(kCastThreads, sizeof(T) == 2 && Aligned ? 3 : 2)
    quantize_blocks(Matrices<const T> input, i64 rows, i64 columns, f32 limit, f32 floor,
                    Matrices<u8> codes, BlockScales scales) {
  constexpr int kTile = 128, kOwn = 8, kAcross = kTile / kOwn;
  const u32 tiles_across = ceil_div<i64>(columns, kTile), tiles_down = ceil_div<i64>(rows, kTile);
  const i64 across = blockIdx.x % tiles_across, down = blockIdx.x / tiles_across % tiles_down;
  const i64 batch = blockIdx.x / tiles_across / tiles_down, top = down * kTile,
            left = across * kTile;
  const int height = rows - top < kTile ? rows - top : kTile;
  const int width = columns - left < kTile ? columns - left : kTile;
  const int x = threadIdx.x % kAcross * kOwn, y = threadIdx.x / kAcross * kOwn;
  const auto larger = [](u32 a, u32 b) { return Amax::larger(a, b); };
  const auto whole = [](int count) { return !Aligned ? count : count > 0 ? kOwn : 0; };
  // Stores a scale if `leads`, and gives the factor of its codes.
  const auto settle = [&](u32 amax, bool leads, i64 row, i64 column) {
    const f32 largest = bit_cast<f32>(larger(amax, bit_cast<u32>(floor)));
    const i64 at = row * scales.row_stride + column * scales.column_stride;
    if (leads) scales.data[batch * scales.batch_stride + at] = largest / limit;
    return limit / largest;
  };
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();

  const T* from = input.data + batch * input.batch_stride + (top + y) * input.row_stride + left + x;
  Pack<T, kOwn> packs[kOwn];
  BC_UNROLL for (int r = 0; r < kOwn; ++r) packs[r] =
      load_some<kOwn, Aligned>(from + r * input.row_stride, whole(y + r < height ? width - x : 0));
  // A thread's part of row i of the codes.
  const auto line = [&](int i) {
    Pack<f32, kOwn> values;
    BC_UNROLL for (int j = 0; j < kOwn; ++j) values[j] =
        Transposes ? convert_element<f32>(packs[j], i) : convert_element<f32>(packs[i], j);
    return values;
  };

  Pack<u32, kOwn> amax;
  BC_UNROLL for (int i = 0; i < kOwn; ++i) {
    Amax of_line;
    of_line.add(line(i));
    amax[i] = of_line.bits;
  }
  Pack<f32, kOwn> factors;
  if constexpr (Square) {
    BC_UNROLL for (int i = 1; i < kOwn; ++i) amax[0] = larger(amax[0], amax[i]);
    const u32 of_tile = block_reduce(amax[0], larger, kCastThreads);
    factors = splat<kOwn>(settle(of_tile, threadIdx.x == 0, down, across));
  } else if constexpr (Transposes) {
    __shared__ Pack<u32, kOwn> parts[kAcross][kAcross];
    __shared__ Pack<f32, kOwn> of_columns[kAcross];
    parts[y / kOwn][x / kOwn] = amax;
    __syncthreads();
    if (const int column = threadIdx.x; column < kTile) {
      u32 of_column = 0;
      BC_UNROLL for (int i = 0; i < kAcross; ++i) of_column =
          larger(of_column, parts[i][column / kOwn][column % kOwn]);
      of_columns[column / kOwn][column % kOwn] =
          settle(of_column, column < width, down, left + column);
    }
    __syncthreads();
    factors = of_columns[x / kOwn];
  } else {
    // Lane i of the 16 that share these rows divides for row i.
    const int own = x / kOwn;
    u32 of_row = 0;
    BC_UNROLL for (int i = 0; i < kOwn; ++i) {
      const u32 found = warp_reduce(amax[i], larger, kAcross);
      if (i == own) of_row = found;
    }
    const f32 factor = settle(of_row, own < kOwn && y + own < height, top + y + own, across);
    BC_UNROLL for (int i = 0; i < kOwn; ++i) factors[i] =
        shuffle(factor, (threadIdx.x & kAcross) + i);
  }

  Pack<u8, kOwn> lines[kOwn];
  BC_UNROLL for (int i = 0; i < kOwn; ++i) lines[i] = encode<e4m3>(line(i), factors[i]);
  if constexpr (Transposes) {
    // Threads swap their 8x8 across the diagonal. The XOR sends each lane to its own banks.
    __shared__ u64 words[kTile][kAcross];
    const int place = (x ^ y) / kOwn;
    BC_UNROLL for (int i = 0; i < kOwn; ++i) words[x + i][place] = bit_cast<u64>(lines[i]);
    __syncthreads();
    BC_UNROLL for (int i = 0; i < kOwn; ++i) lines[i] =
        bit_cast<Pack<u8, kOwn>>(words[y + i][place]);
  }
  u8* to = codes.data + batch * codes.batch_stride +
           ((Transposes ? left : top) + y) * codes.row_stride + (Transposes ? top : left) + x;
  const int count = (Transposes ? height : width) - x, end = (Transposes ? width : height) - y;
  BC_UNROLL for (int i = 0; i < kOwn; ++i)
      store_some<Aligned>(to + i * codes.row_stride, lines[i], whole(i < end ? count : 0));
}

}  // namespace bc
