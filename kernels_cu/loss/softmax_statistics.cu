// A head's product, whose epilogue reduces each row of a tile to the terms of an online softmax.
// So the logits never leave the registers. It is launched as gemm/dense.cu's `dense_product`.
#include <ptx/extreme.cuh>

#include "../gemm/dense.cu"

namespace bc::tile {

// With z a logit and d = z - peak: the tile's peak, sum(exp(d)) and sum(d * exp(d)).
template <class T, bool Biased, bool KeepsGaps>
struct SoftmaxStatistics {
  const T* bias;
  const i32* classes;  // if any: one for each row, or a negative number
  f32* picked;         // that class's logit
  f32* statistics;     // [3][tiles across][rows]
  f16* gaps;           // each d, in rows of whole tiles. It is most exact where exp(d) is largest
  f32 inner, outer;    // of Formula::logit
};

template <class Formula, class Finish, class Mma, class T, bool Biased, bool KeepsGaps>
class Epilogue<Formula, Finish, Mma, SoftmaxStatistics<T, Biased, KeepsGaps>> {
  using Sums = typename Mma::Sums;
  using Operands = SoftmaxStatistics<T, Biased, KeepsGaps>;
  static constexpr f32 kMasked = -3.402823466e38f;  // finite, since 0 * -inf would be NaN

 public:
  template <int>
  struct Storage {
    BC_INLINE void init() {}
  };
  template <int Warps>
  BC_INLINE Epilogue(Storage<Warps>&, u32) {}
  BC_INLINE Nothing prepare(const auto&...) { return {}; }
  BC_INLINE void drain() {}

  BC_INLINE void finish(Sums& sums, Nothing, const Task& task, i32 top, const auto&,
                        const Operands& with) {
    bool checked = task.columns - task.column < Sums::kColumns;
    BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      checked |= u32(class_of(task, top, slot, with) - task.column) < Sums::kColumns;
    }
    if (__any_sync(kAllLanes, checked))
      reduce<true>(sums, uniform(task), top, with);
    else
      reduce<false>(sums, uniform(task), top, with);
  }

 private:
  static constexpr int kSlots = Sums::kSlots, kCount = 2 * Sums::kPairs;  // a lane's, of each row

  static BC_INLINE i32 row_of(const Task& task, i32 top, int slot) {
    return task.row + top + Mma::row(slot / 2) + Sums::slot_row(slot % 2);
  }
  static BC_INLINE i32 class_of(const Task& task, i32 top, int slot, const Operands& with) {
    const i32 row = row_of(task, top, slot);
    return with.classes && row < task.rows.count ? with.classes[row] : -1;
  }

  // Few tiles hold a row's class or reach past the last one, so only those are Checked. No copy of
  // the sums would fit in the registers, so both passes read the accumulator.
  template <bool Checked>
  static BC_INLINE void reduce(Sums& sums, const Task& task, i32 top, const Operands& with) {
    const i32 first = task.column + Sums::pair_column(0), own = threadIdx.x % 4;
    const i64 tiles = ceil_div<u32>(task.columns, Sums::kColumns);
    auto apart = [](int n) { return n / 2 * 8 + n % 2; };
    auto is_inside = [&](int n) { return !Checked || apart(n) < task.columns - first; };
    auto biased = [&](int slot, int n) {
      const f32 sum = sums.at(slot, n / 2, n % 2);
      return Biased && is_inside(n) ? sum + convert<f32>((with.bias + first)[apart(n)]) : sum;
    };
    auto logit = [&](f32 sum) { return get<0>(Formula::logit(sum, with.inner, with.outer)); };

    f32 peaks[kSlots], totals[kSlots] = {}, weighted[kSlots] = {}, picked[kSlots] = {};
    BC_UNROLL for (f32& peak : peaks) peak = lowest<f32>();
    BC_UNROLL for (int n = 0; n < kCount; ++n) {
      BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
        if (is_inside(n)) peaks[slot] = fmax(peaks[slot], biased(slot, n));
      }
    }
    i32 wanted[kSlots];
    BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const f32 most = warp_reduce(peaks[slot], [](f32 a, f32 b) { return fmax(a, b); }, 4);
      peaks[slot] = fmax(logit(most), kMasked);  // since `logit` rises with its sum
      const i32 row = row_of(task, top, slot);
      const i64 at = task.column / Sums::kColumns * i64(task.rows.count) + row;
      if (row < task.rows.count && own == 0) with.statistics[at] = peaks[slot];
      if constexpr (Checked) wanted[slot] = class_of(task, top, slot, with) - first;
    }

    // The rows share each load of a bias, unless a pointer for each row would be needed too.
    BC_UNROLL for (int k = 0; k < kSlots * kCount; k += 8) {
      const int slot = KeepsGaps ? k / kCount : k / 8 % kSlots;
      const int n = KeepsGaps ? k % kCount : k / 8 / kSlots * 8;
      Pack<f32, 8> gaps;
      BC_UNROLL for (int i = 0; i < 8; ++i) {
        const f32 z = logit(biased(slot, n + i));
        if (Checked && wanted[slot] == apart(n + i)) picked[slot] = z;
        gaps[i] = is_inside(n + i) ? z - peaks[slot] : kMasked;
        if constexpr (Biased) gaps[i] = ptx::max_nan(gaps[i], kMasked);
        const f32 share = exp_approx(gaps[i]);
        totals[slot] += share, weighted[slot] = fmaf(share, gaps[i], weighted[slot]);
      }
      if constexpr (KeepsGaps) {
        const auto eight = neighbours(bit_cast<Pack<u32, 4>>(convert_pack<f16>(gaps)));
        const i32 row = row_of(task, top, slot);
        f16* line = with.gaps + row * tiles * Sums::kColumns + task.column + 8 * own;
        if (row < task.rows.count) store(reinterpret_cast<u32*>(line + 4 * n), eight);
      }
    }

    BC_UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const f32 total = warp_reduce(totals[slot], Plus(), 4);
      const f32 moment = warp_reduce(weighted[slot], Plus(), 4);
      const i32 row = row_of(task, top, slot);
      const i64 at = ((1 + own) * tiles + task.column / Sums::kColumns) * task.rows.count + row;
      if (row < task.rows.count && own < 2) with.statistics[at] = own ? moment : total;
      if (Checked && u32(wanted[slot]) < Sums::kColumns && wanted[slot] % 8 < 2)
        with.picked[row] = picked[slot];
    }
  }

  // Transposes the words of four lanes, so that each has 8 neighbouring columns.
  static BC_INLINE Pack<u32, 4> neighbours(Pack<u32, 4> words) {
    BC_UNROLL for (int bit = 1; bit < 4; bit *= 2) {
      const bool upper = threadIdx.x & bit;
      BC_UNROLL for (int i = 0; i < 4; ++i) {
        if (i & bit) continue;
        const u32 low = words[i], high = words[i + bit];
        const u32 traded = shuffle_xor(upper ? low : high, bit);
        words[i] = upper ? traded : low, words[i + bit] = upper ? high : traded;
      }
    }
    return words;
  }
};

}  // namespace bc::tile
