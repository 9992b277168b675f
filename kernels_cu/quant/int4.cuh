// AWQ, GPTQ and Marlin: (code - zero) * scale, with a zero and a scale of type S for each output
// and group of inputs. Span, from 16 to 256, is a power of two that divides the groups.
#pragma once

#include <shape.cuh>

#include "staging.cuh"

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
    const u32 i = Tiling::thread();
    if (i >= kItems) return;
    const i32 n = tile.n + i % kWords * 8, k = least<i32>(tile.k + i / kWords * Span, w.k - 1);
    const u64 at = u64(u32(w.group.quotient(k))) * u32(w.n) + u32(n);
    BC_UNROLL for (int j = 0; j < 8; j += 16 / sizeof(S)) {
      copy.whole(tile.stage + CodeBytes + (8 * i + j) * sizeof(S), w.scales + at + j, n < w.n);
    }
    copy.template whole<4>(tile.stage + kZeros + 4 * i, w.zeros + at / 8, n < w.n);
  }

  // `nibble` is the output's place in its word of zeros, and the run starts at input
  // `of_lane + of_run` of the warp's 256.
  static BC_INLINE Nibbles run(const Int4Matrix<S>& w, const Tile<Tiling>& tile, Pairs codes,
                               u32 output, u32 nibble, u32 of_lane, u32 of_run) {
    const u32 slot = Tiling::along() * (kWarpDepth / Span) + of_lane / Span + of_run / Span;
    const S scale =
        reinterpret_cast<const S*>(tile.stage + CodeBytes)[slot * Tiling::kOutputs + output];
    const u32 zeros = reinterpret_cast<const u32*>(tile.stage + kZeros)[slot * kWords + output / 8];
    return {codes, widen(scale), ((zeros >> 4 * nibble) + w.zero_bias) & 15};
  }
};

// codes [K, N / 8], for N in multiples of 32 and Down a power of two from 2 to 16. A transposing
// load gives a lane two neighbouring inputs of four outputs, which two warps share. Row 2t + i of
// its matrix m is input 64t + 2m + i.
template <class S, int Span>
struct Awq : PlainFormat {
  using Matrix = Int4Matrix<S>;
  template <class Tiling>
  using Groups = StagedGroups<S, Span, 64 * Tiling::kThreads, Tiling>;
  template <class Tiling>
  static constexpr int kStageBytes = Groups<Tiling>::kEnd;

  // A word's nibbles hold outputs 0, 2, 4, 6, 1, 3, 5, 7.
  static BC_INLINE u32 output_of(u32 warp, u32 g, int h) {
    return warp / 2 * 32 + g / 2 * 8 + warp % 2 * 4 + 2 * h + g % 2;
  }

  // Of 32 outputs of an input. Chunks trade places within their line, so that a matrix meets every
  // bank; inputs 8 apart keep their distance.
  template <class Tiling>
  static BC_INLINE u32 offset(u32 input, u32 chunk) {
    constexpr u32 kChunks = Tiling::kDown / 2;
    static_assert(kChunks && 8 % kChunks == 0 && !Tiling::kBulk);
    const u32 t = input / 64 % 4;
    const u32 turn = kChunks == 4   ? t
                     : kChunks == 2 ? t / 2 * 4 + (t + input / 4) % 2
                                    : 2 * t + input % 2 * (kChunks == 8);
    return 16 * ((input * kChunks + chunk) ^ turn);
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    constexpr u32 kChunks = Tiling::kDown / 2;
    const u32 chunk = Tiling::thread() % kChunks, row = Tiling::thread() / kChunks;
    const u32 input = row / 16 * 64 + row % 16, words = u32(w.n) / 8;
    const i32 n = tile.n + 32 * chunk, k = tile.k + input, left = n < w.n ? w.k - k : 0;
    const u32* from = w.codes + (u64(u32(k)) * words + u32(n) / 8);
    u8* to = tile.stage + offset<Tiling>(input, chunk);
    BC_UNROLL for (u32 i = 0; i < 64; i += 16) {
      copy.whole(to + 16 * kChunks * i, from + i * words, i32(i) < left);
    }
    Groups<Tiling>::fetch(w, tile, copy);
  }

  template <class Tiling>
  static BC_INLINE Array<Nibbles, 2> runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    constexpr u32 kPitch = 8 * Tiling::kDown;
    const u32 warp = Tiling::down(), lane = Tiling::lane();
    const u32 input = Tiling::along() * kWarpDepth + lane % 8 / 2 * 64 + lane / 8 * 2 + lane % 2;
    const u8* rows = tile.stage + offset<Tiling>(input, warp / 2) + 16 * r * kPitch;
    const Quad words[2] = {ptx::load_matrices<true>(rows),
                           ptx::load_matrices<true>(rows + 8 * kPitch)};
    auto run = [&](int h) {
      const u32 nibble = warp % 2 * 2 + h;
      Pairs codes;
      BC_UNROLL for (int i = 0; i < 8; ++i) codes[i] = words[i / 4][i % 4] >> 4 * nibble;
      return Groups<Tiling>::run(w, tile, codes, output_of(warp, Tiling::g(), h),
                                 Tiling::g() % 2 * 4 + nibble, 64 * Tiling::t(), 16 * r);
    };
    return {run(0), run(1)};
  }

  // Fragments from `first` on, all at once: the compiler would load the scales anew after each
  // ldmatrix. The codes of output 8h + g are in byte g / 4 of the halves that quad 4 (warp % 2) +
  // 2h + g % 2 loads. That quad hands out its byte h in one shuffle, and the other byte in a
  // second.
  template <int Count, class Tiling>
  static BC_INLINE auto fragments(const Matrix& w, const Tile<Tiling>& tile, int first) {
    const u32 warp = Tiling::down(), g = Tiling::g(), lane = Tiling::lane();
    const u32 offered = 0x6240 + g / 2 % 2 * 0x1111, source = warp % 2 * 16 + g / 4 * 8 + lane % 8;
    u32 got[Count][2];
    BC_UNROLL for (int j = 0; j < Count; j += 2) {
      const u32 input = 16 * (first + j), at = offset<Tiling>(input / 64 * 64 + lane, warp / 2);
      const Quad words = ptx::load_matrices<true>(tile.stage + at + input % 64 * 8 * Tiling::kDown);
      BC_UNROLL for (int i = 0; i < 4; ++i) {
        const u32 bytes = __byte_perm(words[i & 2], words[i | 1], offered ^ i % 2 * 0x1111);
        got[j + i / 2][i % 2] = __shfl_sync(kAllLanes, bytes, source ^ i % 2 * 8);
      }
    }
    Array<Array<Nibbles, 2>, Count> all;
    BC_UNROLL for (int i = 0; i < 2 * Count; ++i) {
      const u32 j = i / 2, h = i % 2, shift = g / 2 % 2 * 4,
                bytes = g / 4 == h ? got[j][0] : got[j][1];
      all[j][h] =
          Groups<Tiling>::run(w, tile, {bytes >> shift, bytes >> (shift + 8)},
                              16 * warp + 8 * h + g, g / 2 + g % 2 * 4, 0, 16 * (first + j));
    }
    return all;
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

  template <class Tiling>
  static constexpr int kBulkCopies = Tiling::kDepth / 8;

  static BC_INLINE u32 output_of(u32 warp, u32 g, int h) { return 16 * warp + 2 * g + h; }

  template <class Tiling>
  static BC_INLINE u8* word_at(const Tile<Tiling>& tile, u32 eight, u32 row, u32 output) {
    return tile.stage + eight * kLanePitch<Tiling> + 4 * (row * Tiling::kOutputs + output);
  }

  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    const i32 top = u32(tile.k) / 8, rows = u32(w.k) / 8 - top;
    const u32* corner = w.codes + (i64(top) * w.n + tile.n);
    if constexpr (Tiling::kBulk) {
      deal<Tiling, kBulkCopies<Tiling>>([&](u32 row) {
        const u32 count = i32(row) < rows ? 4 * least(w.n - tile.n, Tiling::kOutputs) : 0;
        copy.bulk(word_at(tile, row / 8, row % 8, 0), corner + i64(row) * w.n, count);
      });
    } else {
      constexpr u32 kChunks = Tiling::kOutputs / 4;
      const u32 output = Tiling::thread() % kChunks * 4, first = Tiling::thread() / kChunks * 4;
      const u32* from = corner + (i64(first) * w.n + output);
      const i32 left = tile.n + i32(output) < w.n ? rows - i32(first) : 0;
      BC_UNROLL for (int i = 0; i < 4; ++i) {
        copy.whole(word_at(tile, first / 8, first % 8 + i, output), from + i64(i) * w.n, i < left);
      }
    }
    if constexpr (Span) Groups<Tiling>::fetch(w, tile, copy);
  }

  template <class T, class Tiling>
  static BC_INLINE void prepare(const Matrix& w, const Tile<Tiling>&) {
    for (i32 k = threadIdx.x; !Span && !blockIdx.x && k < w.k; k += Tiling::kThreads) {
      if (u32(w.group_of[k]) >= u32(w.groups)) w.bad_group.raise(w.group_of[k]);
    }
  }

  // Run r of lane t or, for a Fragment, this lane's part of it.
  template <bool Fragment, class Tiling>
  static BC_INLINE auto decode(const Matrix& w, const Tile<Tiling>& tile, u32 t, int r) {
    // Which of the run's words holds pair i, and in which byte.
    auto word_of = [](int i) { return Fragment ? i % 2 : i / 4; };
    auto byte_of = [](int i) { return Fragment ? Tiling::t() : i % 4; };
    constexpr int kApart = Fragment ? 8 : 1;  // the lane's outputs
    const u32 output = 16 * Tiling::down() + (Fragment ? 1 : 2) * Tiling::g();
    auto both_of = [](const auto* at, i32 apart) {
      if constexpr (Fragment)
        return decltype(load<2>(at)){at[0], at[apart]};
      else
        return load<2>(at);
    };
    Pack<u32, 2> words[2];
    BC_UNROLL for (int i = 0; i < 2; ++i) {
      u8* at = word_at(tile, 4 * Tiling::along() + t, 2 * r + i, output);
      words[i] = both_of(reinterpret_cast<const u32*>(at), kApart);
    }
    if constexpr (Span) {
      auto run = [&](int h) {
        Pairs codes;
        BC_UNROLL for (int i = 0; i < 8; ++i) {
          const u32 word = words[word_of(i)][h];
          codes[i] = __byte_perm(word, word >> 4, 0x4400 + byte_of(i) * 0x1111);
        }
        return Groups<Tiling>::run(w, tile, codes, output + kApart * h, output % 8 + h * !Fragment,
                                   64 * t, 16 * r);
      };
      return Array<Nibbles, 2>{run(0), run(1)};
    } else {
      // Outputs beyond the matrix read the scales of some that are in it.
      const i32 n = Fragment ? least<i32>(tile.n + output, w.n - 8 + output % 8)
                             : least<i32>(tile.n + output, w.n - 2);
      const i32 next = n + kApart < w.n ? kApart : 0;
      const i32 k = tile.k + Tiling::along() * kWarpDepth + 16 * place(t, r);
      Array<Decoded, 2> both;
      BC_UNROLL for (int i = 0; i < 16; i += 4) {
        auto two = [&](int first) {
          return load<2>(w.group_of + least<i32>(k + first + 2 * Tiling::t(), w.k - 2));
        };
        const auto groups = Fragment
                                ? bit_cast<Pack<i32, 4>>(Array<Pack<i32, 2>, 2>{two(0), two(8)})
                                : load<4>(w.group_of + least(k + i, w.k - 4));
        // A bad group makes all four inputs' weights NaN, by an addend that is otherwise -0.
        u32 highest = 0;
        BC_UNROLL for (int j = 0; j < 4; ++j) highest =
            highest < u32(groups[j]) ? groups[j] : highest;
        const f32 spoilt = highest < u32(w.groups) ? -0.f : Fault::poison();
        BC_UNROLL for (int j = i; j < i + 4; ++j) {
          const u64 at = u64(least<u32>(groups[j % 4], w.groups - 1)) * u32(w.n) + u32(n);
          const auto scales = both_of(w.scales + at, next);
          const u32 zeros = w.zeros[at / 8] >> n % 8 * 4;
          const u32 next_zeros = Fragment ? w.zeros[(at + next) / 8] >> n % 8 * 4 : zeros >> 4;
          BC_UNROLL for (int h = 0; h < 2; ++h) {
            i32 code = words[word_of(j / 2)][h] >> (8 * byte_of(j / 2) + j % 2 * 4) & 15,
                zero = ((h ? next_zeros : zeros) + w.zero_bias) & 15;
            both[h].weights[j] = fmaf(code - zero, widen(scales[h]), spoilt);
          }
        }
      }
      return both;
    }
  }

  template <class Tiling>
  static BC_INLINE auto runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    return decode<false>(w, tile, Tiling::t(), r);
  }

  static BC_INLINE auto fragment(const Matrix& w, const auto& tile, int j) {
    return decode<true>(w, tile, j / 4, j % 4);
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

  template <class Tiling>
  static constexpr int kBulkCopies = Tiling::kDown * Tiling::kAlong;

  static BC_INLINE u32 place(u32 t, u32 r) { return 4 * r + t; }

  // Neighbours trade places in every other line, so that four outputs' fragments share no bank.
  template <class Tiling>
  static BC_INLINE u8* words_of(const Tile<Tiling>& tile, int r, u32 lane = Tiling::lane()) {
    const u32 turn = Tiling::kBulk ? 0 : lane / 8 % 2;
    return tile.stage + 16 * ((Tiling::thread() / kWarp * 4 + r) * kWarp + (lane ^ turn));
  }

  // Each warp fetches its own.
  template <class Tiling>
  static BC_INLINE void fetch(const Matrix& w, const Tile<Tiling>& tile, auto copy) {
    const i32 n = tile.n + 16 * Tiling::down(), k = tile.k + Tiling::along() * kWarpDepth;
    const u32* from = w.codes + (i64(n / 8) * w.k + 2 * k + 4 * Tiling::lane());
    const i32 left = n < w.n ? w.k - k : 0;
    if constexpr (Tiling::kBulk) {
      if (Tiling::lane() == 0) copy.bulk(words_of(tile, 0), from, left > 0 ? 8 * kWarpDepth : 0);
    } else {
      BC_UNROLL for (int r = 0; r < 4; ++r)
          copy.whole(words_of(tile, r), from + 128 * r, 64 * r < left);
    }
    Groups<Tiling>::fetch(w, tile, copy);
  }

  // Run r of lane t or, for a Fragment, this lane's part of it.
  template <bool Fragment, class Tiling>
  static BC_INLINE Array<Nibbles, 2> decode(const Matrix& w, const Tile<Tiling>& tile, u32 t,
                                            int r) {
    const Quad words =
        load<4>(reinterpret_cast<const u32*>(words_of(tile, r, 4 * Tiling::g() + t)));
    auto run = [&](int h) {
      Pairs codes;
      BC_UNROLL for (int i = 0; i < 8; ++i) {
        codes[i] =
            Fragment ? words[2 * h + i % 2] >> 4 * Tiling::t() : words[2 * h + i / 4] >> i % 4 * 4;
      }
      return Groups<Tiling>::run(w, tile, codes, output_of(Tiling::down(), Tiling::g(), h),
                                 Tiling::g(), 16 * t, 64 * r);
    };
    return {run(0), run(1)};
  }

  template <class Tiling>
  static BC_INLINE auto runs(const Matrix& w, const Tile<Tiling>& tile, int r) {
    return decode<false>(w, tile, Tiling::t(), r);
  }

  static BC_INLINE auto fragment(const Matrix& w, const auto& tile, int j) {
    return decode<true>(w, tile, j % 4, j / 4);
  }
};

}  // namespace bc
