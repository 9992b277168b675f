// A run is 16 neighbouring weights of one output, in a lane's registers. Every format decodes to
// one of these. `values()` are the exact weights; `pairs<T>()` are halves for tensor cores, made
// from scales that are rounded to T.
#pragma once

#include <pack.cuh>
#include <ptx/pairs.cuh>

namespace bc {

using Values = Pack<f32, 16>;
using Pairs = Pack<u32, 8>;
using Quad = Pack<u32, 4>;

constexpr u32 kEachByte = 0x01010101, kEachHalf = 0x00010001;
constexpr u32 kNegated = 0x80008000;  // also two -0, which add nothing to a product

// 1024 in f16 and 128 in bf16: a code in the low bits of either is added to it.
template <class T>
constexpr u32 kCarrier = kSame<T, f16> ? 0x64006400 : 0x43004300;

template <class T>
BC_INLINE u32 twice(f32 x) {
  return T::pair(x, x);
}

// (a + b) * scale + offset, where a + b is exact.
template <class T>
BC_INLINE u32 scaled_sum(u32 a, u32 b, u32 scale, u32 offset = kNegated) {
  constexpr u32 kOnes = kSame<T, f16> ? 0x3c003c00 : 0x3f803f80;
  return ptx::fma_pair<T>(ptx::fma_pair<T>(a, kOnes, b), scale, offset);
}

// A permute takes one constant. Given two, the compiler sets a register to the selector before each
// use. Blocks have one dimension, which it cannot know.
BC_INLINE u32 in_register(u32 constant) { return constant + threadIdx.y; }

// Bytes 2i and 2i + 1 of `word`, each added to a carrier.
BC_INLINE u32 carried_bytes(u32 word, int i, u32 carrier) {
  return __byte_perm(word, in_register(carrier), i ? 0x5352 : 0x5150);
}

// A fragment's codes, from a byte for each weight of a run.
BC_INLINE Quad fragment_of(Quad bytes) {
  const u32 pair = 0x10 + threadIdx.x % 4 * 0x22;
  return {__byte_perm(__byte_perm(bytes[0], bytes[1], pair), __byte_perm(bytes[2], bytes[3], pair),
                      0x5410)};
}

// The same from memory, where the run's bytes start on a multiple of 2.
BC_INLINE Quad load_fragment(const u8* bytes) {
  const u16* pair = reinterpret_cast<const u16*>(bytes) + threadIdx.x % 4;
  return {__byte_perm(pair[0], pair[4], 0x5410)};
}

// Run r of the 64 inputs at `words`, which have two codes to a byte; or the lane's Fragment of it.
template <bool Fragment>
BC_INLINE Pack<u32, 2> load_nibbles(const u8* words, int r) {
  const Quad two = load<4>(reinterpret_cast<const u32*>(words) + r / 2 * 4);
  const u32 first = two[r % 2 * 2], second = two[r % 2 * 2 + 1];
  if constexpr (Fragment) return {__byte_perm(first, second, 0x40 + threadIdx.x % 4 * 0x11)};
  return {first, second};
}

// Byte i less `zero`, by way of 2^23: conversions from bytes run at an eighth of the rate.
BC_INLINE f32 byte_less(u32 word, int i, f32 zero) {
  return bit_cast<f32>(__byte_perm(word, in_register(0x4b000000), 0x7440 + i)) - (0x1p23f + zero);
}

// (code - Zero) * scale, for a byte a weight, each below 128.
template <int Zero>
struct Centred {
  Quad codes;
  f32 scale;

  BC_INLINE Values values() const {
    Values w;
    BC_UNROLL for (int i = 0; i < 16; ++i) w[i] = byte_less(codes[i / 4], i % 4, Zero) * scale;
    return w;
  }

  template <class T>
  BC_INLINE Pairs pairs(u32 offset = kNegated) const {
    constexpr u32 kLess = (kCarrier<T> + Zero * kEachHalf) | kNegated;
    Pairs w;
    BC_UNROLL for (int i = 0; i < 8; ++i) {
      w[i] = scaled_sum<T>(carried_bytes(codes[i / 2], i % 2, kCarrier<T>), kLess, twice<T>(scale),
                           offset);
    }
    return w;
  }
};

// code * scale + offset. Halves are taken about the Middle code, where both terms are smallest.
template <int Middle>
struct Shifted {
  Quad codes;
  f32 scale, offset;

  BC_INLINE Values values() const {
    Values w;
    BC_UNROLL for (int i = 0; i < 16; ++i) w[i] =
        byte_less(codes[i / 4], i % 4, 0) * scale + offset;
    return w;
  }

  template <class T>
  BC_INLINE Pairs pairs() const {
    return Centred<Middle>{codes, scale}.template pairs<T>(twice<T>(Middle * scale + offset));
  }
};

// code * scale, for an i8 a weight.
struct Signed {
  Quad codes;
  f32 scale;

  BC_INLINE Values values() const {
    Values w;
    BC_UNROLL for (int i = 0; i < 16; ++i) {
      w[i] = byte_less(codes[i / 4] ^ 0x80 * kEachByte, i % 4, 128) * scale;
    }
    return w;
  }

  template <class T>
  BC_INLINE Pairs pairs() const {
    Pairs w;
    BC_UNROLL for (int i = 0; i < 8; ++i) {
      u32 word = codes[i / 2], a, b;
      if constexpr (kSame<T, f16>) {
        a = carried_bytes(word ^ 0x80 * kEachByte, i % 2, kCarrier<T>);
        b = (kCarrier<T> + 128 * kEachHalf) | kNegated;
      } else {
        // bf16 holds 7 bits. The sign bit lands in the exponent, and turns -128 into -256.
        a = carried_bytes(word & 0x7f * kEachByte, i % 2, kCarrier<T>);
        b = carried_bytes(word & 0x80 * kEachByte, i % 2, kCarrier<T> | kNegated);
      }
      w[i] = scaled_sum<T>(a, b, twice<T>(scale));
    }
    return w;
  }
};

// (code - zero) * scale, for a code in the lowest four bits of each half of a word.
struct Nibbles {
  Pairs codes;
  f32 scale;
  u32 zero;

  BC_INLINE Values values() const {
    Values w;
    BC_UNROLL for (int i = 0; i < 16; ++i) {
      w[i] = byte_less(codes[i / 2] & 15 * kEachHalf, i % 2 * 2, zero) * scale;
    }
    return w;
  }

  template <class T>
  BC_INLINE Pairs pairs() const {
    const u32 less = zero * kEachHalf + (kCarrier<T> | kNegated);
    Pairs w;
    BC_UNROLL for (int i = 0; i < 8; ++i) {
      u32 carried = ptx::mask_and_set(codes[i], 15 * kEachHalf, kCarrier<T>);
      w[i] = scaled_sum<T>(carried, less, twice<T>(scale));
    }
    return w;
  }
};

// Weights that share no scale.
struct Decoded {
  Values weights;

  BC_INLINE Values values() const { return weights; }

  template <class T>
  BC_INLINE Pairs pairs() const {
    return bit_cast<Pairs>(convert_pack<T>(weights));
  }
};

}  // namespace bc
