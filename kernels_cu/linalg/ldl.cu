// A = L D L^T, or L D L^H, with the pivoting of Bunch and Kaufman, as LAPACK's sytrf stores it.
#include "matrices.cuh"

namespace bc {

constexpr int kLdlMostThreads = 512;

// A block factors the columns of one matrix from `next` up to `end`, or one further if a 2 x 2
// pivot lies across `end`. The rest of the matrix is only permuted: it still lacks L W^T, where L
// and W = -L D (conjugated if Hermitian) have the `width` columns of this panel. Each column is
// brought up to date as it is needed, into u or v. `room` holds L, W, u and v, column-major.
template <class T, bool Hermitian>
__global__ void __launch_bounds__(kLdlMostThreads)
    ldl_panel(Matrices<T> a, T* room, i32* pivots, i32* status, i32* next, i32 n, i32 width,
              i32 end, bool is_first) {
  using Size = typename Candidate<T>::Size;
  constexpr Size kAlpha = 0.6403882032022076;  // (1 + sqrt(17)) / 8 bounds the growth best
  const i64 matrix = blockIdx.x;
  const int thread = threadIdx.x, threads = blockDim.x;
  const Matrices<T> panel{room + matrix * (2 * width + 2) * n, i64(width) * n, 1, n};
  T *const u = &panel(2, 0, 0), *const v = u + n;
  const auto L = [=](int i, int q) -> T& { return panel(0, i, q); };
  const auto W = [=](int i, int q) -> T& { return panel(1, i, q); };
  const auto A = [=](int i, int j) -> T& { return a(matrix, i, j); };
  const auto mirrored = [](T x) { return Hermitian ? conj(x) : x; };

  const int start = is_first ? 0 : next[matrix];
  int k = start, failed = is_first ? 0 : status[matrix];
  pivots += matrix * n;

  // Rows k and on of column c. It gives the largest that is off the diagonal, or 0.
  const auto update = [&](T* column, int c) {
    Candidate<T> best{0, n};
    for (int i = k + thread; i < n; i += threads) {
      T x = i >= c ? A(i, c) : mirrored(A(c, i));
      _Pragma("unroll 8") for (int q = 0; q < k - start; ++q) x = x + L(i, q) * W(c, q);
      column[i] = Hermitian && i == c ? T(real(x)) : x;
      if (i != c) best = BetterPivot()(best, Candidate<T>{Candidate<T>::key_of(x), i});
    }
    __syncthreads();
    return block_reduce(best, BetterPivot(), threads);
  };

  while (k < end) {
    const Candidate<T> below = update(u, k);
    const Size diagonal = pivot_size(u[k]), largest = below.size();
    const bool singular = (diagonal == 0 && largest == 0) || diagonal != diagonal;
    if (singular && !failed) failed = k + 1;
    int partner = k;
    bool pair = false;
    if (diagonal < kAlpha * largest) {
      const Size across = update(v, below.row).size();
      if (!(diagonal >= kAlpha * largest * (largest / across))) {
        partner = below.row;
        pair = !(pivot_size(v[partner]) >= kAlpha * across);
      }
    }

    // Row and column `last` change places with `partner`, and then hold the factor.
    const int last = k + pair, q = k - start;
    const auto swapped = [=](int i) { return i == last ? partner : i == partner ? last : i; };
    const T* const first = partner != k && !pair ? v : u;
    for (int earlier = thread; earlier < q && partner != last; earlier += threads) {
      L(partner, earlier) = L(last, earlier), W(partner, earlier) = W(last, earlier);
    }
    for (int i = k + thread; i < n; i += threads) {
      if (i == last && i != partner) A(partner, partner) = A(last, last);
      if (i > last && i < partner) A(partner, i) = mirrored(A(i, last));
      if (i > partner && partner != last) A(i, partner) = A(i, last);
      const T x = first[swapped(i)];
      W(i, q) = -mirrored(x);
      if (!pair) {
        L(i, q) = singular ? T(0) : x / first[partner];
        A(i, k) = i == k || singular ? x : L(i, q);
        continue;
      }
      // (x, y) D^-1, with D divided through by its off-diagonal, the largest of it.
      const T y = v[swapped(i)], off = u[partner];
      const T top = u[k] / mirrored(off), bottom = v[partner] / off, t = top * bottom - T(1);
      W(i, q + 1) = -mirrored(y);
      L(i, q) = (bottom * x - y) / t / mirrored(off), L(i, q + 1) = (top * y - x) / t / off;
      A(i, k) = i <= last ? x : L(i, q);
      if (i >= last) A(i, last) = i == last ? y : L(i, q + 1);
    }
    if (thread == 0) pivots[k] = pivots[last] = pair ? -(partner + 1) : partner + 1;
    k = last + 1;
    __syncthreads();
  }

  for (int i = end + thread; i < n; i += threads) {
    for (int q = i < k ? 0 : k - start; q < width; ++q) L(i, q) = W(i, q) = T(0);
  }
  if (thread == 0) next[matrix] = k, status[matrix] = failed;
}

// Makes the stored factor one unit triangle of P^T A P, in place. A thread takes a column through
// all the later swaps. `swaps` are as LU's pivots, and invalid where these are. In a 2 x 2 block of
// D, `partners` names the other row and `couplings` holds the lower off-diagonal element.
template <class T>
__global__ void ldl_unpack(Matrices<T> l, const i32* pivots, i64 count, i32 n, i32* swaps,
                           i32* partners, T* couplings) {
  const i64 task = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (task >= count * n) return;
  const i64 matrix = task / n;
  const int c = task - matrix * n;
  pivots += matrix * n;
  for (int k = 0, last; k < n; k = last + 1) {
    const bool pair = pivots[k] < 0 && pivots[k] >= -n && k + 1 < n && pivots[k + 1] == pivots[k];
    const i32 row = pair ? -pivots[k] : pivots[k];
    last = k + pair;
    if (c == k || c == last) {
      swaps[task] = c == last ? row : c + 1, partners[task] = k + last - c;
      if (c == k) couplings[task] = couplings[task + pair] = pair ? l(matrix, last, k) : T(0);
      if (c != last) l(matrix, last, k) = T(0);
    } else if (c < k && row > 0 && row <= n && row != last + 1) {
      const T held = l(matrix, last, c);
      l(matrix, last, c) = l(matrix, row - 1, c), l(matrix, row - 1, c) = held;
    }
  }
}

}  // namespace bc
