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

template <bool Transposed = false>
SIM_UNCHECKED void store_matrices(void* row, const Pack<u32, 4>& words) {
  if (u64(row) % 16) sim::fail("stmatrix is given a misaligned row");
  const sim::Exchanged& all = sim::exchange(~0u, &words, sizeof words);
  sim::check_access(row, 16, sim::kWrite);
  const int m = sim::lane() / 8, r = sim::lane() % 8;
  for (int i = 0; i < 8; ++i) {
    const int g = Transposed ? i : r, c = Transposed ? r : i;
    static_cast<u16*>(row)[i] =
        reinterpret_cast<const u16*>(all.lanes[4 * g + c / 2])[2 * m + c % 2];
  }
}

template <int Bytes>
void copy_head_async(void* shared, const void* global, u32 count) {
  sim::start_copy(shared, global, Bytes, count);
}

inline void copy_async(void* shared, const void* global, bool live = true) {
  sim::start_copy(shared, global, 16, live ? 16 : 0);
}

inline void commit_copies() { sim::commit_copies(); }

template <int Pending>
void wait_for_copies() {
  sim::wait_for_copies(Pending);
}

}  // namespace bc::ptx
