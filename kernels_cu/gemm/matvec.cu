// One row times a large weight, which is bound by reading the weight once.
#include <collective.cuh>
#include <ptx/overlap.cuh>

#include "epilogue.cuh"

namespace bc {

constexpr int kMatvecThreads = 256, kMatvecUnroll = 4;

template <class T>
struct WeightRows {
  const T* data;
  i64 stride;
};

// Block b takes row b of `first` and of `second`, each `packs` of 16 bytes long. Their products
// with x are the results 2b and 2b + 1 or, if Gated, give result b as silu(first) * second. The
// `early` blocks may start before x is written, and fetch their weights in that time.
template <class Formula, class T, bool Gated, class... Operands>
__global__ void __launch_bounds__(kMatvecThreads, 4)
    matvec(const T* x, WeightRows<T> first, WeightRows<T> second, i32 packs, i32 early,
           Operands... operands) {
  constexpr int kVec = 16 / sizeof(T);
  const int threads = blockDim.x;
  const T *a = first.data + blockIdx.x * first.stride,
          *b = second.data + blockIdx.x * second.stride;
  ptx::let_next_kernel_start();
  if (threadIdx.x < 2 && blockIdx.x < early)
    ptx::prefetch_to_l2(threadIdx.x ? b : a, 16 * minimum(packs, kMatvecUnroll * threads));
  ptx::wait_for_previous_kernel();

  Pack<f32, 2> sums = {};
  _Pragma("unroll 1") for (int start = threadIdx.x; start < packs;
                           start += kMatvecUnroll * threads) {
    Pack<T, kVec> w[kMatvecUnroll][2];
    // Packs past the end read the last again, which keeps the loads free of branches.
    auto at = [&](int u) { return minimum(start + u * threads, packs - 1) * kVec; };
    BC_UNROLL for (int u = 0; u < kMatvecUnroll; ++u) {
      w[u][0] = load<kVec>(a + at(u)), w[u][1] = load<kVec>(b + at(u));
    }
    BC_UNROLL for (int u = 0; u < kMatvecUnroll; ++u) {
      const auto v = load<kVec>(x + at(u));
      BC_UNROLL for (int r = 0; r < 2; ++r) {
        f32 sum = sums[r];
        BC_UNROLL for (int i = 0; i < kVec; ++i) sum += widen(v[i]) * widen(w[u][r][i]);
        sums[r] = start + u * threads < packs ? sum : sums[r];
      }
    }
  }
  sums = block_reduce(
      sums, [](auto s, auto t) { return Pack<f32, 2>{{s[0] + t[0], s[1] + t[1]}}; }, threads);
  if constexpr (Gated) {
    const f32 gated = sums[0] / (1 + exp(-sums[0])) * sums[1];
    if (threadIdx.x == 0) finish<Formula>(gated, 0, blockIdx.x, operands...);
  } else if (threadIdx.x < 2) {
    const i64 feature = 2 * i64(blockIdx.x) + threadIdx.x;
    finish<Formula>(threadIdx.x ? sums[1] : sums[0], 0, feature, operands...);
  }
}

}  // namespace bc
