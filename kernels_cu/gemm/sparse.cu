// 2:4 sparse weights. families/gemm/sparse.py describes the format.
#include <pack.cuh>

#include "tiles.cuh"

namespace bc {

// Keeps the two largest of each four 16-bit floats, the earlier among equals. A thread has 8.
__global__ void __launch_bounds__(kTileThreads)
    sparse_compress(const u16* weight, i64 count, u16* values, u8* positions) {
  i64 n = i64(blockIdx.x) * kTileThreads + threadIdx.x;
  if (n >= count) return;
  auto groups = bit_cast<Array<u64, 2>>(load<8>(weight + 8 * n));
  Pack<u16, 4> kept;
  u32 places = 0;
  BC_UNROLL for (int g = 0; g < 2; ++g) {
    auto element = [&](int i) { return u16(groups[g] >> 16 * i); };
    // Without the sign, the bits order as the magnitudes do.
    auto key = [&](int i) { return (element(i) & 0x7fff) * 4 - i; };
    u32 winners = 0;
    BC_UNROLL for (int i = 0; i < 4; ++i) {
      int larger = 0;
      BC_UNROLL for (int j = 0; j < 4; ++j) larger += key(j) > key(i);
      winners |= (larger < 2) << i;
    }
    int first = __ffs(winners) - 1, second = 31 - __clz(winners);
    kept[2 * g] = element(first), kept[2 * g + 1] = element(second);
    places |= (first | second << 2) << 4 * g;
  }
  store(values + 4 * n, kept);
  positions[n] = places;
}

constexpr u32 kFirstTwo = 0x44444444;

// mma.sp is undefined unless first < second in every nibble, that is, second + 3 - first >= 4.
BC_INLINE u32 safe_positions(u32 word) {
  u32 gaps = (word >> 2 & 0x33333333) + (~word & 0x33333333);
  return (gaps & kFirstTwo) == kFirstTwo ? word : kFirstTwo;
}

// output = x * weight^T + bias. Only mma's left operand can be sparse, so a tile's rows are the
// weight's, and it is stored transposed. A step covers 64 columns of the weight.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 2)
    sparse_product(Rows values, const u16* positions, Rows x, const T* __restrict__ bias,
                   T* __restrict__ output) {
  Place place(values.count, x.count);

  // Positions go straight to registers, a step ahead: lane t of each four takes the step's word t.
  u32 ahead[kPiecesDown];
  auto fetch_positions = [&](int step) {
    i64 words = values.bytes / 16, word = i64(step) * 4 + threadIdx.x % 4;
    auto of_row = [&](i64 row) -> u32 {
      return row < values.count && word < words ? positions[row * words + word] : u16(kFirstTwo);
    };
    BC_UNROLL for (int i = 0; i < kPiecesDown; ++i) ahead[i] =
        of_row(place.lane_row(i)) | of_row(place.lane_row(i) + 8) << 16;
  };
  fetch_positions(0);

  Array<f32, 4> sums[kPiecesDown][kPiecesAcross] = {};
  auto multiply = [&](const auto& kept, const auto& dense, int step) {
    u32 now[kPiecesDown];
    BC_UNROLL for (int i = 0; i < kPiecesDown; ++i) now[i] = safe_positions(ahead[i]);
    fetch_positions(step + 1);
    auto half_step = [&]<int Half>() {
      Pack<u32, 4> right[kPiecesAcross];
      BC_UNROLL for (int j = 0; j < kPiecesAcross; ++j) right[j] =
          dense.right(place.warp_column + 8 * j, 4 * Half);
      BC_UNROLL for (int i = 0; i < kPiecesDown; ++i) {
        auto left = kept.left(place.warp_row + 16 * i, 2 * Half);
        BC_UNROLL for (int j = 0; j < kPiecesAcross; ++j)
            ptx::mma_sparse<T, Half>(sums[i][j], left, right[j], now[i]);
      }
    };
    half_step.template operator()<0>();
    half_step.template operator()<1>();
  };
  for_each_tile<4, Tile<64>, Tile<128>>(values, x, place, multiply);

  for_each_result<f32, 1>(sums, place, values.count, x.count, [&](auto sum, i64 feature, i64 row) {
    output[row * values.count + feature] = T::from(sum[0] + (bias ? bias[feature].wide() : 0));
  });
}

}  // namespace bc
