// y = s(q) x, where q = |x|^2 and s = q / ((1 + q) sqrt(q + eps)). One block takes one row.
#include <baracuda.cuh>

using bc::Wide;

template <class T>
Wide<T> row_dot(const T* a, const T* b, long long n) {
  Wide<T> sum = 0;
  for (long long i = threadIdx.x; i < n; i += blockDim.x) sum += bc::widen(a[i]) * bc::widen(b[i]);
  return bc::block_reduce(sum, bc::Plus(), blockDim.x);
}

template <class T>
__global__ void squash(T* y, const T* x, long long n, Wide<T> eps) {
  long long start = blockIdx.x * n;
  Wide<T> q = row_dot(x + start, x + start, n);
  Wide<T> s = q / ((1 + q) * bc::sqrt(q + eps));
  for (long long i = start + threadIdx.x; i < start + n; i += blockDim.x)
    y[i] = bc::convert<T>(s * bc::widen(x[i]));
}

// dx = s dy + 2 s'(q) (dy . x) x
template <class T>
__global__ void squash_backward(T* dx, const T* dy, const T* x, long long n, Wide<T> eps) {
  long long start = blockIdx.x * n;
  Wide<T> q = row_dot(x + start, x + start, n), along = row_dot(dy + start, x + start, n);
  Wide<T> root = bc::sqrt(q + eps), s = q / ((1 + q) * root);
  Wide<T> slope = 1 / ((1 + q) * (1 + q) * root) - s / (2 * (q + eps));
  for (long long i = start + threadIdx.x; i < start + n; i += blockDim.x)
    dx[i] = bc::convert<T>(s * bc::widen(dy[i]) + 2 * slope * along * bc::widen(x[i]));
}
