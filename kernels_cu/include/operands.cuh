// The operands of a formula, shared by all schedules. A kernel asks every operand to
// load and to store a pack that starts at some coordinates and runs along axis 0; each ignores what
// is not its business. C is the type that the formula sees.
#pragma once

#include <pack.cuh>
#include <philox.cuh>
#include <shape.cuh>

namespace bc {

// How neighbours along axis 0 lie in memory.
enum Access { kDense, kBroadcast, kStrided };

// Kept as stored until used, so that a load in flight takes few registers.
template <class C, class T, int N>
struct Loaded {
  Pack<T, N> pack;
  BC_INLINE C operator[](int i) const { return convert_element<C>(pack, i); }
};

template <class T>
struct Uniform {
  T value;
  BC_INLINE T operator[](int) const { return value; }
};

// The default is a macro: as an empty base class it would complicate the argument layout.
#define BC_NO_STORE \
  BC_INLINE void store(const auto&, const auto&) const {}

template <class T, class C, Access A, class Strides>
struct Input {
  const T* data;
  Strides strides;

  template <int N>
  BC_INLINE auto load(const Strides& at) const {
    if constexpr (A == kBroadcast) {
      return Uniform<C>{convert<C>(data[dot(at, strides, 1)])};
    } else if constexpr (A == kDense) {
      return Loaded<C, T, N>{bc::load<N>(data + (at[0] + dot(at, strides, 1)))};
    } else {
      Loaded<C, T, N> loaded;
      const T* first = data + dot(at, strides);
      BC_UNROLL for (int i = 0; i < N; ++i) loaded.pack[i] = first[i * strides[0]];
      return loaded;
    }
  }
  BC_NO_STORE
};

// Takes result K of the formula.
template <class T, int K, Access A, class Strides>
struct Output {
  T* data;
  Strides strides;

  template <int N>
  BC_INLINE Uniform<Nothing> load(const Strides&) const {
    return {};
  }
  template <class Results, int N>
  BC_INLINE void store(const Strides& at, const Array<Results, N>& results) const {
    Pack<decltype(get<K>(results[0])), N> picked;
    BC_UNROLL for (int i = 0; i < N; ++i) picked[i] = get<K>(results[i]);
    Pack<T, N> pack = convert_pack<T>(picked);
    if constexpr (A == kDense) {
      bc::store(data + (at[0] + dot(at, strides, 1)), pack);
    } else {
      BC_UNROLL for (int i = 0; i < N; ++i) data[dot(at, strides) + i * strides[0]] = pack[i];
    }
  }
};

// A number, passed as Stored.
template <class Stored, class C>
struct Constant {
  Stored value;

  template <int N>
  BC_INLINE Uniform<C> load(const auto&) const {
    return {convert<C>(value)};
  }
  BC_NO_STORE
};

// An offset with no memory behind it: a coordinate, or a flat position.
template <class Strides>
struct Iota {
  Strides strides;

  template <int N>
  BC_INLINE auto load(const Strides& at) const {
    Pack<decltype(dot(at, strides)), N> offsets;
    BC_UNROLL for (int i = 0; i < N; ++i) offsets[i] = dot(at, strides) + i * strides[0];
    return offsets;
  }
  BC_NO_STORE
};

// 32 random bits for each position.
template <Access A, class Strides>
struct Random {
  RandomKey key;
  Strides strides;

  template <int N>
  BC_INLINE Pack<u32, N> load(const Strides& at) const {
    u64 first = dot(at, strides);
    if constexpr (A == kDense && N % 4 == 0) {
      Pack<u32, 4> blocks[N / 4];
      BC_UNROLL for (int i = 0; i < N / 4; ++i) blocks[i] = key.block(first / 4 + i);
      return bit_cast<Pack<u32, N>>(blocks);
    } else if constexpr (A == kBroadcast) {
      return splat<N>(key.word(first));
    } else {
      Pack<u32, N> bits;
      BC_UNROLL for (int i = 0; i < N; ++i) bits[i] = key.word(first + i * strides[0]);
      return bits;
    }
  }
  BC_NO_STORE
};

// A tensor with one axis left for the formula to subscript: table[i]. A subscript out of range
// raises the fault, and reads NaN, or 0 as an integer.
template <class T, class C, class Strides>
struct Table {
  const T* data;
  Strides strides;
  i64 size, step;
  Fault fault;

  struct Line {
    const T* first;
    i64 size, step;
    Fault fault;
    BC_INLINE C operator[](i64 i) const {
      if (u64(i) < u64(size)) return convert<C>(first[i * step]);
      fault.raise(i);
      return convert<C>(kFloat<C> || kComplex<C> ? Fault::poison() : 0);
    }
  };
  struct Lines {
    Line line;
    i64 stride;
    BC_INLINE Line operator[](int i) const {
      return {line.first + i * stride, line.size, line.step, line.fault};
    }
  };

  template <int N>
  BC_INLINE Lines load(const Strides& at) const {
    return {{data + dot(at, strides), size, step, fault}, strides[0]};
  }
  BC_NO_STORE
};

// A dense vector whose subscripts are known to be in range.
template <class T, class C>
struct UncheckedTable {
  const T* data;

  BC_INLINE C operator[](i64 i) const { return convert<C>(data[i]); }
  template <int N>
  BC_INLINE Uniform<UncheckedTable> load(const auto&) const {
    return {*this};
  }
  BC_NO_STORE
};

// How a formula reports bad data: alarm[value] raises the fault, and reads false.
struct Alarm {
  Fault fault;

  BC_INLINE bool operator[](i64 value) const {
    fault.raise(value);
    return false;
  }
  template <int N>
  BC_INLINE auto load(const auto&) const {
    return Uniform<Alarm>{*this};
  }
  BC_NO_STORE
};

// An operand that is the same all along a row, as reductions name what they run along. As an output
// it is stored once, after them.
template <class Operand>
struct PerRow {
  Operand operand;

  template <int N>
  BC_INLINE auto load(const auto& at) const {
    return operand.template load<N>(at);
  }
  BC_NO_STORE
};

BC_INLINE Nothing value_for_row(const auto&, const auto&) { return {}; }
template <class Operand>
BC_INLINE auto value_for_row(const PerRow<Operand>& once, const auto& at) {
  return once.template load<1>(at)[0];
}

BC_INLINE void store_for_row(const auto&, const auto&, const auto&) {}
template <class Operand, class Results>
BC_INLINE void store_for_row(const PerRow<Operand>& once, const auto& at, const Results& results) {
  once.operand.store(at, Array<Results, 1>{{results}});
}

// Loads U packs of N elements from every operand, and only then calls visit(u, results of the
// formula on pack u), so that all the loads are in flight together. `load` is (operand, u) -> pack.
template <class Formula, int N, int U>
BC_INLINE void evaluate(const bool (&live)[U], auto load, auto visit, const auto&... operands) {
  auto load_all = [&](const auto& operand) {
    Array<decltype(load(operand, 0)), U> packs;
    BC_UNROLL for (int u = 0; u < U; ++u) {
      if (live[u]) packs[u] = load(operand, u);
    }
    return packs;
  };
  [&](const auto&... packs) {
    BC_UNROLL for (int u = 0; u < U; ++u) {
      if (!live[u]) continue;
      Array<decltype(Formula::apply(packs[u][0]...)), N> results;
      BC_UNROLL for (int i = 0; i < N; ++i) results[i] = Formula::apply(packs[u][i]...);
      visit(u, results);
    }
  }(load_all(operands)...);
}

}  // namespace bc
