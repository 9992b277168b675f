// Asynchronous products by four warps together, from shared memory (sm_90a alone).
//
// Both operands lie in lines of 128 bytes from a multiple of 1024, and chunk c of line r is at
// place c ^ r % 8. A line runs along k or, if the operand is Across, along m or n: it then holds
// one k, and the next 64 of m or n lie Apart lines on.
//
// With g = lane / 4 and c = lane % 4 * 2, warp w's sums[4j..4j + 3] are D[16w + g][8j + c], the
// next column, and both again 8 rows down.
#pragma once

#include <pack.cuh>
#include <ptx/shared.cuh>

namespace bc::ptx {

// Shows this thread's writes to shared memory to the products that follow a barrier.
BC_INLINE void publish_to_products() { BC_SM90A("fence.proxy.async.shared::cta;" :: : "memory"); }

BC_INLINE void begin_products() { BC_SM90A("wgmma.fence.sync.aligned;" :: : "memory"); }
BC_INLINE void commit_products() { BC_SM90A("wgmma.commit_group.sync.aligned;" :: : "memory"); }

// The compiler does not know that products use registers after they start. This keeps it from
// moving a write past begin_products, or a read before the wait.
template <int N>
BC_INLINE void pin(f32 (&sums)[N]) {
  BC_UNROLL for (f32& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}
template <int N>
BC_INLINE void pin(Pack<u32, N>& words) {
  BC_UNROLL for (u32& word : words.items) asm volatile("" : "+r"(word)::"memory");
}

template <int Pending>
BC_INLINE void wait_for_products(auto&... sums) {
  BC_SM90A("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  if constexpr (Pending == 0) (pin(sums), ...);
}

// The address, the distances to the next 64 of m or n and to the next 8 lines, and the swizzle.
template <bool Across, int Apart = 64>
BC_INLINE u64 matrix_descriptor(const void* first) {
  constexpr u64 kLayout = u64(Across ? Apart * 8 : 1) << 16 | u64(1024 / 16) << 32 | u64(1) << 62;
  return (shared_address(first) & 0x3ffff) >> 4 | kLayout;
}

// Sums are operands 0 to N / 2 - 1, and the others follow them.
#define BC_TEN(t)                                                                          \
  ", %" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t \
  "8, %" #t "9"
#define BC_FIRST_30 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" BC_TEN(1) BC_TEN(2)
#define BC_FIRST_60 BC_FIRST_30 BC_TEN(3) BC_TEN(4) BC_TEN(5)
#define BC_FIRST_120 BC_FIRST_60 BC_TEN(6) BC_TEN(7) BC_TEN(8) BC_TEN(9) BC_TEN(10) BC_TEN(11)
#define BC_NAMES_64 BC_FIRST_30 ", %30, %31}, "
#define BC_NAMES_128 BC_FIRST_60 ", %60, %61, %62, %63}, "
#define BC_NAMES_256 BC_FIRST_120 ", %120, %121, %122, %123, %124, %125, %126, %127}, "
#define BC_SUMS_8(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define BC_SUMS_32(i) BC_SUMS_8(i), BC_SUMS_8(i + 4), BC_SUMS_8(i + 8), BC_SUMS_8(i + 12)
#define BC_SUMS_64(i) BC_SUMS_32(i), BC_SUMS_32(i + 16)
#define BC_SUMS_128(i) BC_SUMS_64(i), BC_SUMS_64(i + 32)
#define BC_SUMS_256(i) BC_SUMS_128(i), BC_SUMS_128(i + 64)
#define BC_WGMMA_OF(type, n, rest, ...)                                    \
  BC_SM90A("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
           " " BC_NAMES_##n rest : BC_SUMS_##n(0) : __VA_ARGS__)
#define BC_WGMMA(n, ...)                         \
  if constexpr (2 * Count == n && kSame<T, f16>) \
    BC_WGMMA_OF("f16", n, __VA_ARGS__);          \
  else if constexpr (2 * Count == n)             \
  BC_WGMMA_OF("bf16", n, __VA_ARGS__)

// Starts D (64 x N) += A (64 x 16) B (16 x N), for T = f16 or bf16 and N = 2 Count. Unless it Adds,
// the product replaces D.
template <class T, bool AAcross, bool BAcross, bool Adds = true, int Count>
BC_INLINE void warpgroup_mma(f32 (&sums)[Count], const void* a, const void* b) {
  static_assert(Count == 32 || Count == 64 || Count == 128);
#define BC_INPUTS                                                                         \
  "l"(matrix_descriptor<AAcross>(a)), "l"(matrix_descriptor<BAcross>(b)), "n"(int(Adds)), \
      "n"(int(AAcross)), "n"(int(BAcross))
  BC_WGMMA(64, "%32, %33, %34, 1, 1, %35, %36;", BC_INPUTS);
  BC_WGMMA(128, "%64, %65, %66, 1, 1, %67, %68;", BC_INPUTS);
  BC_WGMMA(256, "%128, %129, %130, 1, 1, %131, %132;", BC_INPUTS);
#undef BC_INPUTS
}

// The same with B Across, and each warp's 16 rows of A in registers, as ptx::mma takes them.
template <class T, int Apart, int Count>
BC_INLINE void warpgroup_mma(f32 (&sums)[Count], const Pack<u32, 4>& a, const void* b) {
  static_assert(Count == 32 || Count == 64);
#define BC_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(matrix_descriptor<true, Apart>(b))
  BC_WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;", BC_INPUTS);
  BC_WGMMA(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1;", BC_INPUTS);
#undef BC_INPUTS
}

// D (64 x N) += A (64 x 32) B (32 x N), where A is 2:4 sparse and only its 16 kept columns are
// stored. Each warp gives the `positions` of its 16 rows, as ptx::mma_sparse takes them.
template <class T, int Pair, int Count>
BC_INLINE void warpgroup_mma_sparse(f32 (&sums)[Count], const void* a, const void* b,
                                    u32 positions) {
  static_assert(Count == 32 || Count == 64);
#undef BC_WGMMA_OF
#define BC_WGMMA_OF(type, n, rest, ...)                                       \
  BC_SM90A("wgmma.mma_async.sp.sync.aligned.m64n" #n "k32.f32." type "." type \
           " " BC_NAMES_##n rest : BC_SUMS_##n(0) : __VA_ARGS__)
#define BC_INPUTS \
  "l"(matrix_descriptor<false>(a)), "l"(matrix_descriptor<false>(b)), "r"(positions), "n"(Pair)
  BC_WGMMA(64, "%32, %33, %34, %35, 1, 1, 1, 0, 0;", BC_INPUTS);
  BC_WGMMA(128, "%64, %65, %66, %67, 1, 1, 1, 0, 0;", BC_INPUTS);
#undef BC_INPUTS
}

}  // namespace bc::ptx
