// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3").
#pragma once

#include <pack.cuh>

namespace bc {

BC_INLINE Pack<u32, 4> philox(Pack<u32, 4> c, u32 key0, u32 key1) {
  BC_UNROLL for (int round = 0; round < 10; ++round) {
    u64 p0 = u64(0xD2511F53u) * c[0], p1 = u64(0xCD9E8D57u) * c[2];
    c = {{u32(p1 >> 32) ^ c[1] ^ key0, u32(p1), u32(p0 >> 32) ^ c[3] ^ key1, u32(p0)}};
    key0 += 0x9E3779B9u, key1 += 0xBB67AE85u;
  }
  return c;
}

// One call's random stream. Its key tensor holds two seed words, then two that count calls.
// Word n of the stream is word n % 4 of block n / 4, whatever the launch shape.
struct RandomKey {
  const u32* words;
  BC_INLINE Pack<u32, 4> block(u64 n) const {
    return philox({{u32(n), u32(n >> 32), words[2], words[3]}}, words[0], words[1]);
  }
  BC_INLINE u32 word(u64 n) const {
    Pack<u32, 4> bits = block(n >> 2);
    return n & 2 ? (n & 1 ? bits[3] : bits[2]) : (n & 1 ? bits[1] : bits[0]);
  }
};

}  // namespace bc
