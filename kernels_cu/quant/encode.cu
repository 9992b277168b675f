// Values to GGUF blocks. A thread codes one group, the values that share a scale; the blocks are
// put together in shared memory, since their sizes are no multiple of 16 bytes.
#include "fit.cuh"

namespace bc {
namespace encoders {

// What a thread knows of its block. `codes` and `steps` are shared by the block's Lanes threads.
template <int Lanes>
struct Block {
  u8 *bytes, *codes, *steps;
  int lane;
  bool finite;

  template <class T>
  BC_INLINE void put(int at, T value) const {
    *reinterpret_cast<T*>(bytes + at) = value;
  }

  BC_INLINE void put_half(int at, f32 value) const {
    if (lane == 0) put(at, value == value ? f16::from(value).bits : u16(0x7e00));
  }

  BC_INLINE f32 marked(f32 scale) const { return finite ? scale : bit_cast<f32>(0x7fc00000); }

  // Bits of each of Count codes, from bit Shift up. A byte holds codes that lie Run apart.
  template <int Shift, int Bits, int Run, int Count>
  BC_INLINE void put_plane(int at, const u8* from) const {
    constexpr int kFields = 8 / Bits;
    constexpr u32 kMask = ((1 << Bits) - 1) * 0x01010101u;
    BC_UNROLL for (int first = 0; first < Count / kFields; first += 4 * Lanes) {
      int byte = first + 4 * lane;
      if (byte >= Count / kFields) break;
      u32 word = 0;
      BC_UNROLL for (int k = 0; k < kFields; ++k) {
        u32 four = bit_cast<u32>(load<4>(from + (byte / Run * kFields + k) * Run + byte % Run));
        word |= (four >> Shift & kMask) << k * Bits;
      }
      put(at + byte, u16(word));
      put(at + byte + 2, u16(word >> 16));
    }
  }

  template <int N>
  BC_INLINE void put_codes(int at, const Pack<u8, N>& own) const {
    BC_UNROLL for (int i = 0; i < N; i += 2) put(at + i, u16(own[i] | own[i + 1] << 8));
  }

  template <int N>
  BC_INLINE void share(const Pack<u8, N>& own, int scale, int min = 0) const {
    store(codes + lane * N, own);
    steps[lane] = scale;
    steps[Lanes + lane] = min;
    __syncwarp();
  }
};

template <int Bits, bool Affine>
struct Small {
  static constexpr int kGroup = 32, kLanes = 1;
  static BC_INLINE void write(const Pack<f32, 32>& x, const Block<1>& block) {
    constexpr int kTop = (1 << Bits) - 1, kHead = Affine ? 4 : 2;
    Extent extent = extent_of(x);
    f32 d = Affine ? (extent.most - extent.least) / kTop : peak_of(x) / (-(kTop + 1) / 2);
    f32 inverse = over(1, d), bias = Affine ? 0.5f : kTop / 2.f + 1;
    if (d != 0 && inverse == 0) bias = 0;
    auto code = [&](int i) {
      f32 place = __fmul_rn(Affine ? x[i] - extent.least : x[i], inverse) + bias;
      return u32(fminf(fmaxf(place, 0.f), f32(kTop)));
    };
    Pack<u8, 16> nibbles;
    u32 fifth = 0;
    BC_UNROLL for (int i = 0; i < 16; ++i) {
      u32 low = code(i), high = code(i + 16);
      nibbles[i] = (low & 15) | (high & 15) << 4;
      fifth |= (low >> 4 | high >> 4 << 16) << i;
    }
    block.put_half(0, block.marked(d));
    if constexpr (Affine) block.put_half(2, extent.least);
    if constexpr (Bits == 5) block.put_codes(kHead, bit_cast<Pack<u8, 4>>(fifth));
    block.put_codes(kHead + (Bits == 5 ? 4 : 0), nibbles);
  }
};
using Q4_0 = Small<4, false>;
using Q4_1 = Small<4, true>;
using Q5_0 = Small<5, false>;
using Q5_1 = Small<5, true>;

template <bool WithSum>
struct Eight {
  static constexpr int kGroup = 32, kLanes = 1;
  static BC_INLINE void write(const Pack<f32, 32>& x, const Block<1>& block) {
    f32 d = fabsf(peak_of(x)) / 127, inverse = over(1, d);
    Pack<u8, 32> codes;
    int total = 0;
    BC_UNROLL for (int i = 0; i < 32; ++i) {
      // Ties go away from zero: 2 * place is exact, and its last integer bit is the half.
      int doubled = 2 * __fmul_rn(x[i], inverse), code = doubled - doubled / 2;
      codes[i] = code;
      total += code;
    }
    block.put_half(0, block.marked(d));
    if constexpr (WithSum) block.put_half(2, total * d);
    block.put_codes(WithSum ? 4 : 2, codes);
  }
};
using Q8_0 = Eight<false>;
using Q8_1 = Eight<true>;

struct Q2_K {
  static constexpr int kGroup = 16, kLanes = 16;
  static BC_INLINE void write(const Pack<f32, 16>& x, const Block<16>& block) {
    TwoLevel<16, 0, 3, 0, 15> fitted(x);
    block.share(fitted.codes, 0);
    block.put(block.lane, u8(int(fitted.scale) | int(fitted.min) << 4));
    block.put_plane<0, 2, 32, 256>(16, block.codes);
    block.put_half(80, block.marked(fitted.d));
    block.put_half(82, fitted.dmin);
  }
};

struct Q3_K {
  static constexpr int kGroup = 16, kLanes = 16;
  static BC_INLINE void write(const Pack<f32, 16>& x, const Block<16>& block) {
    TwoLevel<16, -4, 3, -32, 31> fitted(x);
    block.share(fitted.codes, int(fitted.scale) + 32);
    block.put_plane<2, 1, 32, 256>(0, block.codes);
    block.put_plane<0, 2, 32, 256>(32, block.codes);
    block.put_plane<0, 4, 8, 16>(96, block.steps);
    block.put_plane<4, 2, 4, 16>(104, block.steps);
    block.put_half(108, block.marked(fitted.d));
  }
};

template <int Bits>
struct SixBitSteps {
  static constexpr int kGroup = 32, kLanes = 8;
  static BC_INLINE void write(const Pack<f32, 32>& x, const Block<8>& block) {
    TwoLevel<32, 0, (1 << Bits) - 1, 0, 63> fitted(x);
    block.share(fitted.codes, int(fitted.scale), int(fitted.min));
    block.put_half(0, block.marked(fitted.d));
    block.put_half(2, fitted.dmin);
    // Bytes 4 to 11 hold the first four scales and mins, under the top bits of the last four.
    const u8* six = block.steps + block.lane / 4 * 8 + block.lane % 4;
    block.put(4 + block.lane, u8(six[0] | six[4] >> 4 << 6));
    if (block.lane < 4) block.put(12 + block.lane, u8((six[4] & 15) | six[12] << 4));
    if constexpr (Bits == 5) block.put_plane<4, 1, 32, 256>(16, block.codes);
    block.put_plane<0, 4, 32, 256>(Bits == 5 ? 48 : 16, block.codes);
  }
};
using Q4_K = SixBitSteps<4>;
using Q5_K = SixBitSteps<5>;

struct Q6_K {
  static constexpr int kGroup = 16, kLanes = 16;
  static BC_INLINE void write(const Pack<f32, 16>& x, const Block<16>& block) {
    TwoLevel<16, -32, 31, -128, 127> fitted(x);
    block.share(fitted.codes, 0);
    block.put_plane<0, 4, 64, 256>(0, block.codes);
    block.put_plane<4, 2, 32, 256>(128, block.codes);
    block.put(192 + block.lane, i8(int(fitted.scale)));
    block.put_half(208, block.marked(fitted.d));
  }
};

struct Q8_K {
  static constexpr int kGroup = 16, kLanes = 16;
  static BC_INLINE void write(const Pack<f32, 16>& x, const Block<16>& block) {
    f32 inverse = over(-127, peak_of_lanes<16>(peak_of(x)));
    Pack<u8, 16> codes;
    int total = 0;
    BC_UNROLL for (int i = 0; i < 16; ++i) {
      int code = nearest(__fmul_rn(x[i], inverse), -127, 127);
      codes[i] = code;
      total += code;
    }
    if (block.lane == 0) block.put(0, block.marked(over(1, inverse)));
    block.put_codes(4 + 16 * block.lane, codes);
    block.put(260 + 2 * block.lane, i16(total));
  }
};

}  // namespace encoders

// A thread block's output starts at a multiple of 16 bytes: it is 8 or more blocks of even size.
template <class T, class Format, int Group, int Bytes, int Threads>
__global__ __launch_bounds__(Threads) void encode(const T* x, i64 blocks, u8* output) {
  constexpr int kGroup = Format::kGroup, kLanes = Format::kLanes, kBlocks = Threads / kLanes;
  static_assert(Group == kGroup && kBlocks * Bytes % 16 == 0);
  __shared__ __align__(16) u8 bytes[kBlocks * Bytes];
  __shared__ __align__(16) u8 codes[Threads * kGroup];
  __shared__ __align__(16) u8 steps[2 * Threads];
  i64 first = i64(blockIdx.x) * kBlocks;
  int present = blocks - first < kBlocks ? blocks - first : kBlocks, own = threadIdx.x / kLanes;

  Pack<f32, kGroup> values = splat<kGroup>(0.f);
  if (own < present)
    values = convert_pack<f32>(load<kGroup>(x + (first * kLanes + threadIdx.x) * kGroup));
  int strays = 0;
  BC_UNROLL for (int i = 0; i < kGroup; ++i) {
    if (!is_finite(values[i])) values[i] = 0, strays = 1;
  }
  bool finite = !warp_reduce(strays, Plus(), kLanes);
  Format::write(values, {bytes + own * Bytes, codes + own * kLanes * kGroup,
                         steps + own * 2 * kLanes, int(threadIdx.x % kLanes), finite});
  __syncthreads();

  int count = present * Bytes;
  output += first * Bytes;
  for (int i = 16 * threadIdx.x; i + 16 <= count; i += 16 * Threads)
    store(output + i, load<16>(bytes + i));
  if (int i = count / 16 * 16 + threadIdx.x; i < count) output[i] = bytes[i];
}

}  // namespace bc
