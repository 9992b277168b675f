// 2:4 sparse weights. families/gemm/sparse.py describes the format.
#include <collective.cuh>
#include <math.cuh>
#include <ring.cuh>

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
struct Positions {
  bool bad = false;

  BC_INLINE u32 safe(u32 word) {
    const u32 gaps = (word >> 2 & 0x33333333) + (~word & 0x33333333);
    const bool ordered = (gaps & kFirstTwo) == kFirstTwo;
    bad |= !ordered;
    return ordered ? word : kFirstTwo;
  }

  // What to add to a warp's sums: NaN if it has met a bad word.
  BC_INLINE f32 verdict(const Fault& disordered) const {
    if (bad) disordered.raise();
    return __any_sync(kAllLanes, bad) ? Fault::poison() : 0;
  }
};

// output = x * weight^T + bias. Only mma's left operand can be sparse, so a tile's rows are the
// weight's, and it is stored transposed. A step covers 64 columns of the weight.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 2)
    sparse_product(Rows values, const u16* positions, Rows x, const T* __restrict__ bias,
                   Fault disordered, T* __restrict__ output) {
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
  Positions checked;
  auto multiply = [&](const auto& kept, const auto& dense, int step) {
    u32 now[kPiecesDown];
    BC_UNROLL for (int i = 0; i < kPiecesDown; ++i) now[i] = checked.safe(ahead[i]);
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

  const f32 spoilt = checked.verdict(disordered);
  for_each_result<f32, 1>(sums, place, values.count, x.count, [&](auto sum, i64 feature, i64 row) {
    output[row * values.count + feature] =
        T::from(sum[0] + (bias ? bias[feature].wide() + spoilt : spoilt));
  });
}

// The same on wgmma. A block stays on its SM, and its last warp keeps TMA ahead. Each
// of Groups warpgroups takes 64 rows of the weight and all Width of a tile's rows of x. A step
// covers 128 columns: one line of values, two of x, and 16 bytes of positions.
template <class T, int Groups, int Width, int Stages>
__global__ void __launch_bounds__(Groups * 128 + kWarp, 1)
    sparse_product_by_groups(Rows values, Rows positions, Rows x, const T* __restrict__ bias,
                             Fault disordered, T* __restrict__ output, u8* room) {
  constexpr int kHeight = 64 * Groups;
  struct Stage {
    SwizzledTile<T, kHeight, false> kept;
    SwizzledTile<T, Width, false> dense[2];
  };
  auto& ring = *aligned<Ring<Stage, Stages>, 1024>(ptx::dynamic_shared<u8>());
  ring.init(4 * Groups);
  const i32 features = values.count, rows = x.count, lane = threadIdx.x % kWarp;
  const i32 last_step = positions.bytes / 16 - 1, steps = (last_step + 2) & -2;
  auto each_tile = [&](auto work) {
    const u32 down = ceil_div(features, kHeight), across = ceil_div(rows, Width);
    for (u32 tile = blockIdx.x, turn = 0; tile < down * across; tile += gridDim.x, turn += steps) {
      const auto at = in_bands(tile, down, across);
      work(i32(at[0]) * kHeight, i32(at[1]) * Width, turn);
    }
  };

  if (threadIdx.x >= 128 * Groups) {
    auto* maps = own_maps(room);
    auto describe = [&]<u32 Lines>(int i, const Rows& of) {
      ptx::describe<Lines>(maps + i, ring.drafts + i, of.data,
                           {i32(of.bytes / 2), i32(of.count), 1},
                           {of.stride, of.stride * of.count});
    };
    describe.template operator()<kHeight>(0, values);
    describe.template operator()<Width>(1, x);
    if (lane) return;
    each_tile([&](i32 top, i32 left, u32 first) {
      for (i32 step = 0; step < steps; ++step) {
        ring.fill(first + step, [&](Stage& stage, ptx::Barrier& arrived) {
          ptx::copy_box(&stage.kept, maps, 64 * step, top, 0, arrived);
          BC_UNROLL for (int i = 0; i < 2; ++i) {
            ptx::copy_box(stage.dense + i, maps + 1, 128 * step + 64 * i, left, 0, arrived);
          }
        });
      }
    });
    return;
  }

  const u32 line = __shfl_sync(kAllLanes, threadIdx.x / 128 * 64, 0);  // for a uniform register
  each_tile([&](i32 top, i32 left, u32 first) {
    // Pair p of each four lanes holds the positions of a step's half p. Rows and steps past the end
    // read the last again: their values are zeros.
    const i32 feature = top + threadIdx.x / kWarp * 16 + lane / 4;
    auto positions_of = [&](i32 row, i32 step) {
      const u8* start = positions.data + minimum(row, features - 1) * positions.stride;
      return load<2>(reinterpret_cast<const u32*>(start + 16 * minimum(step, last_step)) +
                     (lane & 2));
    };
    auto upper = positions_of(feature, 0), lower = positions_of(feature + 8, 0);

    f32 sums[Width / 2] = {};
    Positions checked;
    auto multiply = [&](i32 step, Pack<u32, 2>& now) {
      BC_UNROLL for (int i = 0; i < 2; ++i) {
        now[i] = checked.safe(__byte_perm(upper[i], lower[i], lane % 2 ? 0x7632 : 0x5410));
      }
      ptx::pin(now);
      upper = positions_of(feature, step + 1), lower = positions_of(feature + 8, step + 1);
      const Stage& stage = ring.await(first + step);
      ptx::begin_products();
      BC_UNROLL for (int i = 0; i < 2; ++i) {
        ptx::warpgroup_mma_sparse<T, 0>(sums, stage.kept.at(line, 16 * i),
                                        stage.dense[0].at(0, 32 * i), now[i]);
        ptx::warpgroup_mma_sparse<T, 1>(sums, stage.kept.at(line, 32 + 16 * i),
                                        stage.dense[1].at(0, 32 * i), now[i]);
      }
      ptx::commit_products();
      ptx::wait_for_products<1>();
      if (step) ring.release(first + step - 1);
    };
    Pack<u32, 2> even = {}, odd = {};  // a product reads its positions until it is done
    i32 step = 0;
    _Pragma("unroll 1") do {
      multiply(step, even), ptx::pin(odd);
      multiply(step + 1, odd), ptx::pin(even);
    }
    while ((step += 2) < steps);
    ptx::wait_for_products<0>(sums, odd);
    ring.release(first + steps - 1);

    // Sums go out in their own order, so that no row's address is held while others are stored.
    const f32 spoilt = checked.verdict(disordered);
    auto bias_of = [&](i32 own) {
      return spoilt + (bias && own < features ? bias[own].wide() : 0);
    };
    const f32 offsets[2] = {bias_of(feature), bias_of(feature + 8)};
    BC_UNROLL for (int i = 0; i < Width / 2; ++i) {
      const i32 own = feature + i / 2 % 2 * 8, row = left + i / 4 * 8 + lane % 4 * 2 + i % 2;
      if (own < features && row < rows)
        output[i64(row) * features + own] = T::from(sums[i] + offsets[i / 2 % 2]);
    }
  });
}

}  // namespace bc
