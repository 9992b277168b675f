// The multi-tensor skeleton: one formula over lists of tensors, whose addresses travel in the
// kernel's arguments, so that a launch needs no copy and can be captured.
#include <collective.cuh>
#include <pack.cuh>
#include <uniform.cuh>

namespace bc {

constexpr int kForeachThreads = 256;

// One position of the lists: a tensor from each, all dense and laid out alike.
template <int Lists>
struct Member {
  void* data[Lists];
  i64 size;
  u32 first_block;
  u32 number : 31, aligned : 1;
};

template <int Lists, int Capacity>
struct Roster {
  Member<Lists> members[Capacity];
  u32 count;

  BC_INLINE const Member<Lists>& owner(u32 block) const {
    u32 low = 0;
    for (u32 span = count; span > 1; span -= span / 2) {
      if (members[low + span / 2].first_block <= block) low += span / 2;
    }
    return members[low];
  }
};

// A list of T. It takes the formula's result number Result, unless that is negative.
template <class T, int Slot, bool Reads, int Result>
struct List {
  template <int Vec, int Unroll>
  static BC_INLINE auto read(const auto& member, i64 at) {
    Array<Pack<T, Vec>, Unroll> packs = {};
    if constexpr (Reads) {
      const T* data = static_cast<const T*>(member.data[Slot]) + at;
      BC_UNROLL for (int u = 0; u < Unroll; ++u) packs[u] =
          load<Vec>(data + u * Vec * kForeachThreads);
    }
    return packs;
  }

  template <class C, class Results, int Vec>
  static BC_INLINE void write(const auto& member, i64 at, const Array<Results, Vec>& results) {
    if constexpr (Result >= 0) {
      Pack<C, Vec> pack;
      BC_UNROLL for (int i = 0; i < Vec; ++i) pack[i] = get<Result>(results[i]);
      store(static_cast<T*>(member.data[Slot]) + at, convert_pack<T>(pack));
    }
  }
};

// The formula's first Sums results, at most two, are added up.
template <class Formula, class C, int Sums, class... Lists>
struct Update {
  static constexpr int kSums = Sums;
  using Totals = Array<C, Sums>;

  template <int Vec, int Unroll>
  static BC_INLINE void run(const auto& member, i64 at, Totals& totals, auto... uniforms) {
    [&](const auto&... packs) {
      BC_UNROLL for (int u = 0; u < Unroll; ++u) {
        Array<decltype(Formula::apply(convert<C>(packs[0][0])..., uniforms...)), Vec> results;
        BC_UNROLL for (int i = 0; i < Vec; ++i) {
          results[i] = Formula::apply(convert<C>(packs[u][i])..., uniforms...);
          if constexpr (Sums > 0) totals[0] += get<0>(results[i]);
          if constexpr (Sums > 1) totals[1] += get<1>(results[i]);
        }
        (Lists::template write<C>(member, at + u * Vec * kForeachThreads, results), ...);
      }
    }(Lists::template read<Vec, Unroll>(member, at)...);
  }
};

// A block takes one chunk of a member, and leaves its sums in `partials`.
template <class Update, int Vec, int Unroll, class Roster, class Skip, class... Uniforms>
__global__ void __launch_bounds__(kForeachThreads)
    for_each(const __grid_constant__ Roster roster, typename Update::Totals* partials, Skip skip,
             Uniforms... uniforms) {
  constexpr int kChunk = kForeachThreads * Vec * Unroll;
  if (skip.of(0)) return;
  const auto& member = roster.owner(blockIdx.x);
  const i64 begin = i64(blockIdx.x - member.first_block) * kChunk;
  typename Update::Totals totals = {};
  [&](auto... values) {
    if (member.aligned && begin + kChunk <= member.size)
      return Update::template run<Vec, Unroll>(member, begin + threadIdx.x * Vec, totals,
                                               values...);
    const i64 end = begin + kChunk < member.size ? begin + kChunk : member.size;
    _Pragma("unroll 1") for (i64 at = begin + threadIdx.x; at < end; at += kForeachThreads)
        Update::template run<1, 1>(member, at, totals, values...);
  }(uniforms.of(member.number)...);

  BC_UNROLL for (int s = 0; s < Update::kSums; ++s) {
    const auto total = block_reduce(totals[s], Plus(), kForeachThreads);
    if (threadIdx.x == 0) partials[blockIdx.x][s] = total;
  }
}

// Block (m, s) adds up sum s of member m, in a fixed order.
template <class C, class Total, class Roster>
__global__ void __launch_bounds__(kForeachThreads)
    add_partials(const __grid_constant__ Roster roster, u32 blocks, const C* partials,
                 Total* totals) {
  const auto& member = roster.members[blockIdx.x];
  const u32 end = blockIdx.x + 1 < roster.count ? (&member + 1)->first_block : blocks;
  f64 total = 0;
  _Pragma("unroll 8") for (u32 b = member.first_block + threadIdx.x; b < end; b += kForeachThreads)
      total += partials[i64(b) * gridDim.y + blockIdx.y];
  total = block_reduce(total, Plus(), kForeachThreads);
  if (threadIdx.x == 0) totals[member.number * gridDim.y + blockIdx.y] = total;
}

}  // namespace bc
