#pragma once

#include <pack.cuh>
#include <ptx/shared.cuh>

namespace bc::ptx {

// The arithmetic is optimised and unchecked, or one product would take a millisecond.
template <class T>
SIM_UNCHECKED __attribute__((optimize("O2"), noinline)) void mma(f32 (&d)[4], const Pack<u32, 4>& a,
                                                                 u32 b0, u32 b1) {
  const u32 words[6] = {a.items[0], a.items[1], a.items[2], a.items[3], b0, b1};
  f32 mine[12];
  for (int i = 0; i < 12; ++i) {
    u16 bits = words[i / 2] >> i % 2 * 16;
    mine[i] = kSame<T, f16> ? f32(__builtin_bit_cast(_Float16, bits))
                            : __builtin_bit_cast(f32, u32(bits) << 16);
  }
  const sim::Exchanged& all = sim::exchange(~0u, mine, sizeof mine);
  const int lane = sim::lane();
  for (int i = 0; i < 4; ++i) {
    for (int quad = 0; quad < 4; ++quad) {
      auto* row = reinterpret_cast<const f32*>(all.lanes[lane / 4 * 4 + quad]) + i / 2 * 2;
      auto* column = reinterpret_cast<const f32*>(all.lanes[(lane % 4 * 2 + i % 2) * 4 + quad]) + 8;
      d[i] += row[0] * column[0] + row[1] * column[1] + row[4] * column[2] + row[5] * column[3];
    }
  }
}

template <bool Transposed = false>
SIM_UNCHECKED Pack<u32, 4> load_matrices(const void* row) {
  if (u64(row) % 16) sim::fail("ldmatrix is given a misaligned row");
  sim::check_access(row, 16, sim::kRead);
  const sim::Exchanged& all = sim::exchange(~0u, row, 16);
  const int g = sim::lane() / 4, c = sim::lane() % 4 * 2;
  Pack<u32, 4> words{};
  for (int m = 0; m < 4; ++m) {
    for (int i = 0; i < 2; ++i) {
      auto* halves = reinterpret_cast<const u16*>(all.lanes[8 * m + (Transposed ? c + i : g)]);
      words.items[m] |= u32(halves[Transposed ? g : c + i]) << 16 * i;
    }
  }
  return words;
}

// A copy poisons its target when it starts, and lands only when it is waited for.
struct PendingCopies {
  struct {
    void* to;
    const void* from;
    int group;
    u16 size, count;
  } copies[256];
  int first, end, groups;
};

// Thread-local, since a kernel's plain statics are its shared memory. Blocks take turns with it.
inline thread_local PendingCopies* pending_copies;

SIM_UNCHECKED inline PendingCopies& own_copies() {
  if (!pending_copies)
    pending_copies = static_cast<PendingCopies*>(__builtin_calloc(8 * 1024, sizeof(PendingCopies)));
  return pending_copies[blockIdx.x % 8 * 1024 + threadIdx.x +
                        blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)];
}

template <int Bytes>
SIM_UNCHECKED void copy_head_async(void* shared, const void* global, u32 count) {
  if ((u64(shared) | (count ? u64(global) : 0)) % Bytes) sim::fail("cp.async is misaligned");
  if (count > Bytes) sim::fail("cp.async reads more than it writes");
  if (count) sim::check_access(global, Bytes, sim::kRead);
  sim::check_access(shared, Bytes, sim::kWrite);
  __builtin_memset(shared, 0xff, Bytes);
  PendingCopies& own = own_copies();
  if (own.end - own.first == 256) sim::fail("more than 256 copies are in flight");
  own.copies[own.end++ % 256] = {shared, global, own.groups, Bytes, u16(count)};
}

inline void copy_async(void* shared, const void* global, bool live = true) {
  copy_head_async<16>(shared, global, live ? 16 : 0);
}

SIM_UNCHECKED inline void commit_copies() { ++own_copies().groups; }

template <int Pending>
SIM_UNCHECKED void wait_for_copies() {
  PendingCopies& own = own_copies();
  for (; own.first < own.end && own.copies[own.first % 256].group < own.groups - Pending;
       ++own.first) {
    auto [to, from, group, size, count] = own.copies[own.first % 256];
    sim::check_access(to, size, sim::kWrite);
    __builtin_memset(to, 0, size);
    memcpy(to, from, count);
  }
}

}  // namespace bc::ptx
