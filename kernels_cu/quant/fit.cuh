// The search for the scales of the K formats. It follows encode_host.py operation for operation:
// products that could be fused into a sum are __fmul_rn, which rounds as NumPy does.
#pragma once

#include <collective.cuh>
#include <pack.cuh>

namespace bc {

constexpr int kTrials = 4;

BC_INLINE bool is_finite(f32 x) { return fabsf(x) < highest<f32>(); }

BC_INLINE f32 over(f32 a, f32 b) {
  f32 quotient = a / b;
  return is_finite(quotient) ? quotient : 0;
}

// Adding 1.5 * 2^23 rounds to an integer at four times the rate of a conversion.
BC_INLINE f32 nearest(f32 x, f32 low, f32 high) {
  constexpr f32 kRounder = 12582912;
  return fminf(fmaxf(x, low), high) + kRounder - kRounder;
}

// The first value of the largest magnitude, with its sign.
template <int N>
BC_INLINE f32 peak_of(const Pack<f32, N>& x) {
  f32 peak = x[0];
  BC_UNROLL for (int i = 1; i < N; ++i) peak = fabsf(x[i]) > fabsf(peak) ? x[i] : peak;
  return peak;
}

template <int Lanes>
BC_INLINE f32 peak_of_lanes(f32 peak) {
  BC_UNROLL for (int mask = 1; mask < Lanes; mask *= 2) {
    f32 other = shuffle_xor(peak, mask);
    if (threadIdx.x & mask ? fabsf(other) >= fabsf(peak) : fabsf(other) > fabsf(peak)) peak = other;
  }
  return peak;
}

struct Extent {
  f32 least, most;
};

template <int N>
BC_INLINE Extent extent_of(const Pack<f32, N>& x) {
  Extent extent{x[0], x[0]};
  BC_UNROLL for (int i = 1; i < N; ++i) {
    if (x[i] < extent.least) extent.least = x[i];
    if (x[i] > extent.most) extent.most = x[i];
  }
  return extent;
}

// x is near scale * code - offset.
struct Line {
  f32 scale, offset;
};

// Signed codes, Low < 0, have no offset.
template <int Low, int High, int N>
BC_INLINE Line fit(const Pack<f32, N>& x) {
  f32 total = x[0], span = peak_of(x), centre = 0;
  BC_UNROLL for (int i = 1; i < N; ++i) total += x[i];
  if constexpr (!Low) {
    Extent extent = extent_of(x);
    f32 least = fminf(extent.least, 0.f);
    span = extent.most - least;
    centre = least + __fmul_rn(span, 0.5f);
  }
  Line chosen{};
  f32 best = 0;
  _Pragma("unroll 1") for (int trial = -kTrials; trial <= kTrials; ++trial) {
    f32 inverse = over((Low ? Low : High) + trial * 0.25f, span), q = 0, qq = 0, xq = 0;
    BC_UNROLL for (int i = 0; i < N; ++i) {
      f32 place = Low ? __fmul_rn(x[i], inverse) : __fmul_rn(x[i] - centre, inverse) + High / 2.f;
      f32 code = nearest(place, Low, High);
      q += code;
      qq += code * code;
      xq += __fmul_rn(x[i], code);
    }
    Line line{over(xq, qq), 0};
    if constexpr (!Low) {
      f32 slope = over(__fmul_rn(N, xq) - __fmul_rn(q, total), N * qq - q * q);
      f32 drop = (__fmul_rn(slope, q) - total) / N;
      if (drop > 0) line = {slope, drop};
    }
    f32 explained = __fmul_rn(line.scale, xq) - __fmul_rn(line.offset, total);
    if (explained > best) best = explained, chosen = line;
  }
  return chosen;
}

// x is near d * scale * (code + Low) - dmin * min. Neighbouring lanes hold a block of 256.
template <int N, int Low, int High, int LowStep, int HighStep>
struct TwoLevel {
  f32 d, dmin = 0, scale = 0, min = 0;
  Pack<u8, N> codes;

  BC_INLINE TwoLevel(const Pack<f32, N>& x) {
    auto unit = [](f32 value) {
      f32 exact = peak_of_lanes<256 / N>(value) / (LowStep ? LowStep : HighStep);
      f32 raised = copysignf(ceilf(fabsf(exact) * 0x1p24f) * 0x1p-24f, exact);
      return f16::from(fabsf(exact) < 0x1p-14f ? raised : exact).wide();
    };
    Line line = fit<Low, High>(x);
    d = unit(line.scale);
    if constexpr (!Low) dmin = unit(line.offset);
    f32 scale_below = floorf(over(line.scale, d)), min_below = floorf(over(line.offset, dmin));
    f32 best = highest<f32>();
    _Pragma("unroll 1") for (int up = 0; up < (Low ? 2 : 4); ++up) {
      f32 a = nearest(scale_below + up % 2, LowStep, HighStep);
      f32 b = nearest(min_below + up / 2, LowStep, HighStep);
      f32 error = code<false>(x, a, b);
      if (error < best) best = error, scale = a, min = b;
    }
    code<true>(x, scale, min);
  }

  // Returns the squared error.
  template <bool Keep>
  BC_INLINE f32 code(const Pack<f32, N>& x, f32 a, f32 b) {
    f32 step = __fmul_rn(d, a), lift = __fmul_rn(dmin, b), inverse = over(1, step), error = 0;
    BC_UNROLL for (int i = 0; i < N; ++i) {
      f32 lifted = Low ? x[i] : x[i] + lift, q = nearest(__fmul_rn(lifted, inverse), Low, High);
      f32 miss = lifted - __fmul_rn(step, q);
      error += __fmul_rn(miss, miss);
      if constexpr (Keep) codes[i] = int(q) - Low;
    }
    return error;
  }
};

}  // namespace bc
