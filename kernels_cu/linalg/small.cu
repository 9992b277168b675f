// Matrices of at most N <= 32 rows and columns. A team of N lanes takes one, each lane holding a
// row in registers, so a matrix crosses memory once. Teams past the end repeat the last task and
// store nothing, since the whole warp must join each shuffle.
#include <collective.cuh>
#include <math.cuh>

namespace bc {

constexpr int kSmallThreads = 128;

template <class T>
struct Matrices {
  T* data;
  i64 batch_step, row_step, column_step;
  BC_INLINE T& operator()(i64 matrix, i64 row, i64 column) const {
    return data[matrix * batch_step + row * row_step + column * column_step];
  }
};

template <int N>
struct Team {
  i64 task;
  int lane = threadIdx.x % N;
  bool stores;

  BC_INLINE explicit Team(i64 tasks)
      : task(i64(blockIdx.x) * (kSmallThreads / N) + threadIdx.x / N) {
    stores = task < tasks;
    if (!stores) task = tasks - 1;
  }

  template <class T>
  BC_INLINE T from(int source, T value) const {
    return move_words(value,
                      [=](u32 word, int) { return __shfl_sync(kAllLanes, word, source, N); });
  }
};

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

// LAPACK's measure of a pivot, as bits: they order as the number does, with NaN greatest.
template <class T>
BC_INLINE auto pivot_key(T x) {
  if constexpr (kComplex<T>)
    return pivot_key(fabs(x.re) + fabs(x.im));
  else
    return bit_cast<If<sizeof(T) == 4, i32, i64>>(fabs(x));
}

// Rows stay in their lanes, and a swap exchanges only their places. `status` is the position of the
// first zero pivot, counted from 1, or 0.
template <class T, int N>
__global__ void __launch_bounds__(kSmallThreads)
    lu(Matrices<const T> a, Matrices<T> factors, i32* pivots, i32* status, i64 count, i32 m, i32 n,
       bool pivoting) {
  struct Candidate {
    decltype(pivot_key(T())) key;
    i32 row;  // place * N + lane
  };
  const Team<N> team(count);
  const int steps = m < n ? m : n;
  T row[N];
  BC_UNROLL for (int j = 0; j < N; ++j) {
    row[j] = team.lane < m && j < n ? a(team.task, team.lane, j) : T(0);
  }

  i32 place = team.lane, swapped = 0, failed = 0;
  BC_UNROLL for (int k = 0; k < N; ++k) {
    const bool eligible = place == k || (pivoting && place > k && place < m && k < steps);
    const Candidate own{eligible ? pivot_key(row[k]) : -1, place * N + team.lane};
    const auto better = [](Candidate x, Candidate y) {
      return x.key > y.key || (x.key == y.key && x.row < y.row) ? x : y;
    };
    const u32 best = warp_reduce(own, better, N).row;
    const int source = best % N, chosen = best / N;
    place = place == chosen ? k : place == k ? chosen : place;
    if (team.lane == k) swapped = chosen + 1;

    const T pivot = team.from(source, row[k]);
    if (pivot == T(0) && !failed && k < steps) failed = k + 1;
    const bool below = place > k && pivot != T(0) && k < steps;
    const T l = (below ? row[k] : T(0)) / (below ? pivot : T(1));
    if (below) row[k] = l;
    BC_UNROLL for (int j = k + 1; j < N; ++j) row[j] = row[j] - l * team.from(source, row[j]);
  }

  if (!team.stores) return;
  BC_UNROLL for (int j = 0; j < N; ++j) {
    if (place < m && j < n) factors(team.task, place, j) = row[j];
  }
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
