// Batches of matrices in any layout, and the lanes that share a small one.
#pragma once

#include <collective.cuh>
#include <math.cuh>
#include <pack.cuh>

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

// A lane that walks its own dense row touches a cache line of its own with each access, so it moves
// Vec elements at once. `length` is a multiple of Vec, and what lies past it is 0.
template <int Vec, class T, int N>
BC_INLINE void load_row(T (&row)[N], Matrices<const T> a, i64 matrix, i64 i, int length) {
  const T* first = &a(matrix, i, 0);
  BC_UNROLL for (int j = 0; j < N; j += Vec) {
    Pack<T, Vec> pack = {};
    if (j < length) pack = load<Vec>(first + j * (Vec > 1 ? 1 : a.column_step));
    BC_UNROLL for (int v = 0; v < Vec; ++v) row[j + v] = pack[v];
  }
}

template <int Vec, class T, int N>
BC_INLINE void store_row(const T (&row)[N], Matrices<T> a, i64 matrix, i64 i, int length) {
  T* first = &a(matrix, i, 0);
  BC_UNROLL for (int j = 0; j < N; j += Vec) {
    Pack<T, Vec> pack;
    BC_UNROLL for (int v = 0; v < Vec; ++v) pack[v] = row[j + v];
    if (j < length) store(first + j * (Vec > 1 ? 1 : a.column_step), pack);
  }
}

// N lanes of a warp, with one task. Teams past the end repeat the last task and store nothing,
// since the whole warp must join each shuffle.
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

// LAPACK's measure of a pivot.
template <class T>
BC_INLINE auto pivot_size(T x) {
  if constexpr (kComplex<T>)
    return fabs(x.re) + fabs(x.im);
  else
    return fabs(x);
}

// A row that may hold the pivot. The bits of a size order as the size does, with NaN greatest.
template <class T>
struct Candidate {
  using Size = decltype(pivot_size(T()));
  using Key = If<sizeof(Size) == 4, i32, i64>;
  Key key;
  i32 row;

  static BC_INLINE Key key_of(T x) { return bit_cast<Key>(pivot_size(x)); }
  BC_INLINE Size size() const { return bit_cast<Size>(key); }
};

struct BetterPivot {
  template <class T>
  BC_INLINE Candidate<T> operator()(Candidate<T> x, Candidate<T> y) const {
    return x.key > y.key || (x.key == y.key && x.row < y.row) ? x : y;
  }
};

}  // namespace bc
