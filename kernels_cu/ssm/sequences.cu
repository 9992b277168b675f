// The passes around a recurrence: over packed sequences' boundaries and margins, and over a pool.
#include "sequence.cuh"

namespace bc {

// One block. `offsets` is as in Sequences.
template <class I>
__global__ void check_offsets(Strided<const I, 1> given, i32 count, i32 length, Fault fault,
                              i32* offsets) {
  bool bad = false;
  for (int i = threadIdx.x; i <= count; i += blockDim.x) {
    const I offset = *given.at(i);
    if (offset < (i ? *given.at(i - 1) : 0) || offset > length) fault.raise(offset), bad = true;
  }
  bad = __syncthreads_or(bad);
  for (int i = threadIdx.x; i <= count; i += blockDim.x) offsets[i] = bad ? 0 : *given.at(i);
  if (!threadIdx.x) offsets[count + 1] = bad;
}

// Fills the tokens outside [first, end) of a tensor [token, ...].
template <class T>
BC_INLINE void fill_outside(i64 first, i64 end, i64 tokens, const Shape<i64, 2>& token,
                            const Strided<T, 3>& tensor, f32 value) {
  const i64 count = (first + tokens - end) * token.count;
  for (i64 n = blockIdx.x * blockDim.x + threadIdx.x; n < count; n += gridDim.x * blockDim.x) {
    const i64 t = n / token.count;
    i64 at[2];
    token.split(n - t * token.count, at);
    *tensor.at(t < first ? t : t - first + end, at[1], at[0]) = convert<T>(value);
  }
}

template <class T>
__global__ void clear_margins(Sequences s, i64 tokens, Shape<i64, 2> token, Strided<T, 3> tensor) {
  const f32 value = s.bad() ? Fault::poison() : 0;
  fill_outside(s.offsets[0], s.offsets[s.count], tokens, token, tensor, value);
}

template <class T>
__global__ void poison_if_bad(Sequences s, i64 rows, Shape<i64, 2> row, Strided<T, 3> tensor) {
  if (s.bad()) fill_outside(0, 0, rows, row, tensor, Fault::poison());
}

// Calls move(n, slot, place) for this thread's element n of dense states, and its place in the
// pool. Axes are in the order of Shape: the last is the sequence, or the slot.
template <class S, class Index, int Rank>
BC_INLINE void with_element(const Shape<Index, Rank>& shape, const Slots& slots,
                            const Strided<S, Rank>& pool, auto move) {
  const i64 n = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (n >= shape.count) return;
  Index at[Rank];
  shape.split(n, at);
  const i64 slot = slots.of(at[Rank - 1]);
  i64 offset = slot * pool.strides[Rank - 1];
  BC_UNROLL for (int d = 0; d < Rank - 1; ++d) offset += at[d] * pool.strides[d];
  move(n, slot, pool.data + offset);
}

template <class S, class T, class Index, int Rank>
__global__ void gather_states(Shape<Index, Rank> shape, Slots slots, Strided<const S, Rank> pool,
                              T* dense) {
  with_element(shape, slots, pool, [&](i64 n, i64 slot, const S* place) {
    dense[n] = slot >= 0 ? convert<T>(*place) : convert<T>(Slots::absent(slot));
  });
}

template <class S, class T, class Index, int Rank>
__global__ void scatter_states(Shape<Index, Rank> shape, Slots slots, Strided<S, Rank> pool,
                               const T* dense) {
  with_element(shape, slots, pool, [&](i64 n, i64 slot, S* place) {
    if (slot >= 0) *place = convert<S>(dense[n]);
  });
}

}  // namespace bc
