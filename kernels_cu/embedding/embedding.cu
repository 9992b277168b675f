#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kEmbeddingThreads = 256;

// output[n] = table[indices[n]]. Rows are moved as raw units of Bytes; `units` is (a row's, rows).
template <int Bytes, int Unroll, class I, class Index>
__global__ void __launch_bounds__(kEmbeddingThreads)
    gather_rows(Shape<Index, 2> units, const u8* table, i64 table_rows, i64 row_bytes,
                const I* indices, u8* output, Fault fault) {
  auto position = [](int u) {
    return (Index(blockIdx.x) * Unroll + u) * kEmbeddingThreads + Index(threadIdx.x);
  };
  Index at[Unroll][2];
  I rows[Unroll];
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    units.split(position(u), at[u]);
    rows[u] = position(u) < units.count ? indices[at[u][1]] : 0;
  }
  Pack<u8, Bytes> moved[Unroll] = {};
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    if (u64(rows[u]) < u64(table_rows))
      moved[u] = load<Bytes>(table + rows[u] * row_bytes + i64(at[u][0]) * Bytes);
  }
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    if (position(u) >= units.count) continue;
    store(output + i64(position(u)) * Bytes, moved[u]);
    if (u64(rows[u]) >= u64(table_rows)) fault.raise(rows[u]);
  }
}

// sums[indices[n]] += grad[n], and counts[indices[n]] += 1 if `counts` is not null.
template <class T, class I, class Index>
__global__ void __launch_bounds__(kEmbeddingThreads)
    add_rows(Shape<Index, 2> elements, const T* grad, const I* indices, i64 table_rows,
             i64 skipped_row, Wide<T>* sums, i32* counts) {
  Index n = Index(blockIdx.x) * kEmbeddingThreads + threadIdx.x, at[2];
  if (n >= elements.count) return;
  elements.split(n, at);
  i64 row = indices[at[1]];
  if (u64(row) >= u64(table_rows) || row == skipped_row) return;
  atomicAdd(sums + row * elements.axes[0].size + at[0], widen(grad[n]));
  if (counts && at[0] == 0) atomicAdd(counts + row, 1);
}

}  // namespace bc
