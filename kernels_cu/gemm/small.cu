// Products so small that the cost of the call counts, and not that of the arithmetic.
#include <collective.cuh>

#include "epilogue.cuh"

namespace bc {

constexpr int kSmallWarps = 4;

// epilogue(x * weight^T). A warp takes one row of the weight, and Rows rows of x. The length of a
// row is `packs` of 16 bytes.
template <class Formula, class T, int Rows, class... Operands>
__global__ void __launch_bounds__(kSmallWarps* kWarp)
    small_product(const T* x, i64 x_stride, i32 rows, const T* weight, i64 weight_stride,
                  i32 features, i32 packs, Operands... operands) {
  constexpr int kVec = 16 / sizeof(T);
  int lane = threadIdx.x % kWarp, first = blockIdx.y * Rows;
  int feature = blockIdx.x * kSmallWarps + threadIdx.x / kWarp;
  if (feature >= features) return;

  f32 sums[Rows] = {};
  _Pragma("unroll 2") for (int k = lane * kVec; k < packs * kVec; k += kWarp * kVec) {
    auto w = load<kVec>(weight + feature * weight_stride + k);
    BC_UNROLL for (int r = 0; r < Rows; ++r) {
      // Rows past the last read it again, which keeps the loads free of branches.
      auto v = load<kVec>(x + minimum(first + r, rows - 1) * x_stride + k);
      BC_UNROLL for (int i = 0; i < kVec; ++i) sums[r] += widen(v[i]) * widen(w[i]);
    }
  }

  Pack<f32, 1> own = {};  // lane r finishes row r
  BC_UNROLL for (int r = 0; r < Rows; ++r) {
    f32 sum = warp_reduce(sums[r], Plus());
    if (lane == r) own[0] = sum;
  }
  if (lane < Rows && first + lane < rows)
    finish<Formula, f32>(own, first + lane, feature, operands...);
}

}  // namespace bc
