// Householder reflectors H = I - tau v v^H, of at most M <= 32 rows. A lane holds a column in
// registers, so its product with v needs no other lane. Matrices come transposed: a column is a
// row.
#include <functions/arithmetic.cuh>

#include "matrices.cuh"

namespace bc {

// As LAPACK's geqrf leaves it, by a team of N lanes.
template <class T, int M, int N, int LoadVec, int StoreVec>
__global__ void __launch_bounds__(kSmallThreads)
    householder_qr(Matrices<const T> a, Matrices<T> packed, T* tau, i64 count, i32 m, i32 n) {
  using Real = decltype(pivot_size(T()));
  constexpr Real kLeastNormal = sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022;
  const Team<N> team(count);
  const int j = team.lane, steps = m < n ? m : n;
  T column[M], own_tau = T(0);
  load_row<LoadVec>(column, a, team.task, j < n ? j : 0, m);

  BC_UNROLL for (int k = 0; k < (M < N ? M : N); ++k) {
    if (k >= steps) break;
    T v[M];
    Real largest = kLeastNormal;  // the squares are those of x / largest, which stay in range
    BC_UNROLL for (int i = k; i < M; ++i) {
      v[i] = team.from(k, column[i]);
      largest = fmax(largest, fmax(fabs(real(v[i])), fabs(imag(v[i]))));
    }
    const Real shrink = 1 / largest;
    Real rest = 0;
    BC_UNROLL for (int i = k; i < M; ++i) {
      v[i] = v[i] * shrink;
      if (i > k) rest += real(v[i] * conj(v[i]));
    }
    const T alpha = v[k];
    const bool reflects = rest != 0 || imag(alpha) != 0;
    const Real beta = -copysign(sqrt(real(alpha * conj(alpha)) + rest), real(alpha));
    const T scale = reflects ? (T(beta) - alpha) / beta : T(0);
    const T to_unit = reflects ? T(1) / (alpha - T(beta)) : T(0);

    T overlap = column[k];
    BC_UNROLL for (int i = k + 1; i < M; ++i) {
      v[i] = i < m ? v[i] * to_unit : T(0);
      overlap = overlap + conj(v[i]) * column[i];
    }
    overlap = overlap * conj(scale);
    if (j == k) {
      own_tau = scale;
      if (reflects) column[k] = T(beta * largest);
      BC_UNROLL for (int i = k + 1; i < M; ++i) column[i] = v[i];
    } else if (j > k && reflects) {
      column[k] = column[k] - overlap;
      BC_UNROLL for (int i = k + 1; i < M; ++i) column[i] = column[i] - v[i] * overlap;
    }
  }

  if (!team.stores || j >= n) return;
  store_row<StoreVec>(column, packed, team.task, j, m);
  if (j < steps) tau[team.task * steps + j] = own_tau;
}

// Applies `steps` reflectors to each of the `columns` of c, which is the identity if it has no
// data. From the right, c H is (H^T c^T)^T, and H^T has conj(v).
template <class T, int M, int LoadVec, int StoreVec>
__global__ void __launch_bounds__(kSmallThreads)
    reflect(Matrices<const T> reflectors, const T* tau, Matrices<const T> c, Matrices<T> output,
            i64 count, i64 columns, i32 m, i32 steps, bool left, bool adjoint) {
  const i64 task = i64(blockIdx.x) * kSmallThreads + threadIdx.x;
  if (task >= count * columns) return;
  const i64 matrix = task / columns, j = task - matrix * columns;
  T column[M];
  BC_UNROLL for (int i = 0; i < M; ++i) column[i] = T(i == j);
  if (c.data) load_row<LoadVec>(column, c, matrix, j, m);

  for (int done = 0; done < steps; ++done) {
    const int k = left == adjoint ? done : steps - 1 - done;
    T v[M], overlap = T(0), scale = tau[matrix * steps + k];
    BC_UNROLL for (int i = 0; i < M; ++i) {
      v[i] = i > k && i < m ? reflectors(matrix, k, i) : T(i == k);
      if (!left) v[i] = conj(v[i]);
    }
    BC_UNROLL for (int i = 0; i < M; ++i) {
      if (i >= k && i < m) overlap = overlap + conj(v[i]) * column[i];
    }
    overlap = overlap * (adjoint ? conj(scale) : scale);
    BC_UNROLL for (int i = 0; i < M; ++i) {
      if (i >= k && scale != T(0)) column[i] = column[i] - v[i] * overlap;
    }
  }
  store_row<StoreVec>(column, output, matrix, j, m);
}

}  // namespace bc
