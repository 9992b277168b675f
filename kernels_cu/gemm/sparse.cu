// 2:4 sparse weights. families/gemm/sparse.py describes the format.
#include <ptx/packed_mma.cuh>

#include "../tile/dense_mainloop.cuh"

namespace bc {

constexpr int kCompressThreads = 256;

// Keeps the two largest of each four 16-bit floats, the earlier among equals. A thread has 8.
__global__ void __launch_bounds__(kCompressThreads)
    sparse_compress(const u16* weight, i64 count, u16* values, u8* positions) {
  i64 n = i64(blockIdx.x) * kCompressThreads + threadIdx.x;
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

// Only the left operand of tensor cores can be sparse, so the product is weight * x^T. A task's
// depth counts kept values. A step has 64 of those in each row, which cover 128 columns of x.
namespace tile {

// A tile of Values, and the positions of its rows. Rows past the end have those of the last.
template <class Values>
struct SparseLoader {
  static constexpr int kSide = Values::Tile::kSide, kTmaBytes = Values::kTmaBytes;
  static constexpr int kCopiers = Values::kCopies ? kWarpgroup : kWarp;
  static constexpr bool kCopies = true;
  struct alignas(1024) Tile : Values::Tile {
    Pack<u32, 2> positions[kSide][2];  // of each half of the step
  };
  Values values;
  const u8* positions;
  i64 stride;

  BC_INLINE void prefetch_maps() const { values.prefetch_maps(); }

  BC_INLINE auto open(const Task& task, i32 first, i32 count) const {
    const auto fetch_values = values.open(task, first, count);
    return [=, this](Tile& tile, i32 step, ptx::Barrier& full, bool leads) {
      fetch_values(tile, step, full, leads);
      BC_UNROLL for (int i = 0; i < kSide; i += kCopiers) {
        const i32 row = i + threadIdx.x % kCopiers;
        if (kSide % kCopiers && row >= kSide) break;
        const u8* line = positions + min(first + row, count - 1) * stride;
        ptx::copy_async(tile.positions[row], line + 16 * step);
      }
    };
  }
};

// Two steps of a Loader as one.
template <class Loader>
struct DoubleLoader {
  using Tile = Array<typename Loader::Tile, 2>;
  static constexpr int kTmaBytes = 2 * Loader::kTmaBytes;
  static constexpr bool kCopies = Loader::kCopies;
  Loader loader;

  BC_INLINE void prefetch_maps() const { loader.prefetch_maps(); }

  BC_INLINE auto open(Task task, i32 first, i32 count) const {
    task.depth.count *= 2;
    const auto fetch = loader.open(task, first, count);
    return [=](Tile& halves, i32 step, ptx::Barrier& full, bool leads) {
      BC_UNROLL for (int i = 0; i < 2; ++i) fetch(halves[i], 2 * step + i, full, leads);
    };
  }
};

template <class M, class A, class B>
struct SparseMainloop : TwoOperands<A, B, A::kCopiers> {
  using Mma = M;
  using Sums = typename Mma::Sums;
  static constexpr int kBlocks = Sums::kBlocks, kProducerRegisters = 72;
  Fault disordered;

  // wgmma reads the positions' registers until it is done, so each step is waited for. Another
  // consumer has the tensor cores meanwhile.
  template <bool Ragged>
  BC_INLINE void consume(Sums& sums, auto& pipeline, const Task& task, u32 turn, u32 top,
                         auto issued) const {
    i32 remaining = uniform(task.depth.count);
    u32 faults[kBlocks] = {};
    if constexpr (Mma::kAsync) ptx::pin(sums.values);
    _Pragma("unroll 1") do {
      const auto& [weight, x] = pipeline.wait(turn);
      u32 positions[kBlocks][2];
      BC_UNROLL for (int i = 0; i < kBlocks; ++i) {
        read_positions(positions[i], faults[i], weight, top + Mma::row(i), remaining);
      }
      multiply(sums, weight, top, positions, x);
      pipeline.release(turn++);
    }
    while ((remaining -= A::Tile::kDepth) > 0);
    issued();
    BC_UNROLL for (int i = 0; i < kBlocks; ++i) spoil(sums.values[i], faults[i]);
  }

 private:
  // For 16 rows from `top`. Word i of a lane serves the columns from 64 Pair + 32 i, where Pair is
  // lane / 2 % 2. Tensor cores are undefined unless first < second in every nibble, that is,
  // second + 3 - first >= 4. Any other nibble is replaced and, unless it is padding, noted.
  static BC_INLINE void read_positions(u32 (&words)[2], u32& faults, const typename A::Tile& weight,
                                       u32 top, i32 remaining) {
    constexpr u32 kFirstTwo = 0x44444444, kPlace = 0x33333333;
    const u32 row = top + Sums::row(0), pair = threadIdx.x / 2 % 2, odd = threadIdx.x % 2;
    const auto upper = load<2>(weight.positions[row][pair].items);
    const auto lower = load<2>(weight.positions[row + 8][pair].items);
    BC_UNROLL for (int i = 0; i < 2; ++i) {
      const u32 word = __byte_perm(upper[i], lower[i], odd ? 0x7632 : 0x5410);
      const u32 bad = ~((word >> 2 & kPlace) + (~word & kPlace)) & kFirstTwo;
      if (i32(32 * pair + 8 * odd) < remaining - 16 * i) faults |= bad;
      words[i] = word & ~(bad / 4 * 15) | bad;
    }
  }

  static BC_INLINE void multiply(Sums& sums, const typename A::Tile& weight, u32 top,
                                 u32 (&positions)[kBlocks][2], const typename B::Tile& x) {
    if constexpr (Mma::kAsync) ptx::pin(positions), ptx::wgmma_fence();
    multiply_half<0>(sums, weight, top, positions, x[0]);
    multiply_half<1>(sums, weight, top, positions, x[1]);
    if constexpr (Mma::kAsync) ptx::wgmma_commit(), ptx::wgmma_wait<0>(sums.values, positions);
  }

  template <int Pair>
  static BC_INLINE void multiply_half(Sums& sums, const typename A::Tile& weight, u32 top,
                                      const u32 (&positions)[kBlocks][2], const auto& x) {
    BC_UNROLL for (int i = 0; i < 2; ++i) {
      const u32 kept = 32 * Pair + 16 * i, k = 32 * i;
      if constexpr (Mma::kAsync) {
        BC_UNROLL for (int block = 0; block < kBlocks; ++block) {
          ptx::wgmma_sparse<Pair>(sums.values[block], weight.matrix(top + 64 * block, kept),
                                  x.matrix(0, k), positions[block][i]);
        }
      } else {
        Pack<u32, 4> left[kBlocks];
        BC_UNROLL for (int block = 0; block < kBlocks; ++block) {
          left[block] = weight.fragment(top + Mma::row(block), kept);
        }
        BC_UNROLL for (int j = 0; j < Sums::kColumns / 8; j += 2) {
          const u32 column = Mma::column() + 8 * j;
          const Pack<u32, 4> near = x.fragment(column, k), far = x.fragment(column, k + 16);
          BC_UNROLL for (int n = 0; n < 2 * kBlocks; ++n) {
            const int block = n / 2, h = n % 2;
            ptx::mma_sparse<typename A::Tile::Element, Pair>(
                sums.piece(block, j + h), left[block], {near[h], near[h + 2], far[h], far[h + 2]},
                positions[block][i]);
          }
        }
      }
    }
  }

  // Four lanes share two rows, whose faults are the low and the high half.
  BC_INLINE void spoil(f32 (&values)[Sums::kColumns / 2], u32 faults) const {
    if (!__any_sync(kAllLanes, faults)) return;
    if (faults) disordered.raise();
    BC_UNROLL for (int other = 1; other < 4; other *= 2) faults |=
        __shfl_xor_sync(kAllLanes, faults, other);
    BC_UNROLL for (int i = 0; i < Sums::kColumns / 2; ++i) {
      if (u16(faults >> i / 2 % 2 * 16)) values[i] = Fault::poison();
    }
  }
};

}  // namespace tile

template <class Formula, class Finish, class Roles, class Mainloop, class Scheduler,
          class... Operands>
__global__ void __launch_bounds__(Roles::kThreads, Roles::kBlocks)
    sparse_product(const __grid_constant__ Mainloop mainloop,
                   const __grid_constant__ Scheduler scheduler,
                   const __grid_constant__ Operands... operands) {
  tile::run_product<Formula, Finish, Roles>(mainloop, scheduler, operands...);
}

}  // namespace bc
