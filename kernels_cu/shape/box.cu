// A copy to or from a box of a tensor, whose corner is known only when the kernel runs.
#include "moving.cuh"

namespace bc {

// Along one axis.
struct Start {
  const i32* narrow;  // in the place of `wide`, which saves int32 a conversion kernel
  Scalar<i64> wide;
  i64 wrap;  // what is added to a negative start
  i64 limit, stride;

  BC_INLINE i64 offset() const {
    i64 start = narrow ? *narrow : *wide;
    if (start < 0) start += wrap;
    return (start < 0 ? 0 : start > limit ? limit : start) * stride;
  }
};

template <class T, class Shape>
struct Strided {
  T* data;
  Array<typename Shape::Index, Shape::kRank> strides;
};

template <class T, bool IntoBox, int Vec, int Unroll, class Shape, int Starts>
__global__ void __launch_bounds__(kMoveThreads)
    move_box(Strided<T, Shape> box, Strided<T, Shape> part, Shape packs,
             Array<Start, Starts> corner) {
  BC_UNROLL for (int d = 0; d < Starts; ++d) box.data += corner[d].offset();
  const auto source = IntoBox ? part : box, target = IntoBox ? box : part;
  move_tile<Vec, Unroll>(
      packs, blockIdx.x,
      [&](const auto& at) { return load<Vec>(source.data + dot(at, source.strides)); },
      [&](auto, const auto& at, const auto& pack) {
        store(target.data + dot(at, target.strides), pack);
      });
}

}  // namespace bc
