// Rotary position embedding: (a, b) -> (a cos - b sin, b cos + a sin) for each pair of features.
#include <ptx/overlap.cuh>

#include "cache.cuh"

namespace bc {

constexpr int kRopeThreads = 256;

// One token's heads. Features are dense, and a null token is skipped.
template <class T>
struct Token {
  T* data;
  i64 head_stride;
};

template <class T>
struct Heads {
  T* data;
  i64 batch_stride, token_stride, head_stride;
  BC_INLINE Token<T> of(i64 b, i64 s) const {
    return {data + b * batch_stride + s * token_stride, head_stride};
  }
};

// Token s lies in the page and row that slot s names.
template <class T, class Slot>
struct PagedHeads {
  Heads<T> pages;
  AtSlots<Slot> locate;
  BC_INLINE Token<T> of(i64, i64 s) const {
    const CachePlace place = locate(s, 0);
    return place.page < 0 ? Token<T>{} : pages.of(place.page, place.row);
  }
};

// A token has a position on each of Axes. rope_sections.py says which one a pair takes.
template <int Axes, bool Interleaved>
struct Sections {
  static constexpr int kAxes = Axes;
  i32 limits[Axes];

  BC_INLINE bool claims(int axis, u32 pair) const {
    return Interleaved ? pair % Axes == axis && pair < limits[axis] : pair >= limits[axis];
  }
};

// The tables are dense, [rows][half]. With no positions, a token's is its place in the sequence.
template <class W, class Position, class Sections>
struct Angles {
  using Element = W;
  static constexpr int kAxes = Sections::kAxes;
  const W *cos, *sin;
  i64 rows, half;
  const Position* positions;
  i64 axis_stride, batch_stride, token_stride;
  Fault bad_position;
  Sections sections;
};

// `work` counts [packs in a half][groups of Group heads][tokens][batch].
template <class T, class Target, class Work>
struct Rotated {
  Work work;
  i64 heads;
  Heads<const T> x;
  Target y;
};

// A thread takes one pack from each half of the rotated features, in each head of a group: they
// share their angles. Interleaved pairs lie within a pack, or are the two packs if those are single
// elements.
template <int Vec, int Group, bool Interleaved, bool Inverse>
struct Rotation {
  static constexpr bool kWithinPacks = Interleaved && Vec > 1, kAdjacent = Interleaved && Vec == 1;

  // Without Turns, the features are only copied. A token is NaN if its position is bad, or if
  // is_lost(s) says so.
  template <bool Turns = true, class T, class Target, class Work, class A>
  static BC_INLINE void apply(const Rotated<T, Target, Work>& job, const A& angles, auto is_lost) {
    using C = Wide<T>;
    using W = typename A::Element;
    using Index = typename Work::Index;
    const Index n = Index(blockIdx.x) * kRopeThreads + threadIdx.x;
    if (n >= job.work.count) return;
    Index at[4];
    job.work.split(n, at);
    const i64 f = at[0] * Vec, first_head = at[1] * Group, s = at[2], b = at[3];
    const i64 places[] = {kAdjacent ? 2 * f : f, kAdjacent ? 2 * f + 1 : f + angles.half};

    const auto x = job.x.of(b, s);
    Pack<T, Vec> packs[Group][2];
    BC_UNROLL for (int g = 0; g < Group; ++g) {
      if (first_head + g >= job.heads) break;
      BC_UNROLL for (int k = 0; k < 2; ++k) {
        packs[g][k] = load<Vec>(x.data + (first_head + g) * x.head_stride + places[k]);
      }
    }
    i64 positions[A::kAxes] = {s};
    if (angles.positions) {
      const auto* own = angles.positions + b * angles.batch_stride + s * angles.token_stride;
      BC_UNROLL for (int k = 0; k < A::kAxes; ++k) positions[k] = own[k * angles.axis_stride];
    }
    const auto y = job.y.of(b, s);
    bool spoiled = is_lost(s);
    BC_UNROLL for (i64 position : positions) {
      if (u64(position) < u64(angles.rows)) continue;
      angles.bad_position.raise(position);
      spoiled = Turns;
    }
    if (!y.data) return;
    if (spoiled) {
      const auto nans = splat<Vec>(convert<T>(Fault::poison()));
      for (i64 h = first_head; h < first_head + Group && h < job.heads; ++h) {
        BC_UNROLL for (i64 place : places) store(y.data + h * y.head_stride + place, nans);
      }
      return;
    }

    auto fetch_row = [&](const W* table, int axis) {
      table += positions[axis] * angles.half;
      if constexpr (kWithinPacks) {
        const Pack<W, Vec / 2> parts[] = {load<Vec / 2>(table + places[0] / 2),
                                          load<Vec / 2>(table + places[1] / 2)};
        return convert_pack<C>(bit_cast<Pack<W, Vec>>(parts));
      } else {
        return convert_pack<C>(load<Vec>(table + f));
      }
    };
    // A pack from each axis takes fewer of L1's cycles than a load for each pair.
    auto fetch = [&](const W* table) {
      Pack<C, Vec> found = fetch_row(table, 0);
      BC_UNROLL for (int axis = 1; axis < A::kAxes; ++axis) {
        const Pack<C, Vec> other = fetch_row(table, axis);
        BC_UNROLL for (int i = 0; i < Vec; ++i) {
          const u32 pair = kWithinPacks ? places[2 * i / Vec] / 2 + 2 * i % Vec / 2 : f + i;
          if (angles.sections.claims(axis, pair)) found[i] = other[i];
        }
      }
      return found;
    };
    Pack<C, Vec> cos, sin;
    if constexpr (Turns) cos = fetch(angles.cos), sin = fetch(angles.sin);
    BC_UNROLL for (int g = 0; g < Group; ++g) {
      if (first_head + g >= job.heads) break;
      Pack<C, Vec> v[] = {convert_pack<C>(packs[g][0]), convert_pack<C>(packs[g][1])};
      BC_UNROLL for (int i = 0; i < Vec * Turns; ++i) {
        C& real = kWithinPacks ? v[2 * i / Vec][2 * i % Vec] : v[0][i];
        C& imaginary = kWithinPacks ? v[2 * i / Vec][2 * i % Vec + 1] : v[1][i];
        const C before = real, turn = Inverse ? -sin[i] : sin[i];
        real = before * cos[i] - imaginary * turn;
        imaginary = imaginary * cos[i] + before * turn;
      }
      BC_UNROLL for (int k = 0; k < 2; ++k) {
        store(y.data + (first_head + g) * y.head_stride + places[k], convert_pack<T>(v[k]));
      }
    }
  }
};

template <class R, class T, class Work, class A>
__global__ void __launch_bounds__(kRopeThreads) rope(Rotated<T, Heads<T>, Work> job, A angles) {
  R::apply(job, angles, [](i64) { return false; });
}

// The tables cover whole heads. The grid's y says which of the three a block takes.
template <class R, class T, class Work, class A, class Slot>
__global__ void __launch_bounds__(kRopeThreads)
    rope_and_cache(Rotated<T, Heads<T>, Work> q, Rotated<T, PagedHeads<T, Slot>, Work> k,
                   Rotated<T, PagedHeads<T, Slot>, Work> v, A angles) {
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();
  const auto& at = k.y.locate;
  auto never = [](i64) { return false; };
  if (blockIdx.y == 0)
    R::apply(q, angles, [&](i64 s) { return at.slots[s] >= at.pages * at.rows; });
  else if (blockIdx.y == 1)
    R::apply(k, angles, never);
  else
    R::template apply<false>(v, angles, never);
}

}  // namespace bc
