// What flash attention passes over: rows in no sequence, and bad offsets, lengths and pages. Those
// are checked after the forward pass, so that no good result overwrites their NaN.
#include "problem.cuh"

namespace bc {

struct SequenceFaults {
  Fault offset, length, too_long, page;
};

// Raises the first fault of sequence b's run.
BC_INLINE bool is_bad(const Sequences& span, int b, i32 longest, const SequenceFaults& faults) {
  const i32 first = span.offsets ? span.offsets[b] : 0;
  if (first < 0 || first > span.rows) return faults.offset.raise(first), true;
  if (span.lengths) {
    const i32 length = span.lengths[b];
    if (length < 0 || length > span.rows - first) return faults.length.raise(length), true;
  } else if (span.offsets) {
    const i32 end = span.offsets[b + 1];
    if (end < first || end > span.rows) return faults.offset.raise(end), true;
  }
  const i32 length = span.of(b).length;
  return length > longest && (faults.too_long.raise(length), true);
}

// Zeros the packed rows before the first sequence and after the last, of a dense tensor.
template <class Word>
__global__ void clear_margins(Sequences side, i32 batches, i64 row_words, Word* rows) {
  const i64 before = side.first(0) * row_words, after = side.first(batches) * row_words;
  const i64 count = before + side.rows * row_words - after;
  for (i64 n = blockIdx.x * blockDim.x + threadIdx.x; n < count; n += gridDim.x * blockDim.x)
    rows[n < before ? n : n - before + after] = {};
}

// A block takes a sequence. Bad offsets may leave that no queries, and then row 0 stands for them.
template <class A>
__global__ void check_sequences(const __grid_constant__ A a, i32 most_queries, i32 most_keys,
                                SequenceFaults faults, Rows<typename A::Element> output,
                                Rows<typename A::C> lse) {
  const int b = blockIdx.x;
  const auto head = a.head(a.place(b, 0));
  Sequences::Run rows = head.queries;
  const bool misplaced = is_bad(a.queries, b, most_queries, faults);
  if (misplaced && !rows.length) rows = {0, 1};
  bool bad = misplaced || is_bad(a.keys, b, most_keys, faults);
  if (a.page_table.data && !bad && rows.length) {
    const int end = ceil_div(head.keys.length, a.page_size.size);
    for (int k = head.keys_for(0, 1).first / a.page_size.size + threadIdx.x; k < end;
         k += blockDim.x) {
      const i32 page = *a.page_table.at(b, 0, k);
      if (u32(page) >= u32(a.pages)) faults.page.raise(page), bad = true;
    }
  }
  if (!__syncthreads_or(bad)) return;
  for (i64 n = threadIdx.x; n < i64(rows.length) * a.heads; n += blockDim.x) {
    const i64 row = rows.first + n / a.heads, h = n % a.heads;
    if (lse.data) *lse.at(b, h, row) = Fault::poison();
    for (int c = 0; c < a.v_size; ++c)
      output.at(b, h, row)[c] = convert<typename A::Element>(Fault::poison());
  }
}

}  // namespace bc
