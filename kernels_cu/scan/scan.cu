// The scan family: outputs = Formula::finish(running merge of Formula::apply(operands), operands).
//
// Threads past the end of a line read its start again rather than branch. What they add only
// reaches positions that are not stored. Every order is fixed, so results repeat bit for bit.
#include <look_back.cuh>
#include <operands.cuh>

#include "scanners.cuh"

namespace bc {

constexpr int kScanThreads = 256;

// How states are made from operands, and results from states, a pack at a time.
template <class Formula, class Scanner, int Vec, bool Reverse, bool Exclusive>
struct Scan {
  using State = Scanner;
  using States = Array<State, Vec>;
  static constexpr int kVec = Vec;
  static constexpr bool kReverse = Reverse;
  using Single = Scan<Formula, Scanner, 1, Reverse, Exclusive>;

  template <class A>
  static BC_INLINE State state_of(Tuple<A> terms) {
    return State(get<0>(terms));
  }
  template <class A, class B>
  static BC_INLINE State state_of(Tuple<A, B> terms) {
    return State(get<0>(terms), get<1>(terms));
  }

  static BC_INLINE States load(const auto& at, const auto&... operands) {
    States states;
    [&](const auto&... packs) {
      BC_UNROLL for (int i = 0; i < Vec; ++i) states[i] = state_of(Formula::apply(packs[i]...));
    }(operands.template load<Vec>(at)...);
    return states;
  }

  // The compiler drops the loads of operands that `finish` does not read.
  static BC_INLINE void store(const States& states, const auto& at, const auto&... operands) {
    [&](const auto&... packs) {
      Array<decltype(Formula::finish(states[0].result(), packs[0]...)), Vec> results;
      BC_UNROLL for (int i = 0; i < Vec; ++i) {
        results[i] = Formula::finish(states[i].result(), packs[i]...);
      }
      (operands.store(at, results), ...);
    }(operands.template load<Vec>(at)...);
  }

  // Takes `element` into `running`, and leaves the element's result in its place.
  static BC_INLINE void advance(State& running, State& element) {
    State next = State::merge(running, element);
    element = Exclusive ? running : next;
    running = next;
  }
};

// Axis 0 is scanned. Coordinates are [scanned, lines...]. A tile is Unroll packs for each of
// `threads`; a line of several tiles gives each a block, and `nodes_per_line` mailboxes to them
// all. A Tail of fewer elements than a pack is left to the thread that has the last pack.
template <class Scan, int Unroll, bool Tail, class Lines, class... Operands>
__global__ void __launch_bounds__(kScanThreads, Tail ? 4 : 0)
    scan_inner(Lines lines, typename Lines::Index end, i32 threads, u32 tiles,
               Mailbox<typename Scan::State>* nodes, i64 nodes_per_line, Operands... operands) {
  using Index = typename Lines::Index;
  using State = typename Scan::State;
  constexpr int kVec = Scan::kVec;
  const Index length = Tail ? end & -kVec : end;
  const int shift = __ffs(threads) - 1, member = threadIdx.x & (threads - 1);
  const int lanes = minimum(threads, kWarp), lane = member & (lanes - 1);
  const u32 group = blockIdx.x / tiles, tile = blockIdx.x - group * tiles;
  const Index line = Index(group) * (kScanThreads >> shift) + (threadIdx.x >> shift);
  Array<Index, 1 + Lines::kRank> at;
  lines.split(line < lines.count ? line : 0, at.items + 1);
  // Each warp takes one run of the tile, in Unroll coalesced rounds.
  const Index first = ((Index(tile) * threads + member - lane) * Unroll + lane) * kVec;
  auto seek = [&](int round) {
    const Index n = first + round * lanes * kVec, inside = n < length ? n : 0;
    at[0] = Scan::kReverse ? length - kVec - inside : inside;
    return n < length && line < lines.count;
  };
  auto in_order = [](int i) { return Scan::kReverse ? kVec - 1 - i : i; };

  typename Scan::States packs[Unroll];
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    seek(u);
    packs[u] = Scan::load(at, operands...);
  }

  const State identity = State::identity();
  const Merge<State> merge;
  State in_warp[Unroll], of_warp = identity;
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    State of_pack = packs[u][in_order(0)];
    BC_UNROLL for (int i = 1; i < kVec; ++i) of_pack = merge(of_pack, packs[u][in_order(i)]);
    Scanned<State> round = warp_scan(of_pack, identity, merge, lanes);
    in_warp[u] = merge(of_warp, round.before);
    of_warp = merge(of_warp, round.total);
  }
  auto [before, of_tile] = scan_warps(of_warp, identity, merge, threads);
  if (tiles > 1) {
    nodes += line * nodes_per_line;
    before = merge(look_back(of_tile, identity, merge, tile, tiles, nodes), before);
  }

  State last = identity;
  bool has_last = false;
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    State running = merge(before, in_warp[u]);
    BC_UNROLL for (int i = 0; i < kVec; ++i) Scan::advance(running, packs[u][in_order(i)]);
    if (!seek(u)) continue;
    Scan::store(packs[u], at, operands...);
    if (Tail && at[0] == length - kVec) last = running, has_last = true;
  }
  if constexpr (Tail) {
    _Pragma("unroll 1") for (at[0] = length; has_last && at[0] < end; ++at[0]) {
      auto single = Scan::Single::load(at, operands...);
      Scan::advance(last, single[0]);
      Scan::Single::store(single, at, operands...);
    }
  }
}

// Axis 0 runs across lines. Coordinates are [lines..., scanned]. A block is `lanes` packs wide, and
// walks down `chunk` positions, Unroll at a time for each row of threads. Where blocks split a
// line, a first launch, Totalling, leaves each chunk's total in `totals`, laid out [chunk][pack].
template <class Scan, int Unroll, bool Totalling, class Lines, class... Operands>
__global__ void __launch_bounds__(kScanThreads)
    scan_outer(Lines lines, typename Lines::Index length, typename Lines::Index chunk, i32 lanes,
               typename Scan::States* totals, Operands... operands) {
  using Index = typename Lines::Index;
  using State = typename Scan::State;
  using States = typename Scan::States;
  constexpr int kVec = Scan::kVec;
  const int shift = __ffs(lanes) - 1, rows = kScanThreads >> shift, row = threadIdx.x >> shift;
  const Index packs = lines.count / kVec;
  const Index own = Index(blockIdx.x) * lanes + (threadIdx.x & (lanes - 1));
  const Index pack = own < packs ? own : 0;
  Array<Index, Lines::kRank + 1> at;
  lines.split(pack * kVec, at.items);
  auto seek = [&](Index n) {
    const Index inside = n < length ? n : 0;
    at[Lines::kRank] = Scan::kReverse ? length - 1 - inside : inside;
    return n < length && own < packs;
  };

  States identity;
  BC_UNROLL for (int i = 0; i < kVec; ++i) identity[i] = State::identity();
  auto merge = [](States a, const States& b) {
    BC_UNROLL for (int i = 0; i < kVec; ++i) a[i] = State::merge(a[i], b[i]);
    return a;
  };
  auto down = [&](States own) { return column_scan<kScanThreads>(own, identity, merge, lanes); };

  States carry = identity;
  if (!Totalling && blockIdx.y) {
    const int earlier = blockIdx.y, share = ceil_div(earlier, rows);
    for (int k = row * share; k < minimum((row + 1) * share, earlier); ++k) {
      carry = merge(carry, totals[k * packs + pack]);
    }
    carry = down(carry).total;
  }

  const Index begin = blockIdx.y * chunk, end = begin + minimum(chunk, length - begin);
  for (Index base = begin; base < end; base += rows * Unroll) {
    const Index first = base + row * Unroll;
    States elements[Unroll];
    BC_UNROLL for (int u = 0; u < Unroll; ++u) {
      seek(first + u);
      elements[u] = Scan::load(at, operands...);
    }
    States of_thread = elements[0];
    BC_UNROLL for (int u = 1; u < Unroll; ++u) of_thread = merge(of_thread, elements[u]);
    const Scanned<States> round = down(of_thread);
    States running = merge(carry, round.before);
    carry = merge(carry, round.total);
    if constexpr (!Totalling) {
      BC_UNROLL for (int u = 0; u < Unroll; ++u) {
        BC_UNROLL for (int i = 0; i < kVec; ++i) Scan::advance(running[i], elements[u][i]);
        if (seek(first + u)) Scan::store(elements[u], at, operands...);
      }
    }
  }
  if (Totalling && row == 0 && own < packs) totals[blockIdx.y * packs + pack] = carry;
}

}  // namespace bc
