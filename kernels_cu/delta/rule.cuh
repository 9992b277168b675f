// The gated delta rule (Yang, Kautz and Hatamizadeh, 2024). For each token, with S [key, value]:
//
//   S = exp(g) S;   e = v - k S;   S = S + outer(beta k, e);   o = scale q S
//
// Within a chunk, let c be the running sum of g, D_ij = exp(c_i - c_j) beta_j, and S the state that
// enters it. The errors e solve a triangular system, and all the rest is products:
//
//   E = U (V - exp(c) K S)               U = (I + (K K^T * D below the diagonal))^-1
//   O = scale exp(c) Q S + P E           P = scale Q K^T * D, on and below the diagonal
//   S = exp(c_last) S + K^T (D_last E)
//
// U and P need no state, so prepare.cu finds them for all chunks at once. sweeps.cu then walks the
// chunks. The norms of q and k are factors of rows, like the decays, so neither is ever rewritten.
#pragma once

#include <block_scan.cuh>

#include "../ssm/chunks.cuh"
#include "../tile/recurrence.cuh"

namespace bc::delta {

template <class Real>
BC_INLINE Real over_norm(Real squares, bool normalises) {
  return normalises ? rsqrt(squares + Real(1e-6)) : 1;
}

// Over the lanes that are a multiple of `stride` apart, in aligned groups of `lanes`.
template <class Real>
BC_INLINE Real strided_sum(Real x, int stride, int lanes) {
  BC_UNROLL for (int mask = stride; mask < lanes; mask *= 2) x += shuffle_xor(x, mask);
  return x;
}

// One head's share of a chunk. `number` counts all chunks of all heads.
struct Chunk : bc::Chunk {
  i32 head;
  i64 number;
};

// Each line serves `sharing` heads.
template <class T>
struct Tokens : Heads<T> {
  i64 sharing;

  BC_INLINE auto of(const Chunk& chunk, int column = 0, int own = 0) const {
    return Heads<T>::of(chunk, chunk.head / i32(sharing), column, own);
  }
  template <int Threads>
  BC_INLINE void fetch(auto& tile, const Chunk& chunk, int column = 0) const {
    Heads<T>::template fetch<Threads>(tile, chunk, chunk.head / i32(sharing), column);
  }
};

// Size tokens of keys that are padded to Depth. With PerChannel, g has an axis of channels;
// channels.cu then applies the decays, and the other kernels see c = 0.
template <class T, int Size, int Depth, bool PerChannel>
struct Rule {
  using Element = T;
  using Real = Wide<T>;
  static constexpr int kSize = Size, kDepth = Depth;
  static constexpr bool kPerChannel = PerChannel;
  static constexpr bool kSuitsWgmma = kHalf<T> && Size == 64;

  template <int Lines, int Width>
  using Tile = tile::FastestTile<kHalf<T>, T, Lines, Width>;
  using Keys = Tile<Size, Depth>;
  using Square = Tile<Size, Size>;
  template <int Columns>
  using Sums = tile::WarpSums<Real, 16, Columns>;

  // With |x| for the norm of a row, or 1 if rows are not normalised.
  struct alignas(16) Factors {
    Real reading[Size];    // scale exp(c) / |q|
    Real recalling[Size];  // exp(c) / |k|
    Real writing[Size];    // D_last / |k|
    Real over_q[Size], over_k[Size], beta[Size];
    Real c[Size], c_residue[Size];  // a difference of running sums cancels, so each has two words

    BC_INLINE Real decay(int i, int j) const {
      const Real residue = kHalf<T> ? 0 : c_residue[i] - c_residue[j];
      return exp_approx(c[i] - c[j] + residue);
    }
    BC_INLINE Real whole_decay() const { return exp_approx(c[Size - 1] + c_residue[Size - 1]); }
  };

  struct Solved {
    T inverse[Size][Size], scores[Size][Size];  // U and P
  };

  Sequences sequences;
  i32 heads;
  bool normalises;
  Real scale;
  Tokens<const T> q, k;
  Factors* factors;  // of each chunk
  Solved* solved;

  BC_INLINE Chunk chunk(const Sequences::Run& run, int i, int head) const {
    return {bc::Chunk::of(run, i, Size), head, i64(run.first_chunk + i) * heads + head};
  }
  BC_INLINE Chunk chunk(i32 number) const {
    return {bc::Chunk::find(sequences, number / heads, Size), number % heads, number};
  }
};

// Calls visit(value, row, column) for each of a warp's sums.
template <class Sums>
BC_INLINE void each_value(Sums& sums, auto visit) {
  Sums::each([&](int slot, int n, int i) {
    visit(sums.at(slot, n, i), Sums::slot_row(slot), Sums::pair_column(n) + i);
  });
}

}  // namespace bc::delta
