// NF4 codes and their statistics. families/quant/nf4_encode.py has the same steps in NumPy.
#include <collective.cuh>
#include <pack.cuh>

namespace bc {

// Magnitudes order as their bits do, with NaN above all.
BC_INLINE u32 magnitude(f32 x) { return bit_cast<u32>(x) & 0x7fffffff; }
BC_INLINE f32 block_peak(u32 own, int threads) {
  return bit_cast<f32>(block_reduce(own, [](u32 a, u32 b) { return max(a, b); }, threads));
}

// A thread takes Run weights. A code counts the `bounds` that lie below its scaled weight.
template <class T, int Run>
__global__ void nf4_encode(const T* x, i64 count, i32 block_size, Array<f32, 15> bounds, u8* packed,
                           f32* absmax) {
  const i64 first = (i64(blockIdx.x) * blockDim.x + threadIdx.x) * Run;
  const bool whole = first + Run <= count, is_short = (first | block_size - 1) >= count;
  Pack<f32, Run> weights = {};
  if (whole) {
    weights = convert_pack<f32>(load<Run>(x + first));
  } else {
    BC_UNROLL for (int i = 0; i < Run; ++i) {
      if (first + i < count) weights[i] = convert<f32>(x[first + i]);
    }
  }
  u32 largest = 0;
  BC_UNROLL for (int i = 0; i < Run; ++i) largest = max(largest, magnitude(weights[i]));
  const f32 peak = block_peak(largest, block_size / Run), divisor = peak < 1e-38f ? 1e-38f : peak;
  if (first >= count) return;
  if (!(first & block_size - 1)) absmax[first / block_size] = is_short ? divisor : peak;

  if (is_short) {
    BC_UNROLL for (int i = 0; i < Run; ++i) weights[i] /= divisor;
  }
  const f32 factor = is_short ? 1 : 1 / divisor;
  Pack<u8, Run / 2> bytes = {};
  BC_UNROLL for (int i = 0; i < Run; ++i) {
    const f32 scaled = weights[i] * factor;
    u32 code = 0;
    BC_UNROLL for (int k = 0; k < 15; ++k) code += !(scaled <= bounds[k]);
    bytes[i / 2] |= code << (i % 2 ? 0 : 4);
  }
  if (whole) return store(packed + first / 2, bytes);
  BC_UNROLL for (int i = 0; i < Run; i += 2) {
    if (first + i < count) packed[(first + i) / 2] = bytes[i / 2];
  }
}

// Each absmax less the offset, over the peak of its Block, goes to the nearest of Bins + 1 points
// in [-1, 1], and that to the nearest of the 256 levels.
template <int Block, int Bins>
__global__ void compress_absmax(const f32* absmax, i64 count, const f32* offset, const f32* levels,
                                u8* codes, f32* nested_absmax) {
  const i64 at = i64(blockIdx.x) * Block + threadIdx.x;
  const f32 centred = at < count ? absmax[at] - *offset : 0;
  const f32 peak = block_peak(magnitude(centred), Block);
  if (threadIdx.x == 0) nested_absmax[blockIdx.x] = peak;
  if (at >= count) return;
  const f32 scaled = __fmul_rn(centred, 1 / peak);
  const f32 clipped = scaled < -1 ? -1 : scaled > 1 ? 1 : scaled;
  const f32 point = 2 * floorf(fmaf(clipped + 1, Bins / 2.f, 0.5f)) / Bins - 1;
  u32 code = 0;
  BC_UNROLL for (u32 step = 128; step; step /= 2) {
    if (!(point <= (levels[code + step - 1] + levels[code + step]) / 2)) code += step;
  }
  codes[at] = peak == 0 ? 0 : code;
}

}  // namespace bc
