// Matrices of at most N <= 32 rows and columns. A team of N lanes takes one, each lane holding a
// row in registers, so a matrix crosses memory once.
#include "matrices.cuh"

namespace bc {

// The lower factor, with zeros above it. `status` is the order of the first minor that fails, or 0.
template <class T, int N>
__global__ void __launch_bounds__(kSmallThreads)
    cholesky(Matrices<const T> a, Matrices<T> factor, i32* status, i64 count, i32 n) {
  const Team<N> team(count);
  const int i = team.lane;
  T row[N];
  BC_UNROLL for (int j = 0; j < N; ++j) row[j] = i < n && j <= i ? a(team.task, i, j) : T(i == j);

  i32 failed = 0;
  BC_UNROLL for (int k = 0; k < N; ++k) {
    const auto pivot = team.from(k, real(row[k])), root = sqrt(pivot);
    if (!(pivot > 0) && !failed && k < n) failed = k + 1;
    const T l = i > k ? row[k] / root : T(i == k ? root : 0);
    BC_UNROLL for (int j = k + 1; j < N; ++j) row[j] = row[j] - l * conj(team.from(j, l));
    if (team.stores && i < n && k < n) factor(team.task, i, k) = l;
  }
  if (team.stores && i == 0) status[team.task] = failed;
}

// Rows stay in their lanes, and a swap exchanges only their places. `status` is the position of the
// first zero pivot, counted from 1, or 0.
template <class T, int N, int Vec>
__global__ void __launch_bounds__(kSmallThreads)
    lu(Matrices<const T> a, Matrices<T> factors, i32* pivots, i32* status, i64 count, i32 m, i32 n,
       bool pivoting) {
  const Team<N> team(count);
  const int steps = m < n ? m : n;
  T row[N];
  load_row<Vec>(row, a, team.task, team.lane < m ? team.lane : 0, team.lane < m ? n : 0);

  i32 place = team.lane, swapped = 0, failed = 0;
  BC_UNROLL for (int k = 0; k < N; ++k) {
    const bool eligible = place == k || (pivoting && place > k && place < m && k < steps);
    const Candidate<T> own{eligible ? Candidate<T>::key_of(row[k]) : -1, place * N + team.lane};
    const u32 best = warp_reduce(own, BetterPivot(), N).row;
    const int source = best % N, chosen = best / N;
    place = place == chosen ? k : place == k ? chosen : place;
    if (team.lane == k) swapped = chosen + 1;

    const T pivot = team.from(source, row[k]);
    if (pivot == T(0) && !failed && k < steps) failed = k + 1;
    const bool below = place > k && pivot != T(0) && k < steps;
    // Idle lanes divide 1 by 1: a zero would send the whole warp down the division's slow path.
    const T ratio = (below ? row[k] : T(1)) / (below ? pivot : T(1)), l = below ? ratio : T(0);
    if (below) row[k] = l;
    BC_UNROLL for (int j = k + 1; j < N; ++j) row[j] = row[j] - l * team.from(source, row[j]);
  }

  if (!team.stores) return;
  if (place < m) store_row<1>(row, factors, team.task, place, n);
  if (team.lane < steps) pivots[team.task * steps + team.lane] = swapped;
  if (team.lane == 0) status[team.task] = failed;
}

// L X = B by forward substitution, where X may be B. A task is one of `parts` runs of `width`
// columns. Columns go kGroup at a time, which hides the latency of a step's shuffle.
template <class T, int N, int kGroup>
__global__ void __launch_bounds__(kSmallThreads)
    substitute(Matrices<const T> l, Matrices<const T> b, Matrices<T> x, i64 count, i32 n,
               i64 columns, i64 parts, i32 width, bool unit) {
  const Team<N> team(count * parts);
  const i64 matrix = parts == 1 ? team.task : team.task / parts;
  const i64 first = (team.task - matrix * parts) * width;
  const int i = team.lane;
  const bool live = team.stores && i < n;
  T row[N];
  BC_UNROLL for (int k = 0; k < N - 1; ++k) row[k] = live && k < i ? l(matrix, i, k) : T(0);
  const T scale = live && !unit ? T(1) / l(matrix, i, i) : T(1);

  for (i64 j = first; j < first + width; j += kGroup) {
    T rest[kGroup];
    BC_UNROLL for (int g = 0; g < kGroup; ++g) {
      rest[g] = live && j + g < columns ? b(matrix, i, j + g) : T(0);
    }
    BC_UNROLL for (int k = 0; k < N - 1; ++k) {
      BC_UNROLL for (int g = 0; g < kGroup; ++g) {
        const T solved = team.from(k, rest[g] * scale);
        if (i > k) rest[g] = rest[g] - row[k] * solved;
      }
    }
    BC_UNROLL for (int g = 0; g < kGroup; ++g) {
      if (live && j + g < columns) x(matrix, i, j + g) = rest[g] * scale;
    }
  }
}

}  // namespace bc
