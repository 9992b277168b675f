// 2:4 sparse weights. families/gemm/sparse.py describes the format.
#include <collective.cuh>
#include <math.cuh>
#include <ptx/warpgroup.cuh>
#include <swizzled_tile.cuh>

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

// The same on wgmma. Each of Groups warpgroups takes 64 rows of the weight and all Width of the
// block's rows of x. A step covers 128 columns: one line of values, and two of x.
template <class T, int Groups, int Width, int Stages>
__global__ void __launch_bounds__(Groups * 128, 1)
    sparse_product_by_groups(Rows values, const u16* positions, Rows x, const T* __restrict__ bias,
                             T* __restrict__ output) {
  constexpr int kHeight = 64 * Groups, kThreads = 128 * Groups;
  struct Stage {
    SwizzledTile<T, kHeight, false> kept;
    SwizzledTile<T, Width, false> dense[2];
  };
  Stage* stages = aligned<Stage, 1024>(ptx::dynamic_shared<u8>());
  const auto tile =
      in_bands(blockIdx.x, ceil_div<i64>(values.count, kHeight), ceil_div<i64>(x.count, Width));
  const i32 top = tile[0] * kHeight, left = tile[1] * Width,
            steps = 2 * ceil_div<i64>(values.bytes, 256);
  auto loader = [&]<int Side>(const Rows& of, i32 first) {
    return TileLoader<T, Side, false, kThreads>(reinterpret_cast<const T*>(of.data), of.stride / 2,
                                                first, of.count - first, of.bytes / 2, nullptr);
  };
  const auto of_values = loader.template operator()<kHeight>(values, top);
  const auto of_x = loader.template operator()<Width>(x, left);
  auto fetch = [&](u32 step) {
    if (i32(step) < steps) {
      of_values.fetch(stages[step % Stages].kept, step);
      BC_UNROLL for (int i = 0; i < 2; ++i)
          of_x.fetch(stages[step % Stages].dense[i], 2 * step + i);
    }
    ptx::commit_copies();
  };
  const i32 feature = top + threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4;
  // Rows and words past the end read the last again: their values are zeros.
  const i32 words = values.bytes / 16, last = values.count - 1;
  const u16* upper = positions + i64(minimum(feature, last)) * words;
  const u16* lower = positions + i64(minimum(feature + 8, last)) * words;
  auto fetch_positions = [&](i32 step) {
    Pack<u32, 4> found;
    BC_UNROLL for (int i = 0; i < 2; ++i) {
      const u32 word = minimum<i32>(step * 8 + 4 * i + threadIdx.x % 4, words - 1);
      found[2 * i] = upper[word], found[2 * i + 1] = lower[word];
    }
    return found;
  };
  // A stage is refilled once every warp's products on it are done, while the next ones run.
  auto await = [&] {
    ptx::wait_for_copies<Stages - 3>();
    ptx::publish_to_products();
    ptx::wait_for_products<1>();
    __syncthreads();
  };

  f32 sums[Width / 2] = {};
  const u32 row = __shfl_sync(kAllLanes, threadIdx.x / 128 * 64, 0);  // for a uniform register
  auto ahead = fetch_positions(0);
  auto multiply = [&](u32 step, Pack<u32, 2>& now) {
    const Stage& stage = stages[step % Stages];
    BC_UNROLL for (int i = 0; i < 2; ++i) now[i] =
        safe_positions(ahead[2 * i] | ahead[2 * i + 1] << 16);
    ptx::pin(now);
    ahead = fetch_positions(step + 1);
    ptx::begin_products();
    BC_UNROLL for (int i = 0; i < 2; ++i) {
      ptx::warpgroup_mma_sparse<T, 0>(sums, stage.kept.at(row, 32 * i), stage.dense[i].at(0, 0),
                                      now[i]);
      ptx::warpgroup_mma_sparse<T, 1>(sums, stage.kept.at(row, 32 * i + 16),
                                      stage.dense[i].at(0, 32), now[i]);
    }
    ptx::commit_products();
    await();
    fetch(step + Stages - 1);
  };
  BC_UNROLL for (int step = 0; step < Stages - 2; ++step) fetch(step);
  await();
  fetch(Stages - 2);
  Pack<u32, 2> even = {}, odd = {};  // a product reads its positions until it is done
  u32 step = 0;
  _Pragma("unroll 1") do {
    multiply(step, even), ptx::pin(odd);
    multiply(step + 1, odd), ptx::pin(even);
  }
  while (i32(step += 2) < steps);
  ptx::wait_for_products<0>(sums, odd);

  BC_UNROLL for (int half = 0; half < 2; ++half) {
    const i64 own = feature + 8 * half;
    const f32 offset = bias && own < values.count ? bias[own].wide() : 0;
    BC_UNROLL for (int i = 0; i < Width / 4; ++i) {
      const i64 row = left + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (own < values.count && row < x.count)
        output[row * values.count + own] = T::from(sums[i / 2 * 4 + 2 * half + i % 2] + offset);
    }
  }
}

}  // namespace bc
