// The GGUF blocks whose weights are evenly spaced. Each comment lists a block's fields: d and m are
// f16, and the numbers are sizes in bytes.
#pragma once

#include "gguf.cuh"

namespace bc {

// d, codes 16: the low nibbles are the first run, the high ones the second.
struct Q4_0 : Block<32, 18> {
  static BC_INLINE Centred<8> run(auto b, u32, int r) {
    return {field(b.codes(2), 4 * r, 4), b.half(0)};
  }
};

// d, m, codes 16
struct Q4_1 : Block<32, 20> {
  static BC_INLINE Shifted<8> run(auto b, u32, int r) {
    return {field(b.codes(4), 4 * r, 4), b.half(0), b.half(2)};
  }
};

// From a word of fifth bits at `at`, and the nibbles after it.
BC_INLINE Quad five_bit_codes(auto b, int at, int r) {
  Quad codes = field(b.codes(at + 4), 4 * r, 4);
  const Quad fifth = b.own_bits(b.word(at) >> 16 * r);
  BC_UNROLL for (int i = 0; i < 4; ++i) codes[i] += 16 * fifth[i];
  return codes;
}

// d, fifth bits 4, nibbles 16
struct Q5_0 : Block<32, 22> {
  static BC_INLINE Centred<16> run(auto b, u32, int r) {
    return {five_bit_codes(b, 2, r), b.half(0)};
  }
};

// d, m, fifth bits 4, nibbles 16
struct Q5_1 : Block<32, 24> {
  static BC_INLINE Shifted<16> run(auto b, u32, int r) {
    return {five_bit_codes(b, 4, r), b.half(0), b.half(2)};
  }
};

// d, codes 32
struct Q8_0 : Block<32, 34> {
  static BC_INLINE Signed run(auto b, u32, int r) { return {b.codes(2 + 16 * r), b.half(0)}; }
};

// d, a sum 2, codes 32
struct Q8_1 : Block<32, 36> {
  static BC_INLINE Signed run(auto b, u32, int r) { return {b.codes(4 + 16 * r), b.half(0)}; }
};

// nibbles of scale and minimum 16, codes 64, d, m
struct Q2_K : InterleavedBlock<84> {
  static BC_INLINE Shifted<2> run(auto b, u32 t, int r) {
    const u32 both = b.byte(place(t, r));
    return {field(b.codes(16, 16 * t), 2 * r, 2), b.half(80) * f32(both & 15),
            -(b.half(82) * f32(both >> 4))};
  }
};

// third bits 32, low bits 64, nibbles of scales 8, their top bits 4, d
struct Q3_K : InterleavedBlock<110> {
  static BC_INLINE Centred<4> run(auto b, u32 t, int r) {
    const u32 j = place(t, r);
    const i32 scale =
        (b.byte(96 + j % 8) >> j / 8 * 4 & 15) | (b.byte(104 + j % 4) >> j / 4 * 2 & 3) << 4;
    Quad third = field(field(b.codes(0, t % 2 * 16), t / 2 * 4, 4), r, 1, 2);
    return {field(b.codes(32, 16 * t), 2 * r, 2) | third, b.half(108) * f32(scale - 32)};
  }
};

// A block that starts with d, m, and 6-bit scales and minimums for eight groups of 32. Those of the
// first four are the low bits of two words. The rest have their nibbles in a third word, and their
// top bits above the first four's.
template <int Middle>
BC_INLINE Shifted<Middle> with_six_bit_scales(Quad codes, auto b, u32 t, int r) {
  const Quad head = b.words(0);
  auto of_group = [&](int which) {
    u32 first = head[1 + which];
    u32 four = t < 2 ? first & 63 * kEachByte
                     : (head[3] >> 4 * which & 15 * kEachByte) | (first >> 2 & 48 * kEachByte);
    return ptx::widen_f16(head[0] >> 16 * which) *
           f32(__byte_perm(four, 0, 0x4440 + t % 2 * 2 + r / 2));
  };
  return {codes, of_group(0), -of_group(1)};
}

// d, m, scales 12, codes 128
struct Q4_K : Block<256, 144> {
  static BC_INLINE Shifted<8> run(auto b, u32 t, int r) {
    return with_six_bit_scales<8>(field(b.codes(16 + r % 2 * 16, 32 * t), r / 2 * 4, 4), b, t, r);
  }
};

// d, m, scales 12, fifth bits 32, nibbles 128
struct Q5_K : Block<256, 176> {
  static BC_INLINE Shifted<16> run(auto b, u32 t, int r) {
    Quad fifth = field(field(b.codes(16 + r % 2 * 16), 2 * t, 2), r / 2, 1, 4);
    Quad low = field(b.codes(48 + r % 2 * 16, 32 * t), r / 2 * 4, 4);
    return with_six_bit_scales<16>(low | fifth, b, t, r);
  }
};

// nibbles 128, top bits 64, i8 scales 16, d
struct Q6_K : InterleavedBlock<210> {
  static BC_INLINE Centred<32> run(auto b, u32 t, int r) {
    Quad low = field(b.codes(r % 2 * 32, t / 2 * 64 + t % 2 * 16), r / 2 * 4, 4);
    return {low | field(b.codes(128, 16 * t), 2 * r, 2, 4),
            b.half(208) * f32(i8(b.byte(192 + place(t, r))))};
  }
};

// an f32 scale, codes 256, sums 32
struct Q8_K : Block<256, 292> {
  static BC_INLINE Signed run(auto b, u32 t, int r) {
    return {b.codes(4 + 16 * r, 64 * t), bit_cast<f32>(b.word(0))};
  }
};

// Bytes of five ternary digits 32 + 16, of four digits 4, d. A byte is a fraction of 256, so its
// digit p is the whole part of 3 * frac(3^p * byte / 256).
struct TQ1_0 : Block<256, 54> {
  static BC_INLINE Centred<1> run(auto b, u32 t, int r) {
    const u32 j = place(t, r);
    Quad codes;
    BC_UNROLL for (int i = 0; i < 4; ++i) {
      u32 word = b.word(0, j < 10 ? j % 2 * 16 + 4 * i : j < 15 ? 32 + 4 * i : 48);
      u32 power = u8(0x511b090301ull >> 8 * (j < 10 ? j / 2 : j < 15 ? j - 10 : i));
      auto tripled = [=](u32 w) { return ((w & 255 * kEachHalf) * power & 255 * kEachHalf) * 3; };
      codes[i] = __byte_perm(tripled(word), tripled(word >> 8), 0x7351);
    }
    return {b.own(codes), b.half(52)};
  }
};

// codes 64, d
struct TQ2_0 : InterleavedBlock<66> {
  static BC_INLINE Centred<1> run(auto b, u32 t, int r) {
    return {field(b.codes(0, 16 * t), 2 * r, 2), b.half(64)};
  }
};

}  // namespace bc
