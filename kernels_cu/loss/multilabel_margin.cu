#include <collective.cuh>
#include <math.cuh>

namespace bc {

// loss = the sum of max(0, 1 - x[label] + x[other]) / classes, over a sample's labels and the
// classes that are none of them. Its labels end at the first -1. A block takes a sample, and also
// writes the loss's derivative to `slopes`. `is_label` arrives cleared.
template <class T, class Label>
__global__ void multilabel_margin(i64 classes, const T* x, const Label* labels, Fault bad_label,
                                  bool* is_label, Wide<T>* losses, Wide<T>* slopes) {
  using C = Wide<T>;
  const i64 first = blockIdx.x * classes;
  x += first, labels += first, is_label += first, slopes += first;
  auto each = [](i64 end, auto visit) {
    for (i64 i = threadIdx.x; i < end; i += blockDim.x) visit(i);
  };

  i64 count = classes;  // of the labels; -1 if any is bad
  each(classes, [&](i64 i) {
    const i64 label = labels[i];
    if (label < -1 || label >= classes) bad_label.raise(label), count = -1;
    if (label == -1) count = minimum(count, i);
    slopes[i] = 0;
  });
  count = block_reduce(count, [](i64 a, i64 b) { return minimum(a, b); }, blockDim.x);
  each(count, [&](i64 j) { is_label[labels[j]] = true; });
  __syncthreads();

  // The slopes hold whole numbers until the end, so atomic sums are exact in any order.
  C loss = 0;
  for (i64 j = 0; j < count; ++j) {
    const C gap = 1 - widen(x[labels[j]]);
    C violations = 0;
    each(classes, [&](i64 i) {
      const C z = gap + widen(x[i]);
      if (z > 0 && !is_label[i]) loss += z, slopes[i] += 1, violations += 1;
    });
    violations = warp_reduce(violations, Plus());
    if (threadIdx.x % kWarp == 0) atomicAdd(slopes + labels[j], -violations);
  }
  loss = block_reduce(loss, Plus(), blockDim.x);
  __syncthreads();
  const C divisor = count < 0 ? C(Fault::poison()) : C(classes);
  if (threadIdx.x == 0) losses[blockIdx.x] = loss / divisor;
  each(classes, [&](i64 i) { slopes[i] /= divisor; });
}

}  // namespace bc
