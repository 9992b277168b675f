// The row schedule: a row is read once, and stays on chip through any number of reductions.
//
// Formula::pass(Pass<k>, found, carried, operands...) runs on each element, once for each k up to
// Formula::kReductions. All but the last pass give the terms of Formula::Reducers, and the last the
// results. Before each, Formula::settle puts what is the same along the row in `found`. `carried`
// holds what an element would rather keep than work out again.
#include <operands.cuh>
#include <ptx/global.cuh>
#include <reducers.cuh>
#include <row.cuh>

namespace bc {

constexpr int kFewBlocks = 256;

template <int K>
struct Pass {};

// An input whose packs are all loaded before the first pass, and stay in registers, unless the row
// streams. With Prefetches, a later row is started on its way to L2.
template <class Input, bool Prefetches>
struct Held {
  Input input;
};

// An output that takes the sum of result K over the rows of one group of threads.
template <class T, int K, Access A, class Strides>
struct Partial {
  Output<T, 0, A, Strides> output;
};

// A thread's registers for one operand. `at` are a slot's coordinates, and `origin` the row's.
struct NoRegisters {
  BC_INLINE void start_row(const auto& origin) {}
  BC_INLINE void warm(const auto& at) const {}
  BC_INLINE void fetch(auto slot, const auto& at) {}
  BC_INLINE void prefetch(const auto& row, const auto& origin) const {}
  BC_INLINE Nothing for_row() const { return {}; }
  BC_INLINE Uniform<Nothing> load(auto slot, const auto& at) const { return {}; }
  BC_INLINE void store(auto slot, const auto& at, const auto& results) {}
  BC_INLINE void store_for_row(const auto& origin, const auto& results) const {}
  BC_INLINE void store_sums(auto slot, const auto& at) const {}
};

template <class Operand>
constexpr bool kIsDenseInput = false;
template <class T, class C, class Strides>
constexpr bool kIsDenseInput<Input<T, C, kDense, Strides>> = true;

template <class Row, class Operand>
struct Registers : NoRegisters {
  const Operand& operand;

  BC_INLINE void warm(const auto& at) const {
    if constexpr (kIsDenseInput<Operand>)
      ptx::prefetch_to_l1(operand.data + (at[0] + dot(at, operand.strides, 1)));
  }
  template <class Slot>
  BC_INLINE auto load(Slot slot, const auto& at) const {
    return operand.template load<Slot::kSize>(at);
  }
  BC_INLINE void store(auto slot, const auto& at, const auto& results) {
    operand.store(at, results);
  }
};

template <class Row, class Operand>
struct Registers<Row, PerRow<Operand>> : NoRegisters {
  const PerRow<Operand>& once;
  decltype(value_for_row(once, typename Row::Coordinates())) value;

  BC_INLINE void start_row(const auto& origin) { value = value_for_row(once, origin); }
  BC_INLINE auto for_row() const { return value; }
  BC_INLINE auto load(auto, auto) const { return Uniform<decltype(value)>{value}; }
  BC_INLINE void store_for_row(const auto& origin, const auto& results) const {
    bc::store_for_row(once, origin, results);
  }
};

template <class Row, class T, class C, Access A, class Strides, bool Prefetches>
struct Registers<Row, Held<Input<T, C, A, Strides>, Prefetches>> : NoRegisters {
  const Held<Input<T, C, A, Strides>, Prefetches>& held;
  Array<Words<T, Row::kVec>, Row::kPacks> packs;  // as elements, each would take a register
  Loaded<C, T, 1> loose;

  template <class Slot>
  BC_INLINE void fetch(Slot slot, const auto& at) {
    const auto loaded = held.input.template load<Slot::kSize>(at);
    if constexpr (Slot::whole)
      packs[slot.k] = bit_cast<Words<T, Row::kVec>>(loaded);
    else
      loose = loaded;
  }
  BC_INLINE void prefetch(const Row& row, const Strides& origin) const {
    if constexpr (Prefetches) row.prefetch(held.input.data + dot(origin, held.input.strides));
  }
  template <class Slot>
  BC_INLINE auto load(Slot slot, auto) const {
    if constexpr (Slot::whole)
      return bit_cast<Loaded<C, T, Row::kVec>>(packs[slot.k]);
    else
      return loose;
  }
};

template <class Row, class T, int K, Access A, class Strides>
struct Registers<Row, Partial<T, K, A, Strides>> : NoRegisters {
  const Partial<T, K, A, Strides>& partial;
  Array<Pack<T, Row::kVec>, Row::kPacks> sums{};

  template <class Slot>
  BC_INLINE void store(Slot slot, auto, const auto& results) {
    BC_UNROLL for (int i = 0; i < Slot::kSize; ++i) {
      sums[slot.k][i] = sums[slot.k][i] + get<K>(results[i]);
    }
  }
  template <class Slot>
  BC_INLINE void store_sums(Slot slot, const auto& at) const {
    Array<Tuple<T>, Slot::kSize> results;
    BC_UNROLL for (int i = 0; i < Slot::kSize; ++i) results[i].first = sums[slot.k][i];
    partial.output.store(at, results);
  }
};

// A row of the problem. Coordinates are [columns..., rows...], and a row starts dot(its
// coordinates, phases) elements past an aligned pack. blockIdx.y picks a segment of the rows.
template <class Layout, class Columns, class Rows>
struct PlacedRow : Layout {
  using Coordinates = Array<typename Rows::Index, Columns::kRank + Rows::kRank>;
  struct Problem {
    Columns columns;
    Rows rows;
    i64 segment;
    Array<i32, Rows::kRank> phases;

    // A group with no row still joins its block's reductions, and reads the last row's numbers.
    BC_INLINE Coordinates origin(i64 index) const {
      Coordinates at{};
      rows.split(blockIdx.y * segment + minimum(index, segment - 1), at.items + Columns::kRank);
      return at;
    }
    BC_INLINE u32 phase(const Coordinates& at) const {
      u32 sum = 0;
      BC_UNROLL for (int d = 0; d < Rows::kRank; ++d) sum +=
          u32(at[Columns::kRank + d]) * phases[d];
      return sum;
    }
  };

  BC_INLINE PlacedRow(const Problem& problem, i64 index, i64 later)
      : Layout(index, problem.segment, problem.columns.count, problem.phase(problem.origin(index))),
        problem(problem),
        origin(problem.origin(index)),
        later(later) {}

  BC_INLINE Coordinates at(typename Layout::Column column) const {
    Coordinates found = origin;
    problem.columns.split(column, found.items);
    return found;
  }

  const Problem& problem;
  const Coordinates origin;
  const i64 later;  // the row to prefetch
};

template <class Formula, int K, class Slot>
BC_INLINE auto evaluate_pass(Slot, const auto& found, auto& carried, const auto&... packs) {
  Array<decltype(Formula::pass(Pass<K>(), found, carried[0], packs[0]...)), Slot::kSize> results;
  BC_UNROLL for (int i = 0; i < Slot::kSize; ++i) {
    results[i] = Formula::pass(Pass<K>(), found, carried[i], packs[i]...);
  }
  return results;
}

// Passes K and on. `fields` are those of the reductions that have just ended.
template <class Formula, int K, class Row>
BC_INLINE void run_passes(Row& row, auto& found, auto& carried, auto fields, auto&... registers) {
  const auto for_row = Formula::settle(Pass<K>(), found, fields, registers.for_row()...);
  auto fetch = [&](auto slot) {
    if constexpr (K == 0 || Row::kStreams) {
      const auto at = row.at(slot.column);
      (registers.fetch(slot, at), ...);
    }
  };
  auto evaluate = [&](auto slot, const auto& at) {
    return evaluate_pass<Formula, K>(slot, found, carried[slot.k], registers.load(slot, at)...);
  };
  if constexpr (K == Formula::kReductions) {
    if (row.leads()) (registers.store_for_row(row.origin, for_row), ...);
    row.each(fetch, [&](auto slot) {
      const auto at = row.at(slot.column);
      const auto results = evaluate(slot, at);
      (registers.store(slot, at, results), ...);
    });
  } else {
    using Reducers = decltype(get<K>(typename Formula::Reducers()));
    auto state = Reducers::identity();
    row.each(fetch,
             [&](auto slot) { state.add(evaluate(slot, row.at(slot.column)), slot.column); });
    if constexpr (K == 0) {
      if (row.later < row.problem.segment)
        (registers.prefetch(row, row.problem.origin(row.later)), ...);
    }
    state = row.reduce(state, Merge<Reducers>());
    run_passes<Formula, K + 1>(row, found, carried, state.result(), registers...);
  }
}

// With Partials, a group of threads strides over its segment, whose rows must then all start alike.
// It leaves its sums at the coordinates of its first row, so the order of addition is fixed.
template <class Formula, class Row, bool Sums>
BC_INLINE void run_rows(const typename Row::Problem& problem, auto... registers) {
  i64 index = Row::first();
  do {
    Row row(problem, index, index + (Sums ? Row::step() : Row::kAhead));
    typename Formula::Found found;
    Array<Array<typename Formula::Carried, Row::kVec>, Row::kPacks> carried;
    (registers.start_row(row.origin), ...);
    // A weight is read after a reduction. With few rows, none has brought it to L1 by then.
    if (!Sums && !Row::kStreams && gridDim.x <= kFewBlocks)
      row.each([&](auto slot) { (registers.warm(row.at(slot.column)), ...); });
    run_passes<Formula, 0>(row, found, carried, Nothing(), registers...);
    index += Row::step();
  } while (Sums && Row::block_has(index, problem.segment));
  if constexpr (Sums) {
    Row row(problem, Row::first(), 0);
    row.each([&](auto slot) { (registers.store_sums(slot, row.at(slot.column)), ...); });
  }
}

// Resident is 0 without Partials, and else the number of blocks that stay on each SM.
template <class Formula, class Layout, int Resident, class Columns, class Rows, class... Operands>
__global__ void __launch_bounds__(Layout::kBlockThreads, Resident)
    row_program(Columns columns, Rows rows, i64 segment, Array<i32, Rows::kRank> phases,
                Operands... operands) {
  using Row = PlacedRow<Layout, Columns, Rows>;
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();
  run_rows<Formula, Row, (Resident > 0)>({columns, rows, segment, phases},
                                         Registers<Row, Operands>{{}, operands}...);
}

}  // namespace bc
