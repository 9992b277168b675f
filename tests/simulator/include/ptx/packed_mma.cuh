#pragma once

#include <pack.cuh>

namespace bc::ptx {

// The operands of a whole warp, seen as rows of words.
struct Fragments {
  struct Lane {
    Pack<u32, 4> a, b;
    u32 positions;
  };
  const sim::Exchanged& all;

  SIM_UNCHECKED Fragments(Lane own) : all(sim::exchange(kAllLanes, &own, sizeof own)) {}
  SIM_UNCHECKED const Lane& of(int row, int t) const {
    return *reinterpret_cast<const Lane*>(all.lanes[row % 8 * 4 + t % 4]);
  }
  SIM_UNCHECKED u32 a(int row, int word) const {
    return of(row, word).a.items[word / 4 * 2 + row / 8];
  }
  SIM_UNCHECKED u32 b(int row, int word) const { return of(row, word).b.items[word / 4]; }

  // Adds term(row, column, word) for each of a's 8 words, to each of this lane's sums.
  template <class Sum>
  SIM_UNCHECKED void accumulate(Sum (&sums)[4], auto term) const {
    int g = sim::lane() / 4, t = sim::lane() % 4;
    for (int i = 0; i < 4; ++i)
      for (int word = 0; word < 8; ++word) sums[i] += term(g + i / 2 * 8, 2 * t + i % 2, word);
  }
};

template <class A, class B>
SIM_UNCHECKED void mma_bytes(i32 (&sums)[4], Pack<u32, 4> a, Pack<u32, 2> b) {
  Fragments warp({a, {b.items[0], b.items[1]}});
  warp.accumulate(sums, [&](int row, int column, int word) SIM_UNCHECKED {
    u32 x = warp.a(row, word), y = warp.b(column, word);
    return A(x) * B(y) + A(x >> 8) * B(y >> 8) + A(x >> 16) * B(y >> 16) + A(x >> 24) * B(y >> 24);
  });
}

SIM_UNCHECKED inline void mma_common_bits(i32 (&sums)[4], Pack<u32, 4> a, Pack<u32, 2> b) {
  Fragments warp({a, {b.items[0], b.items[1]}});
  warp.accumulate(sums, [&](int row, int column, int word) SIM_UNCHECKED {
    return __popc(warp.a(row, word) & warp.b(column, word));
  });
}

template <class T, int Pair>
SIM_UNCHECKED void mma_sparse(f32 (&sums)[4], Pack<u32, 4> a, Pack<u32, 4> b, u32 positions) {
  Fragments warp({a, b, positions});
  warp.accumulate(sums, [&](int row, int column, int group) SIM_UNCHECKED {
    u32 places = warp.of(row, 2 * Pair + group / 4).positions >> (row / 8 * 16 + group % 4 * 4);
    if (places % 4 >= places / 4 % 4) sim::fail("the metadata of mma.sp is out of order");
    u64 dense = warp.b(column, 2 * group) | u64(warp.b(column, 2 * group + 1)) << 32;
    u32 kept = warp.a(row, group);
    return T{u16(kept)}.wide() * T{u16(dense >> places % 4 * 16)}.wide() +
           T{u16(kept >> 16)}.wide() * T{u16(dense >> places / 4 % 4 * 16)}.wide();
  });
}

}  // namespace bc::ptx
