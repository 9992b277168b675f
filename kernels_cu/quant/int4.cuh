// AWQ, GPTQ and Marlin: (code - zero) * scale, with a zero and a scale of type S for each output
// and group of inputs. Span, from 16 to 256, is a power of two that divides the groups.
#pragma once

#include <shape.cuh>

#include "tile.cuh"

namespace bc {

template <class S>
struct Int4Matrix {
  const u32 *codes, *zeros;  // zeros [groups, N / 8]
  const S* scales;           // [groups, N]
  const i32* group_of;       // [K], or null
  Fault bad_group;
  Divisor<i32> group;
  i32 groups, zero_bias, n, k;
};

// The scales and zeros of each Span of a tile, staged after its codes.
template <class S, int Span, int CodeBytes, class Tiling>
struct StagedGroups {
  static constexpr int kWords = Tiling::kOutputs / 8, kItems = Tiling::kDepth / Span * kWords;
  static constexpr int kZeros = CodeBytes + kItems * 8 * sizeof(S);
  static constexpr int kEnd = kZeros + ceil_div(kItems, 4) * 16;

  static BC_INLINE void fetch(const Int4Matrix<S>& w, const Tile<Tiling>& tile, auto copy) {
    const u32 i = threadIdx.x;
    if (i >= kItems) return;
    const i32 n = tile.n + i % kWords * 8, k = least<i32>(tile.k + i / kWords * Span, w.k - 1);
    const u64 at = u64(u32(w.group.quotient(k))) * u32(w.n) + u32(n);
    BC_UNROLL for (int j = 0; j < 8; j += 16 / sizeof(S)) {
      copy.whole(tile.stage + CodeBytes + (8 * i + j) * sizeof(S), w.scales + at + j, n < w.n);
    }
    copy.template whole<4>(tile.stage + kZeros + 4 * i, w.zeros + at / 8, n < w.n);
  }

  // `nibble` is the output's place in its word of zeros, and `input` one of the warp's 256.
  static BC_INLINE Nibbles run(const Int4Matrix<S>& w, const Tile<Tiling>& tile, Pairs codes,
                               u32 output, u32 nibble, u32 input) {
    const u32 slot = Tiling::along() * (kWarpDepth / Span) + input / Span;
    const S scale =
        reinterpret_cast<const S*>(tile.stage + CodeBytes)[slot * Tiling::kOutputs + output];
    const u32 zeros = reinterpret_cast<const u32*>(tile.stage + kZeros)[slot * kWords + output / 8];
    return {codes, widen(scale), ((zeros >> 4 * nibble) + w.zero_bias) & 15};
  }
};

// codes [K, N / 8], for N in multiples of 32. A transposing load gives a lane two neighbouring
// inputs of four outputs, which two warps share. Each 32 outputs have a plane of the stage, in
// which input 64t + 2m + i of a warp is row 2t + i of matrix m.
template <class S, int Span>
struct Awq : PlainFormat {
  using Matrix = Int4Matrix<S>;
  template <class Tiling>
  static constexpr int kPlane = 16 * Tiling::kDepth + 32;
  template <class Tiling>
  using Groups = StagedGroups<S, Span, Tiling::kDown / 2 * kPlane<Tiling>, Tiling>;
  template <class Tiling>
  static constexpr int kStageBytes = Groups<Tiling>::kEnd;

  // A word's nibbles hold outputs 0, 2, 4, 6, 1, 3, 5, 7.
  static BC_INLINE u32 output_of(u32 warp, u32 g, int h) {
    return warp / 2 * 32 + g / 2 * 8 + warp % 2 * 4 + 2 * h + g % 2;
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    constexpr u32 kPlanes = Tiling::kDown / 2;
    static_assert(Tiling::kDown % 2 == 0);
    const u32 plane = threadIdx.x % kPlanes, row = threadIdx.x / kPlanes, warp = row / 64;
    const i32 n = tile.n + 32 * plane, words = u32(w.n) / 8;
    const i32 k = tile.k + warp * kWarpDepth + row % 8 / 2 * 64 + row / 8 % 8 * 2 + row % 2;
    const u32* from = w.codes + (i64(k) * words + u32(n) / 8);
    u8* to = tile.stage + plane * kPlane<Tiling> + (warp * kWarpDepth + row % 64) * 16;
    const i32 left = n < w.n ? w.k - k : 0;
    BC_UNROLL for (int r = 0; r < 4; ++r) {
      copy.whole(to + 64 * 16 * r, from + i64(16 * r) * words, 16 * r < left);
    }
    Groups<Tiling>::fetch(w, tile, copy);
  }

  template <class Tiling>
  static BC_INLINE Array<Nibbles, 2> runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    const u32 warp = Tiling::down(), row = Tiling::along() * kWarpDepth + 64 * r + Tiling::lane();
    const u8* rows = tile.stage + warp / 2 * kPlane<Tiling> + 16 * row;
    const Quad words[2] = {ptx::load_matrices<true>(rows),
                           ptx::load_matrices<true>(rows + 16 * kWarp)};
    auto run = [&](int h) {
      const u32 nibble = warp % 2 * 2 + h;
      Pairs codes;
      BC_UNROLL for (int i = 0; i < 8; ++i) codes[i] = words[i / 4][i % 4] >> 4 * nibble;
      return Groups<Tiling>::run(w, tile, codes, output_of(warp, Tiling::g(), h),
                                 Tiling::g() % 2 * 4 + nibble, 16 * place(Tiling::t(), r));
    };
    return {run(0), run(1)};
  }
};

// codes [K / 8, N]. A Span of 0 looks each input's group up in `group_of`.
template <class S, int Span>
struct Gptq : PlainFormat {
  using Matrix = Int4Matrix<S>;
  // Of a lane's eight rows of words, padded so that half a warp meets every bank.
  template <class Tiling>
  static constexpr int kLanePitch = 32 * Tiling::kOutputs + 32;
  template <class Tiling>
  using Groups =
      StagedGroups<S, Span ? Span : kWarpDepth, 4 * Tiling::kAlong * kLanePitch<Tiling>, Tiling>;
  template <class Tiling>
  static constexpr int kStageBytes = Groups<Tiling>::kEnd;

  static BC_INLINE u32 output_of(u32 warp, u32 g, int h) { return 16 * warp + 2 * g + h; }

  template <class Tiling>
  static BC_INLINE u8* word_at(const Tile<Tiling>& tile, u32 eight, u32 row, u32 output) {
    return tile.stage + eight * kLanePitch<Tiling> + 4 * (row * Tiling::kOutputs + output);
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    constexpr u32 kChunks = Tiling::kOutputs / 4;
    const u32 output = threadIdx.x % kChunks * 4, first = threadIdx.x / kChunks * 4;
    const i32 n = tile.n + output, row = u32(tile.k) / 8 + first;
    const u32* from = w.codes + (i64(row) * w.n + n);
    const i32 left = n < w.n ? w.k / 8 - row : 0;
    BC_UNROLL for (int i = 0; i < 4; ++i) {
      copy.whole(word_at(tile, first / 8, first % 8 + i, output), from + i64(i) * w.n, i < left);
    }
    if constexpr (Span) Groups<Tiling>::fetch(w, tile, copy);
  }

  template <class T, class Tiling>
  static BC_INLINE void prepare(const Matrix& w, const Tile<Tiling>&) {
    if (Span || blockIdx.x) return;
    for (i32 k = threadIdx.x; k < w.k; k += Tiling::kThreads) {
      if (u32(w.group_of[k]) >= u32(w.groups)) w.bad_group.raise(w.group_of[k]);
    }
  }

  template <class Tiling>
  static BC_INLINE auto runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    const u32 output = output_of(Tiling::down(), Tiling::g(), 0),
              input = 16 * place(Tiling::t(), r);
    Pack<u32, 2> words[2];
    BC_UNROLL for (int i = 0; i < 2; ++i) {
      u8* at = word_at(tile, 4 * Tiling::along() + Tiling::t(), 2 * r + i, output);
      words[i] = load<2>(reinterpret_cast<const u32*>(at));
    }
    if constexpr (Span) {
      auto run = [&](int h) {
        Pairs codes;
        BC_UNROLL for (int i = 0; i < 8; ++i) {
          codes[i] = __byte_perm(words[i / 4][h], words[i / 4][h] >> 4, 0x4400 + i % 4 * 0x1111);
        }
        return Groups<Tiling>::run(w, tile, codes, output + h, output % 8 + h, input);
      };
      return Array<Nibbles, 2>{run(0), run(1)};
    } else {
      const i32 n = least<i32>(tile.n + output, w.n - 2);
      const i32 k = tile.k + Tiling::along() * kWarpDepth + input;
      Array<Decoded, 2> both;
      BC_UNROLL for (int i = 0; i < 16; i += 4) {
        const auto groups = load<4>(w.group_of + least(k + i, w.k - 4));
        BC_UNROLL for (int j = i; j < i + 4; ++j) {
          const u64 at = u64(least<u32>(groups[j % 4], w.groups - 1)) * u32(w.n) + u32(n);
          const auto scales = load<2>(w.scales + at);
          const u32 zeros = w.zeros[at / 8] >> n % 8 * 4;
          BC_UNROLL for (int h = 0; h < 2; ++h) {
            i32 code = words[j / 8][h] >> j % 8 * 4 & 15,
                zero = ((zeros >> 4 * h) + w.zero_bias) & 15;
            both[h].weights[j] = f32(code - zero) * widen(scales[h]);
          }
        }
      }
      return both;
    }
  }
};

// codes [N / 16, K / 64, 32 lanes, 4]: two words for each of a lane's outputs, with the even inputs
// in the low half of a word. Each run is one 16-byte load, and each pair one shift.
template <class S, int Span>
struct Marlin : PlainFormat {
  using Matrix = Int4Matrix<S>;
  template <class Tiling>
  using Groups = StagedGroups<S, Span, 64 * Tiling::kThreads, Tiling>;
  template <class Tiling>
  static constexpr int kStageBytes = Groups<Tiling>::kEnd;

  static BC_INLINE u32 place(u32 t, u32 r) { return 4 * r + t; }

  template <class Tiling>
  static BC_INLINE u8* words_of(const Tile<Tiling>& tile, int r) {
    return tile.stage + 16 * (r * Tiling::kThreads + threadIdx.x);
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    const i32 n = tile.n + 16 * Tiling::down(), k = tile.k + Tiling::along() * kWarpDepth;
    const u32* from = w.codes + (i64(n / 8) * w.k + 2 * k + 4 * Tiling::lane());
    const i32 left = n < w.n ? w.k - k : 0;
    BC_UNROLL for (int r = 0; r < 4; ++r)
        copy.whole(words_of(tile, r), from + 128 * r, 64 * r < left);
    Groups<Tiling>::fetch(w, tile, copy);
  }

  template <class Tiling>
  static BC_INLINE Array<Nibbles, 2> runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    const Quad words = load<4>(reinterpret_cast<const u32*>(words_of(tile, r)));
    auto run = [&](int h) {
      Pairs codes;
      BC_UNROLL for (int i = 0; i < 8; ++i) codes[i] = words[2 * h + i / 4] >> i % 4 * 4;
      return Groups<Tiling>::run(w, tile, codes, output_of(Tiling::down(), Tiling::g(), h),
                                 Tiling::g(), 16 * place(Tiling::t(), r));
    };
    return {run(0), run(1)};
  }
};

}  // namespace bc
