// Warp-wide products of 16-bit floats, and the loads that feed them (sm_80 and newer).
//
// With g = lane / 4 and c = lane % 4 * 2, a lane's words hold pairs of neighbouring k:
//   a[0..3] = A[g][c], A[g + 8][c], A[g][c + 8], A[g + 8][c + 8]      b0, b1 = B[c][g], B[c + 8][g]
// and its sums are D[g][c], D[g][c + 1], D[g + 8][c], D[g + 8][c + 1].
#pragma once

#include <pack.cuh>
#include <ptx/shared.cuh>

namespace bc::ptx {

// D (16 x 8) += A (16 x 16) B (16 x 8), for T = f16 or bf16.
template <class T>
BC_INLINE void mma(f32 (&d)[4], const Pack<u32, 4>& a, u32 b0, u32 b1) {
#define BC_MMA(type)                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, f16>)
    BC_MMA("f16");
  else
    BC_MMA("bf16");
#undef BC_MMA
}

// Four 8 x 8 matrices from shared memory. Lanes 8m to 8m + 7 name the 16-byte rows of matrix m.
// Word m is its elements [g][c], [g][c + 1] or, transposed, [c][g], [c + 1][g].
template <bool Transposed = false>
BC_INLINE Pack<u32, 4> load_matrices(const void* row) {
  Pack<u32, 4> words;
#define BC_LDMATRIX(option)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])             \
               : "r"(shared_address(row)))
  if constexpr (Transposed)
    BC_LDMATRIX(".trans");
  else
    BC_LDMATRIX("");
#undef BC_LDMATRIX
  return words;
}

// The reverse of load_matrices (sm_90a alone).
template <bool Transposed = false>
BC_INLINE void store_matrices(void* row, const Pack<u32, 4>& words) {
#define BC_STMATRIX(option)                                                  \
  BC_SM90A("stmatrix.sync.aligned.m8n8.x4" option                            \
           ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)), \
           "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory")
  if constexpr (Transposed)
    BC_STMATRIX(".trans");
  else
    BC_STMATRIX("");
#undef BC_STMATRIX
}

// Starts copying 16 bytes from global to shared memory. If not `live`, it reads nothing and writes
// zeros. A thread's copies must have landed before it exits. It has no cache policy, which
// ptxas before 13.4 can miscompile on this instruction.
BC_INLINE void copy_async(void* shared, const void* global, bool live = true) {
  asm volatile(
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
      "l"(global), "r"(live ? 16 : 0));
}

// The same for 4 or 16 Bytes, of which it keeps the first `count`, and writes zeros for the rest.
// A count of 0 is a predicate that turns the load off. Any other rides in the low bits of the
// address of one load of all Bytes, which must therefore lie in the tensor.
template <int Bytes>
BC_INLINE void copy_head_async(void* shared, const void* global, u32 count) {
#define BC_COPY(cache)                                                                      \
  asm volatile("cp.async." cache                                                            \
               ".shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(shared_address(shared)), \
               "l"(global), "n"(Bytes), "r"(count))
  if constexpr (Bytes == 16)
    BC_COPY("cg");
  else
    BC_COPY("ca");
#undef BC_COPY
}

// Closes a group of this thread's copies.
BC_INLINE void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most Pending groups are unfinished. Other threads see the data after a barrier.
template <int Pending>
BC_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace bc::ptx
