// Rotary position embedding: (a, b) -> (a cos - b sin, b cos + a sin) for each pair of features.
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kRopeThreads = 256;

// Features are dense.
template <class T>
struct Heads {
  T* data;
  i64 batch_stride, token_stride, head_stride;
  BC_INLINE T* at(i64 b, i64 s, i64 h) const {
    return data + b * batch_stride + s * token_stride + h * head_stride;
  }
};

// The tables are dense, [rows][half]. With no positions, a token's is its place in the sequence.
template <class W, class Position>
struct Angles {
  const W *cos, *sin;
  i64 rows, half;
  const Position* positions;
  i64 batch_stride, token_stride;
  Fault bad_position;
};

// `work` counts [packs in a half][groups of Group heads][tokens][batch]. A thread takes one pack
// from each half of the rotated features, in each head of a group: they share their angles.
// Interleaved pairs lie within a pack, or are the two packs if those are single elements.
template <class T, class W, class Position, int Vec, int Group, bool Interleaved, bool Inverse,
          class Work>
__global__ void __launch_bounds__(kRopeThreads)
    rope(Work work, i64 heads, Heads<const T> x, Heads<T> y, Angles<W, Position> angles) {
  using C = Wide<T>;
  using Index = typename Work::Index;
  constexpr bool kWithinPacks = Interleaved && Vec > 1;
  const Index n = Index(blockIdx.x) * kRopeThreads + threadIdx.x;
  if (n >= work.count) return;
  Index at[4];
  work.split(n, at);
  const i64 f = at[0] * Vec, first_head = at[1] * Group, s = at[2], b = at[3];
  const bool adjacent = Interleaved && Vec == 1;
  const i64 places[] = {adjacent ? 2 * f : f, adjacent ? 2 * f + 1 : f + angles.half};

  Pack<T, Vec> packs[Group][2];
  BC_UNROLL for (int g = 0; g < Group; ++g) {
    if (first_head + g >= heads) break;
    BC_UNROLL for (int k = 0; k < 2; ++k) packs[g][k] =
        load<Vec>(x.at(b, s, first_head + g) + places[k]);
  }
  i64 position = s;
  if (angles.positions)
    position = angles.positions[b * angles.batch_stride + s * angles.token_stride];
  if (u64(position) >= u64(angles.rows)) return angles.bad_position.raise(position);

  auto fetch = [&](const W* table) {
    table += position * angles.half;
    if constexpr (kWithinPacks) {
      const Pack<W, Vec / 2> parts[] = {load<Vec / 2>(table + places[0] / 2),
                                        load<Vec / 2>(table + places[1] / 2)};
      return convert_pack<C>(bit_cast<Pack<W, Vec>>(parts));
    } else {
      return convert_pack<C>(load<Vec>(table + f));
    }
  };
  const Pack<C, Vec> cos = fetch(angles.cos), sin = fetch(angles.sin);
  BC_UNROLL for (int g = 0; g < Group; ++g) {
    if (first_head + g >= heads) break;
    Pack<C, Vec> v[] = {convert_pack<C>(packs[g][0]), convert_pack<C>(packs[g][1])};
    BC_UNROLL for (int i = 0; i < Vec; ++i) {
      C& real = kWithinPacks ? v[2 * i / Vec][2 * i % Vec] : v[0][i];
      C& imaginary = kWithinPacks ? v[2 * i / Vec][2 * i % Vec + 1] : v[1][i];
      const C before = real, turn = Inverse ? -sin[i] : sin[i];
      real = before * cos[i] - imaginary * turn;
      imaginary = imaginary * cos[i] + before * turn;
    }
    BC_UNROLL for (int k = 0; k < 2; ++k)
        store(y.at(b, s, first_head + g) + places[k], convert_pack<T>(v[k]));
  }
}

}  // namespace bc
