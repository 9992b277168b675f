// From random bits to distributions.
#pragma once

#include <math.cuh>
#include <operands.cuh>
#include <ptx/circle.cuh>
#include <ptx/high_product.cuh>

namespace bc {

// The top 53 bits as a number in [0, 1).
BC_INLINE f64 unit_interval64(u64 bits) { return (bits >> 11) * 0x1p-53; }

// A number in (0, 1), with all the resolution of the bits near 0.
BC_INLINE f32 open_interval(u32 bits) { return fminf(bits * 0x1p-32f + 0x1p-33f, 0x1.fffffep-1f); }
BC_INLINE f64 open_interval(u64 bits) { return (bits >> 12) * 0x1p-52 + 0x1p-53; }

// log(u) for u in (0, 1], to 1 part in 10^5 at worst. Near 1, where the special function unit's
// absolute error would swamp the result, a series takes over.
BC_INLINE f32 log_unit_approx(f32 u) {
  const f32 e = u - 1, series = e * (1 + e * (-0.5f + e * (1.f / 3 - 0.25f * e)));
  return e > -0x1p-5f ? series : ptx::log2_approx(u) * (1 / kLog2E);
}
BC_INLINE f64 log_unit_approx(f64 u) { return log(u); }

// An integer in [0, largest].
BC_INLINE i64 up_to(u32 bits, u64 largest) { return __umulhi(bits, u32(largest) + 1); }
BC_INLINE i64 up_to(u64 bits, u64 largest) {
  return largest + 1 ? ptx::high_product(bits, largest + 1) : bits;
}

// Box and Muller: two independent normal numbers, from a radius and an angle in (-pi, pi).
BC_INLINE Pack<f32, 2> normal_pair(u32 first, u32 second) {
  const f32 squared = -2 * log(open_interval(first)), radius = squared * rsqrt(squared);
  const f32 angle = i32(second) * 0x1.921fb6p-30f;
  return {{radius * ptx::cos_approx(angle), radius * ptx::sin_approx(angle)}};
}

BC_INLINE Pack<f64, 2> normal_pair(u64 first, u64 second) {
  const f64 radius = sqrt(-2 * log(open_interval(first)));
  const f64 angle = i64(second) * 0x1.921fb54442d18p-62;
  return {{radius * ::cos(angle), radius * ::sin(angle)}};
}

// Marsaglia and Tsang, "A simple method for generating gamma variables". The element's own bits
// key a stream with one block for each attempt, of which over 95% succeed.
template <class T>
BC_INLINE T gamma_variate(T a, u64 seed) {
  if (!(a > 0)) return a == 0 ? 0 : bit_cast<f32>(0x7fc00000);
  const T d = (a < 1 ? a + 1 : a) - T(1) / 3, c = rsqrt(9 * d);
  for (u32 attempt = 0;; ++attempt) {
    const auto bits = philox({{attempt}}, u32(seed), u32(seed >> 32));
    auto uniform = [&](int k) { return (T(bits[k]) + T(0.5)) * T(0x1p-32); };
    const T angle = T(i32(bits[1])) * T(0x1.921fb54442d18p-30);
    const T x =
        sqrt(-2 * log(uniform(0))) * (kSame<T, f32> ? T(ptx::cos_approx(angle)) : T(::cos(angle)));
    // With v = (1 + t)^3, the bound is x^2 / 2 + d (1 - v + log v), in a form that holds for large
    // d.
    const T t = c * x, log_root = kSame<T, f32> ? T(::log1pf(t)) : T(::log1p(t));
    const T bound = x * x / 2 + d * (3 * (log_root - t) - t * t * (3 + t));
    if (t <= -1 || log_unit_approx(uniform(2)) >= bound) continue;
    const T variate = d * (1 + t) * (1 + t) * (1 + t);
    return a < 1 ? variate * exp(log(uniform(3)) / a) : variate;
  }
}

// A law turns one Philox block into a pack of numbers.
struct Bits64 {
  static BC_INLINE auto draw(Pack<u32, 4> block) { return bit_cast<Pack<u64, 2>>(block); }
};

struct Normal32 {
  static BC_INLINE Pack<f32, 4> draw(Pack<u32, 4> block) {
    const auto a = normal_pair(block[0], block[1]), b = normal_pair(block[2], block[3]);
    return {{a[0], a[1], b[0], b[1]}};
  }
};

struct Normal64 {
  static BC_INLINE auto draw(Pack<u32, 4> block) {
    const auto bits = Bits64::draw(block);
    return normal_pair(bits[0], bits[1]);
  }
};

// The operand that gives each position a number of a law, K to a block.
template <class Law, class T, Access A, class Strides>
struct Draws {
  static constexpr int K = 16 / sizeof(T);
  RandomKey key;
  Strides strides;

  template <int N>
  BC_INLINE Pack<T, N> load(const Strides& at) const {
    const u64 first = dot(at, strides);
    if constexpr (A == kDense && N % K == 0) {
      Pack<T, K> blocks[N / K];
      BC_UNROLL for (int i = 0; i < N / K; ++i) blocks[i] = Law::draw(key.block(first / K + i));
      return bit_cast<Pack<T, N>>(blocks);
    } else {
      Pack<T, N> drawn;
      BC_UNROLL for (int i = 0; i < N; ++i) {
        const u64 n = first + i * strides[0];
        const auto block = Law::draw(key.block(n / K));
        BC_UNROLL for (int k = 0; k < K; ++k) drawn[i] = k == 0 || n % K == k ? block[k] : drawn[i];
      }
      return drawn;
    }
  }
  BC_NO_STORE
};

}  // namespace bc
