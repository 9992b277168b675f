// The forward pass of every norm whose statistics run along a row:
// y = affine((x - mean) * scale), where x may first take in a residual.
#include <ptx/overlap.cuh>
#include <reducers.cuh>
#include <row.cuh>
#include <shape.cuh>

namespace bc {

template <class C>
struct Statistics {
  C mean, scale, saved;  // `saved` is what the backward pass wants to know of the scale
};

template <class C>
BC_INLINE C sum_of_squares(auto& row, auto x) {
  C squares = 0;
  row.each([&](auto slot) {
    for (C value : x(slot).items) squares += value * value;
  });
  return row.reduce(squares);
}

struct RootMeanSquare {
  template <class C>
  static BC_INLINE Statistics<C> of(auto& row, auto x, i64 columns, C eps) {
    const C rstd = rsqrt(sum_of_squares<C>(row, x) / columns + eps);
    return {0, rstd, rstd};
  }
};

struct UnitLength {
  template <class C>
  static BC_INLINE Statistics<C> of(auto& row, auto x, i64, C eps) {
    const C length = sqrt(sum_of_squares<C>(row, x));
    return {0, 1 / maximum(length, eps), length};
  }
};

struct Standardized {
  template <class C>
  static BC_INLINE Statistics<C> of(auto& row, auto x, i64 columns, C eps) {
    auto moments = Moments<C>::identity();
    row.each([&](auto slot) {
      auto v = x(slot);
      slot.whole ? moments.add(v) : moments.add(splat<1>(v[0]));
    });
    auto fields = row.reduce(moments, Merge<Moments<C>>()).result();
    const C rstd = rsqrt(get<2>(fields) / columns + eps);
    return {get<1>(fields), rstd, rstd};
  }
};

// An affine step gives, for a row, a function that changes one of its packs. A weight may be null.
template <class W, bool Biased>
struct ByColumn {
  const W *weight, *bias;

  template <class Row>
  BC_INLINE auto of(const Row& row) const {
    return [&]<class C>(auto slot, Pack<C, Row::kVec>& y) {
      auto w = row.shared(weight, slot, C(1));
      auto b = row.shared(Biased ? bias : nullptr, slot, C(0));
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) y[i] =
          Biased ? y[i] * w[i] + b[i] : y[i] * w[i];
    };
  }
};

// A row is one group of channels. With Even, no pack straddles two channels.
template <class W, bool Even>
struct ByChannel {
  const W *weight, *bias;
  i64 groups;
  Shape<i32, 2> group;  // positions, channels

  template <class Row>
  BC_INLINE auto of(const Row& row) const {
    const i64 first = row.index % groups * group.axes[1].size;
    return [&, first]<class C>(auto slot, Pack<C, Row::kVec>& y) {
      C w = 1, b = 0;
      BC_UNROLL for (int i = 0; i < Row::kVec; ++i) {
        if (Even ? i == 0 : slot.holds(i)) {
          const i64 channel = first + group.axes[0].quotient(slot.column + i);
          if (weight) w = convert<C>(weight[channel]);
          if (bias) b = convert<C>(bias[channel]);
        }
        y[i] = y[i] * w + b;
      }
    };
  }
};

// With Adds, x = input + residual is rounded, written to `sum`, and normalised as it was written.
// `means` and `saved` may be null.
template <class Row, class T, class Kind, class Affine, bool Adds>
__global__ void __launch_bounds__(Row::kBlockThreads)
    norm(i64 rows, i64 columns, Matrix<const T> input, Matrix<const T> residual, Matrix<T> output,
         Matrix<T> sum, Affine affine, Scalar<Wide<T>> eps, Wide<T>* means, Wide<T>* saved) {
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();
  Row row(Row::first(), rows, columns, input);
  auto x = [&] {
    if constexpr (Adds) {
      auto a = row.read(input), b = row.read(residual);
      return row.template keep<T>([=](auto slot) {
        auto h = a(slot), r = b(slot);
        BC_UNROLL for (int i = 0; i < Row::kVec; ++i) h[i] += r[i];
        return convert_pack<T>(h);
      });
    } else {
      return row.read(input);
    }
  }();
  auto transform = affine.of(row);
  const auto found = Kind::of(row, x, columns, *eps);
  if (means && row.leads()) means[row.index] = found.mean;
  if (saved && row.leads()) saved[row.index] = found.saved;

  row.each([&](auto slot) {
    auto y = x(slot);
    if constexpr (Adds) row.write(sum, slot, y);
    BC_UNROLL for (int i = 0; i < Row::kVec; ++i) y[i] = (y[i] - found.mean) * found.scale;
    transform(slot, y);
    row.write(output, slot, y);
  });
}

}  // namespace bc
