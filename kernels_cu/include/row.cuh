// The row skeleton: a group of threads owns a row, which it reads once and keeps in registers.
//
// Threads  a power of two: part of a warp, a warp, or a block
// Blocks   of a cluster, which share the row
// Vec      elements in a pack
// Packs    that each thread keeps; 0 streams a row of any length from memory on each pass
// Ragged   rows may start and end inside an aligned pack. Packs are laid over aligned addresses all
//          the same, and only the first and last are moved element by element.
#pragma once

#include <collective.cuh>
#include <pack.cuh>

namespace bc {

template <class T>
struct Matrix {
  T* data;
  i64 row_stride;
};

template <int Threads, int Blocks, int Vec, int Packs, bool Ragged>
class Row {
 public:
  static constexpr int kVec = Vec, kPacks = Packs;
  static constexpr int kBlockThreads = Threads < 128 ? 128 : Threads;
  static constexpr int kRowsPerBlock = kBlockThreads / Threads;
  using Column = If<Packs == 0, i64, i32>;

  // One pack of the row. In a ragged row the first may start before column 0.
  struct Slot {
    int k;
    Column column;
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

  // Every matrix that is read or written must lie against 16-byte boundaries as `phase_of` does.
  template <class T>
  BC_INLINE Row(i64 index, i64 rows, i64 columns, Matrix<T> phase_of)
      : index(index), columns_(index < rows ? columns : 0) {
    start_ = thread() * Vec;
    if constexpr (Ragged)
      start_ -=
          reinterpret_cast<u64>(phase_of.data + index * phase_of.row_stride) / sizeof(T) % Vec;
  }
  BC_INLINE ~Row() { close_barrier(); }

  BC_INLINE bool leads() const { return thread() == 0 && columns_; }
  BC_INLINE bool holds(Column column) const { return column >= 0 && column < columns_; }
  BC_INLINE bool whole(Slot slot) const {
    return !Ragged || (slot.column >= 0 && slot.column + Vec <= columns_);
  }
  BC_INLINE bool holds(Slot slot, int i) const { return !Ragged || holds(slot.column + i); }

  // Calls visit(slot) for this thread's packs.
  BC_INLINE void each(auto visit) const {
    constexpr int kStride = Threads * Blocks * Vec;
    if constexpr (Packs > 0) {
      BC_UNROLL for (int k = 0; k < Packs; ++k) {
        if (start_ + k * kStride < columns_) visit(Slot{k, start_ + k * kStride});
      }
    } else {
      _Pragma("unroll 4") for (Column at = start_; at < columns_; at += kStride) visit(Slot{0, at});
    }
  }

  // Returns slot -> widened fetch(slot), which is fetched once if the row fits in registers.
  template <class T>
  BC_INLINE auto keep(auto fetch) const {
    if constexpr (Packs > 0) {
      Array<Words<T, Vec>, Packs> kept;
      each([&](Slot slot) { kept[slot.k] = bit_cast<Words<T, Vec>>(fetch(slot)); });
      return [=](Slot slot) { return convert_pack<Wide<T>>(bit_cast<Pack<T, Vec>>(kept[slot.k])); };
    } else {
      return [=](Slot slot) { return convert_pack<Wide<T>>(fetch(slot)); };
    }
  }

  // Keeps this row of a matrix. Columns outside the row read as `fill`.
  template <class T>
  BC_INLINE auto read(Matrix<const T> matrix, Wide<T> fill = 0) const {
    const T* data = matrix.data + index * matrix.row_stride;
    return keep<T>([=, this](Slot slot) {
      return whole(slot) ? load<Vec>(data + slot.column) : gather(data, slot, convert<T>(fill));
    });
  }

  // A pack of a vector that all rows share, such as a weight. A null vector reads as `fill`.
  template <class C, class T>
  BC_INLINE Pack<C, Vec> shared(const T* vector, Slot slot, C fill) const {
    if (!vector) return splat<Vec>(fill);
    if constexpr (!Ragged) return convert_pack<C>(load<Vec>(vector + slot.column));
    if (!whole(slot)) return convert_pack<C>(gather(vector, slot, convert<T>(fill)));
    Pack<C, Vec> pack;  // the vector is out of phase with the row
    BC_UNROLL for (int i = 0; i < Vec; ++i) pack[i] = convert<C>(vector[slot.column + i]);
    return pack;
  }

  template <class T, class C>
  BC_INLINE void write(Matrix<T> matrix, Slot slot, const Pack<C, Vec>& values) const {
    T* data = matrix.data + index * matrix.row_stride + slot.column;
    Pack<T, Vec> pack = convert_pack<T>(values);
    if (whole(slot)) return store(data, pack);
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      if (holds(slot.column + i)) data[i] = pack[i];
    }
  }

  // Every thread of the row gets the result.
  template <class T, class Combine = Plus>
  BC_INLINE T reduce(T value, Combine combine = {}) {
    value = block_reduce(value, combine, Threads);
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

  template <class T>
  BC_INLINE Pack<T, Vec> gather(const T* data, Slot slot, T fill) const {
    Pack<T, Vec> pack;
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      pack[i] = holds(slot.column + i) ? data[slot.column + i] : fill;
    }
    return pack;
  }

  BC_INLINE void close_barrier() {
    if constexpr (Blocks > 1) {
      if (barrier_open_) ptx::cluster_wait();
    }
  }

  const Column columns_;
  Column start_;
  bool barrier_open_ = false;
};

}  // namespace bc
