// shifted[i] = original[i - shift] along every axis, with a rule for what lies outside the
// original, and the adjoint of that. What is written is dense, with axis 0 the fastest.
#include "moving.cuh"

namespace bc {

enum Edge { kConstant, kReflect, kReplicate, kCircular };

template <class Index>
struct ShiftedAxis {
  Index length, size;  // of the shifted tensor, and of the original
  Index shift;
  Index stride;  // of the tensor that is read

  // Under kConstant alone, the result may lie outside the original.
  template <Edge E>
  BC_INLINE Index source(Index i) const {
    const Index j = i - shift, last = size - 1;
    if constexpr (E == kReflect) return j < 0 ? -j : j > last ? 2 * last - j : j;
    if constexpr (E == kReplicate) return j < 0 ? 0 : j > last ? last : j;
    if constexpr (E == kCircular) return j < 0 ? j + size : j > last ? j - size : j;
    return j;
  }

  BC_INLINE bool holds(Index j) const { return Word<sizeof j>(j) < Word<sizeof j>(size); }

  // Calls visit(i) for each i whose source is j.
  template <Edge E>
  BC_INLINE void for_copies(Index j, auto visit) const {
    const Index i = j + shift, last = size - 1;
    if constexpr (E == kReplicate) {
      const Index end = j == last || i >= length ? length : i + 1;
      for (Index k = j == 0 || i < 0 ? 0 : i; k < end; ++k) visit(k);
    } else {
      const Index before = E == kCircular ? i - size : j > 0 ? shift - j : -1;
      const Index after = E == kCircular ? i + size : j < last ? shift + 2 * last - j : -1;
      _Pragma("unroll 1") for (int copy = 0; copy < 3; ++copy) {
        const Index k = copy == 0 ? before : copy == 1 ? i : after;
        if (0 <= k && k < length) visit(k);
      }
    }
  }

  // Whether j + shift is the one position whose source is j.
  template <Edge E>
  BC_INLINE bool has_one_copy(Index j) const {
    const Index i = j + shift, last = size - 1, added = length - size - shift;
    if (i < 0 || i >= length) return false;
    if constexpr (E == kReflect) return (j > shift || j == 0) && (j < last - added || j == last);
    if constexpr (E == kReplicate) return (j > 0 || shift <= 0) && (j < last || added <= 0);
    return i < size && j >= added;
  }
};

// Each pack of Vec elements is gathered in pieces of Piece, none of which straddles an edge.
template <Edge E, class T, int Vec, int Piece, int Unroll, class Shape>
__global__ void __launch_bounds__(kMoveThreads)
    remap(T* shifted, const T* original, Shape packs,
          Array<ShiftedAxis<typename Shape::Index>, Shape::kRank> axes, Pack<T, 1> fill) {
  using Index = typename Shape::Index;
  const auto outside = splat<Piece>(fill[0]);
  auto read = [&](const auto& at) {
    Index line = 0;
    bool line_inside = true;
    BC_UNROLL for (int d = 1; d < Shape::kRank; ++d) {
      const Index j = axes[d].template source<E>(at[d]);
      line += j * axes[d].stride, line_inside &= axes[d].holds(j);
    }
    Array<Pack<T, Piece>, Vec / Piece> pieces;
    BC_UNROLL for (int k = 0; k < Vec / Piece; ++k) {
      const Index j = axes[0].template source<E>(at[0] + k * Piece);
      const bool inside = E != kConstant || (line_inside && axes[0].holds(j));
      pieces[k] = inside ? load<Piece>(original + (line + j * axes[0].stride)) : outside;
    }
    return pieces;
  };
  auto write = [&](Index n, const auto&, const auto& pieces) {
    store(shifted + n, bit_cast<Pack<T, Vec>>(pieces));
  };
  move_tile<Vec, Unroll>(packs, blockIdx.x, read, write);
}

// The sum of an element's copies along axes D down to 0.
template <Edge E, class Sum, int D, class T>
BC_INLINE Sum sum_copies(const T* shifted, const auto& axes, const auto& at) {
  if constexpr (D < 0) {
    return convert<Sum>(*shifted);
  } else {
    Sum sum = convert<Sum>(0);
    axes[D].template for_copies<E>(at[D], [&](auto i) {
      sum = sum + sum_copies<E, Sum, D - 1>(shifted + i * axes[D].stride, axes, at);
    });
    return sum;
  }
}

// Each element gathers its own copies, so there are no atomics. Most have one, and just move.
template <Edge E, class T, class Sum, int Unroll, class Shape>
__global__ void __launch_bounds__(kMoveThreads)
    fold(T* original, const T* shifted, Shape shape,
         Array<ShiftedAxis<typename Shape::Index>, Shape::kRank> axes) {
  using Index = typename Shape::Index;
  struct Held {
    T value;
    bool is_all;
  };
  auto read = [&](const auto& at) {
    Index offset = 0;
    bool one = true;
    BC_UNROLL for (int d = 0; d < Shape::kRank; ++d) {
      offset += (at[d] + axes[d].shift) * axes[d].stride;
      one &= axes[d].template has_one_copy<E>(at[d]);
    }
    return Held{one ? shifted[offset] : T{}, one};
  };
  auto write = [&](Index n, const auto& at, const Held& held) {
    original[n] = held.is_all ? held.value
                              : convert<T>(sum_copies<E, Sum, Shape::kRank - 1>(shifted, axes, at));
  };
  move_tile<1, Unroll>(shape, blockIdx.x, read, write);
}

}  // namespace bc
