// The row skeleton: a group of threads owns a row, which it reads once and keeps in registers.
//
// Threads  a power of two, for part of a block; or any number of warps, for all of one
// Blocks   of a cluster, which share the row
// Vec      elements in a pack
// Packs    that each thread keeps; 0 streams a row of any length from memory on each pass
// Ragged   rows may start and end inside an aligned pack. The packs between are moved whole all the
//          same. The loose elements at both ends, fewer than 2 * Vec, go one to a thread, as a last
//          pack in which only element 0 counts.
// Rows     that share a block
#pragma once

#include <collective.cuh>
#include <pack.cuh>
#include <ptx/overlap.cuh>

namespace bc {

template <class T>
struct Matrix {
  T* data;
  i64 row_stride;
};

template <int Threads, int Blocks, int Vec, int Packs, bool Ragged, int Rows>
class Row {
  static_assert(!Ragged || Threads >= 2 * Vec);

 public:
  static constexpr int kVec = Vec, kBatch = Packs ? Packs : 4, kPacks = kBatch + Ragged;
  static constexpr bool kStreams = Packs == 0;
  static constexpr bool kEven = (Threads & (Threads - 1)) == 0;
  static constexpr int kRowsPerBlock = Rows, kBlockThreads = Threads * Rows;
  using Column = If<Packs == 0, i64, i32>;

  // Rows ahead of its own that a group prefetches. One much further leaves L2 before it is read.
  static constexpr int kAhead = ((Blocks > 1 ? 8 : 4) << 20) / (Threads * Blocks * kBatch * 16);

  // One pack of the row. `k` is a constant once `each` is inlined.
  template <bool Whole>
  struct Slot {
    static constexpr bool whole = Whole;
    static constexpr int kSize = Whole ? Vec : 1;  // of the elements that count
    int k;
    Column column;
    BC_INLINE bool holds(int i) const { return i < kSize; }
  };

  // The row that this thread's group takes first, and the distance to its next.
  static BC_INLINE i64 first() {
    return i64(blockIdx.x / Blocks) * kRowsPerBlock + threadIdx.x / Threads;
  }
  static BC_INLINE i64 step() { return i64(gridDim.x / Blocks) * kRowsPerBlock; }
  // Whether any group of the block has a row. Those with none must still join its reductions.
  static BC_INLINE bool block_has(i64 index, i64 rows) {
    return index - threadIdx.x / Threads < rows;
  }

  // The row starts `phase` elements past an aligned pack.
  BC_INLINE Row(i64 index, i64 rows, i64 columns, u32 phase)
      : index(index), columns_(index < rows ? columns : 0), packs_end_(columns_) {
    if (Ragged && columns_) {
      head_ = -phase % Vec;
      packs_end_ -= (columns_ - head_) & (Vec - 1);
    }
  }
  // Every matrix that is read or written must lie against 16-byte boundaries as `phase_of` does.
  template <class T>
  BC_INLINE Row(i64 index, i64 rows, i64 columns, Matrix<T> phase_of)
      : Row(index, rows, columns,
            reinterpret_cast<u64>(phase_of.data + index * phase_of.row_stride) / sizeof(T)) {}
  BC_INLINE ~Row() { close_barrier(); }

  BC_INLINE bool leads() const { return thread() == 0 && columns_; }

  // Calls visit(slot) for this thread's packs.
  BC_INLINE void each(auto visit) const {
    each([](auto) {}, visit);
  }

  // Calls fetch(slot) for a batch of them, and only then visit(slot), so that the loads are in
  // flight together. A row that is kept is one batch.
  BC_INLINE void each(auto fetch, auto visit) const {
    constexpr int kStride = Threads * Blocks * Vec;
    auto batch = [&](Column start, auto call) {
      BC_UNROLL for (int k = 0; k < kBatch; ++k) {
        if (start + k * kStride < packs_end_) call(Slot<true>{k, start + k * kStride});
      }
    };
    const Column loose = thread() < head_ ? thread() : packs_end_ + (thread() - head_);
    if constexpr (Ragged) {
      if (loose < columns_) fetch(Slot<false>{kBatch, loose});
    }
    Column start = head_ + thread() * Vec;
    do {
      batch(start, fetch);
      batch(start, visit);
      start += kBatch * kStride;
    } while (Packs == 0 && start < packs_end_);
    if constexpr (Ragged) {
      if (loose < columns_) visit(Slot<false>{kBatch, loose});
    }
  }

  // Returns slot -> widened fetch(slot), which is fetched once if the row fits in registers.
  template <class T>
  BC_INLINE auto keep(auto fetch, Wide<T> fill = 0) const {
    auto widened = [=](auto slot, const Pack<T, Vec>& pack) {
      auto wide = slot.whole ? convert_pack<Wide<T>>(pack) : splat<Vec>(fill);
      if (!slot.whole) wide[0] = widen(pack[0]);
      return wide;
    };
    if constexpr (Packs > 0) {
      Array<Words<T, Vec>, kPacks> kept;
      each([&](auto slot) { kept[slot.k] = bit_cast<Words<T, Vec>>(fetch(slot)); });
      return [=](auto slot) { return widened(slot, bit_cast<Pack<T, Vec>>(kept[slot.k])); };
    } else {
      return [=](auto slot) { return widened(slot, fetch(slot)); };
    }
  }

  // Keeps this row of a matrix. The elements of a slot that do not count read as `fill`.
  template <class T>
  BC_INLINE auto read(Matrix<const T> matrix, Wide<T> fill = 0) const {
    const T* data = matrix.data + index * matrix.row_stride;
    auto fetch = [=](auto slot) {
      return slot.whole ? load<Vec>(data + slot.column) : Pack<T, Vec>{{data[slot.column]}};
    };
    return keep<T>(fetch, fill);
  }

  // Starts this block's share of another row on its way to L2.
  template <class T>
  BC_INLINE void prefetch(const T* row) const {
    if (threadIdx.x % Threads) return;
    const u32 share = columns_ * sizeof(T) / Blocks & -16;
    const u64 start = reinterpret_cast<u64>(row) & -16;
    ptx::prefetch_to_l2(reinterpret_cast<const u8*>(start) + blockIdx.x % Blocks * share, share);
  }

  // A pack of a vector that all rows share, such as a weight. A null vector reads as `fill`.
  template <class C, class T>
  BC_INLINE Pack<C, Vec> shared(const T* vector, auto slot, C fill) const {
    Pack<C, Vec> pack = splat<Vec>(fill);
    if (!vector) return pack;
    if constexpr (!Ragged) return convert_pack<C>(load<Vec>(vector + slot.column));
    BC_UNROLL for (int i = 0; i < Vec; ++i) {  // the vector is out of phase with the row
      if (slot.holds(i)) pack[i] = convert<C>(vector[slot.column + i]);
    }
    return pack;
  }

  template <class T, class C>
  BC_INLINE void write(Matrix<T> matrix, auto slot, const Pack<C, Vec>& values) const {
    T* data = matrix.data + index * matrix.row_stride + slot.column;
    if (slot.whole)
      store(data, convert_pack<T>(values));
    else
      *data = convert<T>(values[0]);
  }

  // Every thread of the row gets the result.
  template <class T, class Combine = Plus>
  BC_INLINE T reduce(T value, Combine combine = {}) {
    if constexpr (kEven)
      value = block_reduce(value, combine, Threads);
    else
      value = whole_block_reduce<Threads / kWarp>(value, combine);
    if constexpr (Blocks > 1) {
      close_barrier();
      value = cluster_reduce<Blocks>(value, combine);
      barrier_open_ = true;
    }
    return value;
  }

  // Two sums for the barriers of one.
  template <class T>
  BC_INLINE void sum_both(T& a, T& b) {
    Complex<T> both = reduce(Complex<T>(a, b));
    a = both.re, b = both.im;
  }

  const i64 index;

 private:
  static BC_INLINE int thread() { return blockIdx.x % Blocks * Threads + threadIdx.x % Threads; }

  BC_INLINE void close_barrier() {
    if constexpr (Blocks > 1) {
      if (barrier_open_) ptx::cluster_wait();
    }
  }

  const Column columns_;
  Column head_ = 0, packs_end_;  // the whole packs cover these columns
  bool barrier_open_ = false;
};

}  // namespace bc
