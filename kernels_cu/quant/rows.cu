// Quantises each row in one pass, with a scale and a zero that a Rule chooses from its extremes.
#include <math.cuh>
#include <ptx/extreme.cuh>
#include <row.cuh>

namespace bc {

// Codes of 4 Bits go two to a byte, the even one low.
template <class Rule, class Row, class T, class Code, class Zero, int Bits>
__global__ void __launch_bounds__(Row::kBlockThreads)
    quantize_by_rule(i64 rows, i64 columns, Matrix<const T> input, Matrix<Code> codes, f32* scales,
                     Zero* zeros) {
  constexpr int kVec = Row::kVec;
  using Extremes = Array<f32, 2>;  // of -x and of x. NaN wins both.
  auto wider = [](Extremes a, Extremes b) -> Extremes {
    return {ptx::max_nan(a[0], b[0]), ptx::max_nan(a[1], b[1])};
  };
  Row row(Row::first(), rows, columns, input);
  auto x = row.read(input);
  Extremes extremes = {lowest<f32>(), lowest<f32>()};
  row.each([&](auto slot) {
    const auto values = x(slot);
    BC_UNROLL for (int i = 0; i < kVec; ++i) {
      if (slot.holds(i)) extremes = wider(extremes, {-values[i], values[i]});
    }
  });
  extremes = row.reduce(extremes, wider);
  const auto chosen = Rule::choose(-extremes[0], extremes[1]);
  const f32 scale = get<0>(chosen);
  const Zero zero = get<1>(chosen);
  if (row.leads()) scales[row.index] = scale, zeros[row.index] = zero;

  row.each([&](auto slot) {
    const auto values = x(slot);
    auto code = [&](int i) { return get<0>(Rule::encode(values[i], scale, zero)); };
    if constexpr (Bits == 4) {
      Pack<u8, kVec / 2> pairs;
      BC_UNROLL for (int i = 0; i < kVec / 2; ++i) pairs[i] = code(2 * i) | code(2 * i + 1) << 4;
      store(codes.data + row.index * codes.row_stride + slot.column / 2, pairs);
    } else {
      Pack<Code, kVec> pack;
      BC_UNROLL for (int i = 0; i < kVec; ++i) pack[i] = code(i);
      row.write(codes, slot, pack);
    }
  });
}

}  // namespace bc
