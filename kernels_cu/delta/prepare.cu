// The factors, U and P of rule.cuh. A block takes a chunk, with a warp for each 16 of its tokens.
#include "rule.cuh"

namespace bc::delta {

// No token's exponent is taken below this, whose exp is 0 already: it would swallow the later ones.
template <class T>
constexpr f64 kForgets = kSame<T, f64> ? -746 : -104;

template <class Tile>
BC_INLINE auto squared_norm(const Tile& tile, int row) {
  using Real = Wide<typename Tile::Element>;
  Real sums[2]{};
  BC_UNROLL for (int column = 0; column < Tile::kWidth; column += Tile::kChunk) {
    const auto x = convert_pack<Real>(load<Tile::kChunk>(tile.at(row, column)));
    BC_UNROLL for (int i = 0; i < Tile::kChunk; ++i) sums[i % 2] += x[i] * x[i];
  }
  return sums[0] + sums[1];
}

template <class Real, int Size>
struct alignas(16) System {
  Real transposed[Size][Size + 4];  // L^T; the padding spreads a warp's sums over the banks
  Real inverse[Size][Size];

  // A column of (I + L)^-1 by forward substitution, 16 rows at a time. Each read of L is a
  // broadcast. Rows above `first` are zero in all the warp's columns.
  template <class T>
  BC_INLINE void invert(T (&rounded)[Size][Size], int column, int first) {
    _Pragma("unroll 1") for (int top = 0; top < Size; top += 16) {
      Pack<Real, 16> x;
      BC_UNROLL for (int i = 0; i < 16; ++i) x[i] = top + i == column;
      auto eliminate = [&](int j, Real known, int from) {
        const auto weights = load<16>(transposed[j] + top);
        BC_UNROLL for (int i = from; i < 16; ++i) x[i] -= weights[i] * known;
      };
      if (top >= first) {
        _Pragma("unroll 8") for (int j = first; j < top; ++j) eliminate(j, inverse[j][column], 0);
        BC_UNROLL for (int j = 0; j < 15; ++j) eliminate(top + j, x[j], j + 1);
      }
      BC_UNROLL for (int i = 0; i < 16; ++i) {
        rounded[top + i][column] = convert<T>(inverse[top + i][column] = x[i]);
      }
    }
  }
};

// With a decay for each channel, `products` holds the decayed Q K^T and K K^T, and `g` is null.
template <class R, class G, class Beta>
__global__ void __launch_bounds__(2 * R::kSize, kHalf<typename R::Element> ? 4 : 1)
    prepare(const __grid_constant__ R rule, Strided<const G, 3> g, Strided<const Beta, 3> beta,
            const typename R::Real* products) {
  using T = typename R::Element;
  using Real = typename R::Real;
  constexpr int kSize = R::kSize, kThreads = 2 * kSize;
  __shared__ typename R::Factors factors;
  __shared__ union {
    typename R::Keys rows[2];
    System<Real, kSize> system;
  } tiles;
  auto &q = tiles.rows[0], &k = tiles.rows[1];

  const Chunk chunk = rule.chunk(blockIdx.x);
  rule.q.template fetch<kThreads>(q, chunk), rule.k.template fetch<kThreads>(k, chunk);
  ptx::commit_copies();

  // Two threads share a token: the first for its query, and the second for its key.
  const int token = threadIdx.x % kSize, top = threadIdx.x / kWarp * 16;
  const bool of_key = threadIdx.x >= kSize;
  auto gate = [&](const auto& from) {
    const bool present = from.data && token < chunk.count;
    return present ? convert<Real>(*from.at(chunk.row, chunk.first + token, chunk.head)) : 0;
  };
  const Real strength = gate(beta);
  const f64 exponent = maximum(f64(gate(g)), kForgets<T>);
  const Scanned<f64> running = block_scan(exponent, 0.0, Plus(), kSize);
  const f64 c = running.before + exponent;
  ptx::wait_for_copies<0>();
  __syncthreads();

  const Real over = over_norm(squared_norm(tiles.rows[of_key], token), rule.normalises);
  if (of_key) {
    factors.over_k[token] = over, factors.beta[token] = strength;
    factors.recalling[token] = exp_approx(Real(c)) * over;
    factors.writing[token] = exp_approx(Real(running.total - c)) * strength * over;
  } else {
    factors.over_q[token] = over;
    factors.reading[token] = exp_approx(Real(c)) * rule.scale * over;
    factors.c[token] = c, factors.c_residue[token] = c - Real(c);
  }
  typename R::template Sums<kSize> scores{}, system{};
  if constexpr (R::kPerChannel) {
    products += (2 * chunk.number * kSize + top) * kSize;
    each_value(scores, [&](Real& x, int i, int j) { x = products[i * kSize + j]; });
    each_value(system, [&](Real& x, int i, int j) { x = products[(kSize + i) * kSize + j]; });
  } else {
    multiply(scores, rows_of(q, top), rows_of(k)), multiply(system, rows_of(k, top), rows_of(k));
  }
  __syncthreads();

  scores.each([&](int slot, int n, int pair) {
    const int i = top + scores.slot_row(slot), j = scores.pair_column(n) + pair;
    const Real weight = factors.decay(i, j) * (factors.beta[j] * factors.over_k[j]);
    Real& score = scores.at(slot, n, pair);
    score = j <= i ? score * weight : 0;
    tiles.system.transposed[j][i] = system.at(slot, n, pair) * weight * factors.over_k[i];
  });
  auto& solved = rule.solved[chunk.number];
  scores.write_sectors(
      kSize, [&](int i) { return solved.scores[top + i]; },
      [&](int slot) { return rule.scale * factors.over_q[top + scores.slot_row(slot)]; });
  __syncthreads();

  if (of_key) {
    const auto* from = reinterpret_cast<const Real*>(&factors);
    auto* to = reinterpret_cast<Real*>(rule.factors + chunk.number);
    for (u32 i = 4 * token; i < sizeof factors / sizeof(Real); i += 4 * kSize)
      store(to + i, load<4>(from + i));
  } else {
    tiles.system.invert(solved.inverse, token, token & -kWarp);
  }
}

}  // namespace bc::delta
