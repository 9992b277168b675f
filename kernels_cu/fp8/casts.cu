// Scaled casts to FP8 that also measure the largest magnitude.
#include <row.cuh>
#include "encode.cuh"

namespace bc {

template <class T, class Fp8, int Packs>
__global__ void __launch_bounds__(kCastThreads)
    quantize(const T* input, i64 size, Scalar<f32> scale, u32* record, u8* output) {
  constexpr int kVec = 16 / sizeof(T), kStep = kCastThreads * kVec;
  const i64 begin = i64(blockIdx.x) * Packs * kStep, own = begin + threadIdx.x * kVec;
  const f32 factor = *scale;
  Amax amax;
  auto finish = [&](const Pack<T, kVec>& pack, i64 at, i64 count) {
    const auto x = convert_pack<f32>(pack);
    amax.add(x);
    store_some<true>(output + at, encode<Fp8>(x, factor), count);
  };
  if (begin + Packs * kStep <= size) {
    Pack<T, kVec> packs[Packs];
    BC_UNROLL for (int i = 0; i < Packs; ++i) packs[i] = load<kVec>(input + own + i * kStep);
    BC_UNROLL for (int i = 0; i < Packs; ++i) finish(packs[i], own + i * kStep, kVec);
  } else {
    _Pragma("unroll 1") for (i64 at = own; at < size; at += kStep)
        finish(load_some<kVec, true>(input + at, size - at), at, size - at);
  }
  amax.record(record);
}

// A block takes a square tile. A thread holds four rows of a pack, whose codes for one column make
// a word of the transpose. Aligned: both sizes are whole numbers of such packs and words.
template <class T, class Fp8, bool Aligned>
__global__ void __launch_bounds__(kCastThreads, 4)
    cast_transpose(const T* input, i64 rows, i64 columns, Scalar<f32> scale, u32* record,
                   u8* output, u8* transposed) {
  constexpr int kTile = 4 * kWarp, kVec = 16 / sizeof(T), kAcross = kTile / kVec;
  __shared__ u32 words[kTile][kWarp];
  // Lanes write columns that lie kVec apart; the XOR sends them to different banks.
  auto word = [](int column, int quad) -> u32& {
    return words[column][quad ^ column / kVec * (kVec / 4)];
  };
  const u32 tiles_across = ceil_div<i64>(columns, kTile);
  const i64 top = i64(blockIdx.x / tiles_across) * kTile;
  const i64 left = i64(blockIdx.x % tiles_across) * kTile;
  const int height = rows - top < kTile ? rows - top : kTile;
  const int width = columns - left < kTile ? columns - left : kTile;
  const f32 factor = *scale;
  Amax amax;

  const int x = threadIdx.x % kAcross * kVec;
  const int count = !Aligned ? width - x : kVec;
  _Pragma("unroll 1") for (int quad = threadIdx.x / kAcross; 4 * quad < height && x < width;
                           quad += kCastThreads / kAcross) {
    const i64 at = (top + 4 * quad) * columns + left + x;
    auto count_in = [&](int r) { return Aligned || 4 * quad + r < height ? count : 0; };
    Pack<T, kVec> packs[4];
    BC_UNROLL for (int r = 0; r < 4; ++r) packs[r] =
        load_some<kVec, Aligned>(input + at + r * columns, count_in(r));
    Pack<u32, kVec / 4> codes[4];
    BC_UNROLL for (int r = 0; r < 4; ++r) {
      const auto values = convert_pack<f32>(packs[r]);
      const auto bytes = encode<Fp8>(values, factor);
      amax.add(values);
      store_some<Aligned>(output + at + r * columns, bytes, count_in(r));
      codes[r] = bit_cast<Pack<u32, kVec / 4>>(bytes);
    }
    BC_UNROLL for (int i = 0; i < kVec; ++i) {
      const u32 pick = 0x40 + 0x11 * (i % 4);  // byte i % 4 of both words
      word(x + i, quad) = __byte_perm(__byte_perm(codes[0][i / 4], codes[1][i / 4], pick),
                                      __byte_perm(codes[2][i / 4], codes[3][i / 4], pick), 0x5410);
    }
  }
  __syncthreads();

  const int quad = threadIdx.x % kWarp;
  _Pragma("unroll 4") for (int column = threadIdx.x / kWarp; column < width && 4 * quad < height;
                           column += kCastThreads / kWarp)
      store_some<Aligned>(transposed + (left + column) * rows + top + 4 * quad,
                          bit_cast<Pack<u8, 4>>(word(column, quad)),
                          Aligned ? 4 : height - 4 * quad);
  amax.record(record);
}

// codes = x * (limit / amax) and scale = amax / limit, where amax is at least `floor`.
template <class Row, class T>
__global__ void __launch_bounds__(Row::kBlockThreads)
    quantize_rows(i64 rows, i64 columns, Matrix<const T> input, f32 limit, f32 floor,
                  Matrix<u8> codes, f32* scales) {
  Row row(Row::first(), rows, columns, input);
  auto x = row.read(input);
  Amax amax{bit_cast<u32>(floor)};
  row.each([&](auto slot) { amax.add(x(slot)); });
  const f32 largest =
      bit_cast<f32>(row.reduce(amax.bits, [](u32 a, u32 b) { return Amax::larger(a, b); }));
  if (row.leads()) scales[row.index] = largest / limit;
  const f32 factor = limit / largest;
  row.each([&](auto slot) { row.write(codes, slot, encode<e4m3>(x(slot), factor)); });
}

}  // namespace bc
