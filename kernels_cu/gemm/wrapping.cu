// Products of integers of any width. Sums are unsigned, so they wrap, and have the low bits of the
// exact sum whatever the signs.
#include <base.cuh>

namespace bc {

constexpr int kWrappingSide = 64, kWrappingDepth = 16, kWrappingThreads = 256;

// A batch of operands, each with `lines` rows of a or columns of b.
template <class T>
struct Factor {
  const T* data;
  i64 batch_step, line_step, depth_step, lines;

  // Neighbouring threads read along the denser axis. What lies outside is 0.
  template <class Sum>
  BC_INLINE void stage(Sum (&tile)[kWrappingDepth][kWrappingSide + 1], i64 matrix, i64 first,
                       i64 start, i64 depth) const {
    BC_UNROLL for (int n = 0; n < kWrappingSide * kWrappingDepth; n += kWrappingThreads) {
      const int at = n + threadIdx.x;
      const int line = depth_step == 1 ? at / kWrappingDepth : at % kWrappingSide;
      const int k = depth_step == 1 ? at % kWrappingDepth : at / kWrappingSide;
      const i64 offset =
          matrix * batch_step + (first + line) * line_step + (start + k) * depth_step;
      tile[k][line] = first + line < lines && start + k < depth ? Sum(data[offset]) : 0;
    }
  }
};

// A block takes one tile of the result, and a thread 4 x 4 of its elements, 16 apart.
template <class T, class Result>
__global__ void __launch_bounds__(kWrappingThreads, 2)
    wrapping_product(Factor<T> a, Factor<T> b, i64 depth, Result* output, i64 batch_step,
                     i64 row_step, i64 column_step) {
  using Sum = If<sizeof(Result) == 8, u64, u32>;
  constexpr int kApart = 16, kEach = kWrappingSide / kApart;
  __shared__ Sum left[kWrappingDepth][kWrappingSide + 1], right[kWrappingDepth][kWrappingSide + 1];
  const u32 down = ceil_div<i64>(a.lines, kWrappingSide);
  const u32 across = ceil_div<i64>(b.lines, kWrappingSide);
  const i64 matrix = blockIdx.x / across / down;
  const i64 top = i64(blockIdx.x / across % down) * kWrappingSide;
  const i64 first = i64(blockIdx.x % across) * kWrappingSide;
  const int row = threadIdx.x / kApart, column = threadIdx.x % kApart;

  Sum sums[kEach][kEach] = {};
  for (i64 start = 0; start < depth; start += kWrappingDepth) {
    a.stage(left, matrix, top, start, depth);
    b.stage(right, matrix, first, start, depth);
    __syncthreads();
    BC_UNROLL for (int k = 0; k < kWrappingDepth; ++k) {
      BC_UNROLL for (int i = 0; i < kEach; ++i) {
        BC_UNROLL for (int j = 0; j < kEach; ++j) {
          sums[i][j] += left[k][row + i * kApart] * right[k][column + j * kApart];
        }
      }
    }
    __syncthreads();
  }

  BC_UNROLL for (int i = 0; i < kEach; ++i) {
    BC_UNROLL for (int j = 0; j < kEach; ++j) {
      const i64 m = top + row + i * kApart, n = first + column + j * kApart;
      if (m < a.lines && n < b.lines) {
        output[matrix * batch_step + m * row_step + n * column_step] = Result(sums[i][j]);
      }
    }
  }
}

}  // namespace bc
