// Products so small that the cost of the call counts, and not that of the arithmetic.
#include <collective.cuh>

#include "epilogue.cuh"

namespace bc {

constexpr int kSmallWarps = 4;

// epilogue(x * weight^T). A warp takes one row of the weight, and Rows rows of x. The length of a
// row is `packs` of 16 bytes, and a lane has the loads of Steps of them in flight.
template <class Formula, class T, int Rows, int Steps, class... Operands>
__global__ void __launch_bounds__(kSmallWarps* kWarp, 1)
    small_product(const T* x, i64 x_stride, i32 rows, const T* weight, i64 weight_stride,
                  i32 features, i32 packs, Operands... operands) {
  constexpr int kVec = 16 / sizeof(T);
  int lane = threadIdx.x % kWarp, first = blockIdx.y * Rows;
  int feature = blockIdx.x * kSmallWarps + threadIdx.x / kWarp;
  if (feature >= features) return;

  f32 sums[Rows] = {};
  for (int base = lane * kVec; base < packs * kVec; base += Steps * kWarp * kVec) {
    Words<T, kVec> w[Steps], v[Steps][Rows];
    // Steps and rows past the last read it again, which keeps the loads free of branches.
    BC_UNROLL for (int s = 0; s < Steps; ++s) {
      const int k = minimum(base + s * kWarp * kVec, (packs - 1) * kVec);
      w[s] = bit_cast<Words<T, kVec>>(load<kVec>(weight + feature * weight_stride + k));
      BC_UNROLL for (int r = 0; r < Rows; ++r) v[s][r] =
          bit_cast<Words<T, kVec>>(load<kVec>(x + minimum(first + r, rows - 1) * x_stride + k));
    }
    BC_UNROLL for (int s = 0; s < Steps; ++s) {
      const auto a = bit_cast<Pack<T, kVec>>(w[s]);
      BC_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto b = bit_cast<Pack<T, kVec>>(v[s][r]);
        f32 sum = sums[r];
        BC_UNROLL for (int i = 0; i < kVec; ++i) sum += widen(b[i]) * widen(a[i]);
        if (base + s * kWarp * kVec < packs * kVec) sums[r] = sum;
      }
    }
  }

  f32 own = 0;  // lane r finishes row r
  BC_UNROLL for (int r = 0; r < Rows; ++r) {
    f32 sum = warp_reduce(sums[r], Plus());
    if (lane == r) own = sum;
  }
  if (lane < Rows && first + lane < rows) finish<Formula>(own, first + lane, feature, operands...);
}

}  // namespace bc
