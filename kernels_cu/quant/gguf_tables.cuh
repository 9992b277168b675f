// The GGUF blocks whose codes index a table. Comments are as in gguf_linear.cuh. `Grid::word(i)` is
// four bytes of a format's table of points, which the planner takes from the gguf package.
#pragma once

#include "gguf.cuh"

namespace bc {

// The bytes of `table` that the low or the high nibbles of a word name.
BC_INLINE u32 look_up(const Quad& table, u32 word, int high) {
  auto four = [&](u32 nibbles) {
    u32 below = __byte_perm(table[0], table[1], nibbles & 0x7777);
    u32 above = __byte_perm(table[2], table[3], nibbles & 0x7777);
    return __byte_perm(below, above, 0x3210 | (nibbles >> 1 & 0x4444));
  };
  return __byte_perm(four(word), four(word >> 16), high ? 0x7531 : 0x6420);
}

BC_INLINE Quad look_up(const Quad& table, Quad words, int high) {
  BC_UNROLL for (int i = 0; i < 4; ++i) words[i] = look_up(table, words[i], high);
  return words;
}

// -127 -104 -83 -65 -49 -35 -22 -10 1 13 25 38 53 69 89 113
BC_INLINE Quad iq4_levels() { return {0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535}; }

// Twice e2m1's values: 0 1 2 3 4 6 8 12, then their negatives.
BC_INLINE Quad fp4_levels() { return {0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc}; }

// d, codes 16
struct IQ4_NL : Block<32, 18> {
  static BC_INLINE Signed run(auto b, u32, int r) {
    return {look_up(iq4_levels(), b.codes(2), r), b.half(0)};
  }
};

// d, top bits of eight scales 2, their nibbles 4, codes 128
struct IQ4_XS : Block<256, 136> {
  static BC_INLINE Signed run(auto b, u32 t, int r) {
    const u32 group = 2 * t + r / 2;
    const i32 scale = (b.word(4) >> 4 * group & 15) | (b.half_bits(2) >> 2 * group & 3) << 4;
    return {look_up(iq4_levels(), b.codes(8 + r / 2 * 16, 32 * t), r % 2),
            b.half(0) * f32(scale - 32)};
  }
};

// an exponent with a bias of 127, codes 16
struct MXFP4 : Block<32, 17> {
  static BC_INLINE Signed run(auto b, u32, int r) {
    const u32 e = b.byte(0);
    return {look_up(fp4_levels(), b.codes(1), r),
            bit_cast<f32>(e < 2 ? 0x200000 << e : (e - 1) << 23)};
  }
};

// unsigned e4m3 scales 4, in which NaN counts as 0; codes 8 a run
struct NVFP4 : Block<64, 36> {
  static BC_INLINE Signed run(auto b, u32, int r) {
    const u32 e = b.byte(r);
    Quad codes;
    BC_UNROLL for (int i = 0; i < 4; ++i) {
      codes[i] = look_up(fp4_levels(), b.word(4 + 8 * r + i % 2 * 4), i / 2);
    }
    return {b.own(codes), e == 0x7f ? 0 : ptx::widen_f16((e & 0x7f) << 7) * 128};
  }
};

// Negates byte i where bit i of `signs` is set. No byte is 0, so nothing carries.
BC_INLINE Quad with_signs(auto b, Quad bytes, u32 signs) {
  const Quad ones = b.own_bits(signs);
  bytes = b.own(bytes);
  BC_UNROLL for (int i = 0; i < 4; ++i) bytes[i] = (bytes[i] ^ ones[i] * 255) + ones[i];
  return bytes;
}

// Sixteen signs from the low seven bits of two words: each eighth makes the count of signs even.
BC_INLINE u32 even_signs(u32 first, u32 second) {
  auto eight = [](u32 bits) { return (bits & 127) | (__popc(bits & 127) & 1) << 7; };
  return eight(first) | eight(second) << 8;
}

// Two points of eight values.
template <class Grid>
BC_INLINE Quad points(u32 first, u32 second) {
  return {Grid::word(2 * first), Grid::word(2 * first + 1), Grid::word(2 * second),
          Grid::word(2 * second + 1)};
}

BC_INLINE f32 odd(u32 bits) { return f32(2 * bits + 1); }

// d; for each 32, points 4 and a word of four times seven signs under a scale's nibble
template <class Grid>
struct IQ2_XXS : Block<256, 66> {
  static BC_INLINE Signed run(auto b, u32 t, int r) {
    const auto w = b.template words<2>(2 + r / 2 * 8, 16 * t);
    const u32 two = w[0] >> r % 2 * 16, signs = w[1] >> r % 2 * 14;
    return {with_signs(b, points<Grid>(u8(two), u8(two >> 8)), even_signs(signs, signs >> 7)),
            b.half(0) * odd(w[1] >> 28) / 8};
  }
};

// d, a 9-bit point under seven signs 64, nibbles of scales 8
template <class Grid>
struct IQ2_XS : Block<256, 74> {
  static BC_INLINE Signed run(auto b, u32 t, int r) {
    const u32 w = b.word(2 + 4 * r, 16 * t);
    return {with_signs(b, points<Grid>(w & 511, w >> 16 & 511), even_signs(w >> 9, w >> 25)),
            b.half(0) * odd(b.half_bits(66 + 2 * t) >> 4 * r & 15) / 8};
  }
};

// d, points 32, signs 32, two top bits a point 8, nibbles of scales 8
template <class Grid>
struct IQ2_S : Block<256, 82> {
  static BC_INLINE Signed run(auto b, u32 t, int r) {
    const u32 j = place(t, r), top = b.half_bits(66 + 2 * t) >> 4 * r;
    auto point = [&](int i) { return b.byte(2 + 2 * j + i) | (top >> 2 * i & 3) << 8; };
    return {with_signs(b, points<Grid>(point(0), point(1)), b.half_bits(34 + 2 * j)),
            b.half(0) * odd(b.half_bits(74 + 2 * t) >> 4 * r & 15) / 8};
  }
};

// d, points of four values 64, words of signs and scale as IQ2_XXS has them 32
template <class Grid>
struct IQ3_XXS : Block<256, 98> {
  static BC_INLINE Signed run(auto b, u32 t, int r) {
    const u32 w = b.word(66 + r / 2 * 4, 8 * t), signs = w >> r % 2 * 14;
    Quad codes;
    BC_UNROLL for (int i = 0; i < 4; ++i) codes[i] = Grid::word(b.byte(2 + 4 * place(t, r) + i));
    return {with_signs(b, codes, even_signs(signs, signs >> 7)), b.half(0) * odd(w >> 28) / 4};
  }
};

// d, points of four values 64, a top bit a point 8, signs 32, nibbles of scales 4
template <class Grid>
struct IQ3_S : Block<256, 110> {
  static BC_INLINE Signed run(auto b, u32 t, int r) {
    const u32 j = place(t, r), top = b.half_bits(66 + 2 * t) >> 4 * r;
    Quad codes;
    BC_UNROLL for (int i = 0; i < 4; ++i) {
      codes[i] = Grid::word(b.byte(2 + 4 * j + i) | (top >> i & 1) << 8);
    }
    return {with_signs(b, codes, b.half_bits(74 + 2 * j)),
            b.half(0) * odd(b.byte(106 + t) >> r / 2 * 4 & 15)};
  }
};

// Points of -1, 0 and 1, which the grid holds as 0, 1 and 2. Each moves up by an eighth, or down
// where its bit of `down` is set.
template <class Grid>
BC_INLINE Centred<9> nudged(auto b, u32 first, u32 second, u32 down, f32 scale) {
  Quad codes = points<Grid>(first, second);
  BC_UNROLL for (int i = 0; i < 4; ++i) codes[i] =
      8 * codes[i] + (down >> i / 2 & 1 ? 0 : 2 * kEachByte);
  return {b.own(codes), scale / 8};
}

// d, points 32; for each 32, a half of four times three top bits, a 3-bit scale and the nudge
template <class Grid>
struct IQ1_S : Block<256, 50> {
  static BC_INLINE Centred<9> run(auto b, u32 t, int r) {
    const u32 j = place(t, r), top = b.half_bits(34 + j / 2 * 2);
    auto point = [&](int i) {
      return b.byte(2 + 2 * j + i) | (top >> (r % 2 * 6 + 3 * i) & 7) << 8;
    };
    return nudged<Grid>(b, point(0), point(1), (top >> 15) * 3, b.half(0) * odd(top >> 12 & 7));
  }
};

// points 32, a nibble a point of three top bits and the nudge 16, four halves of four 3-bit scales
// under a nibble of d
template <class Grid>
struct IQ1_M : Block<256, 56> {
  static BC_INLINE Centred<9> run(auto b, u32 t, int r) {
    const u32 j = place(t, r), top = b.byte(32 + j);
    auto point = [&](int i) { return b.byte(2 * j + i) | (top >> 4 * i & 7) << 8; };
    u32 d = 0;
    BC_UNROLL for (int i = 0; i < 4; ++i) d |= b.half_bits(48 + 2 * i) >> 12 << 4 * i;
    const f32 scale = ptx::widen_f16(d) * odd(b.half_bits(48 + 2 * t) >> 3 * r & 7);
    return nudged<Grid>(b, point(0), point(1), (top >> 3 & 1) | (top >> 6 & 2), scale);
  }
};

}  // namespace bc
