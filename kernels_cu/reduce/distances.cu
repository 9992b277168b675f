// output[batch, i, j] = Formula::finish(reduction over k of Formula::apply(a[i, k] - b[j, k])),
// tiled as a matrix product is: a block takes kTile rows of each side, and a thread kOwn of each.
#include <reducers.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kTile = 64, kOwn = 4, kDepth = 16, kDistanceThreads = 256;

template <class Formula, class Reducer, class T>
__global__ void __launch_bounds__(kDistanceThreads)
    distances(Shape<i32, 3> tiles, const T* a, const T* b, T* output, i64 rows, i64 columns,
              i64 length, Wide<T> order) {
  using Own = Pack<Wide<T>, kOwn>;
  constexpr int kAcross = kTile / kOwn;
  // Transposed, so that a thread's rows are one load. The spare pack spreads stores over the banks.
  __shared__ Own staged[2][kDepth][kAcross + 1];
  i32 at[3];
  tiles.split(blockIdx.x, at);
  const i64 first_column = i64(at[0]) * kTile, first_row = i64(at[1]) * kTile, batch = at[2];
  const int x = threadIdx.x % kAcross, y = threadIdx.x / kAcross;
  static_assert(kAcross == kDepth && kAcross * kAcross == kDistanceThreads);

  // Both sides are padded with zeros, and a difference of zero adds nothing to any distance.
  auto fetch = [&](const T* side, i64 count, i64 first, i64 k) {
    Own own;
    BC_UNROLL for (int i = 0; i < kOwn; ++i) {
      const i64 row = first + y * kOwn + i;
      own[i] = row < count && k < length ? widen(side[(batch * count + row) * length + k]) : 0;
    }
    return own;
  };

  Reducer states[kOwn * kOwn];
  BC_UNROLL for (Reducer& state : states) state = Reducer::identity();
  for (i64 depth = 0; depth < length; depth += kDepth) {
    const Own of_a = fetch(a, rows, first_row, depth + x);
    const Own of_b = fetch(b, columns, first_column, depth + x);
    __syncthreads();  // the last round has been read
    staged[0][x][y] = of_a;
    staged[1][x][y] = of_b;
    __syncthreads();
    _Pragma("unroll 4") for (int k = 0; k < kDepth; ++k) {
      const Own left = staged[0][k][y], right = staged[1][k][x];
      BC_UNROLL for (int i = 0; i < kOwn * kOwn; ++i) {
        const Wide<T> term = get<0>(Formula::apply(left[i / kOwn] - right[i % kOwn], order));
        states[i].add(splat<1>(term), 0);
      }
    }
  }

  BC_UNROLL for (int i = 0; i < kOwn * kOwn; ++i) {
    const i64 row = first_row + y * kOwn + i / kOwn, column = first_column + x * kOwn + i % kOwn;
    if (row >= rows || column >= columns) continue;
    output[(batch * rows + row) * columns + column] =
        convert<T>(get<0>(Formula::finish(states[i].total, order)));
  }
}

}  // namespace bc
