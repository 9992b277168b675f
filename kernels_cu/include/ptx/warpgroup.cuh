// Asynchronous products by four warps together, from shared memory (sm_90a alone).
//
// Both operands lie in lines of 128 bytes from a multiple of 1024, and chunk c of line r is at
// place c ^ r % 8. A line runs along k or, if the operand is Across, along m or n: it then holds
// one k, and the next 64 of m or n lie 64 lines on.
//
// With g = lane / 4 and c = lane % 4 * 2, warp w's sums[4j..4j + 3] are D[16w + g][8j + c], the
// next column, and both again 8 rows down.
#pragma once

#include <dtypes.cuh>
#include <ptx/shared.cuh>

namespace bc::ptx {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define BC_SM90A(...) asm volatile(__VA_ARGS__)
#else
#define BC_SM90A(...) __trap()
#endif

// Shows this thread's writes to shared memory to the products that follow a barrier.
BC_INLINE void publish_to_products() { BC_SM90A("fence.proxy.async.shared::cta;" :: : "memory"); }

BC_INLINE void begin_products() { BC_SM90A("wgmma.fence.sync.aligned;" :: : "memory"); }
BC_INLINE void commit_products() { BC_SM90A("wgmma.commit_group.sync.aligned;" :: : "memory"); }

template <int Pending>
BC_INLINE void wait_for_products(f32 (&sums)[128]) {
  BC_SM90A("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  if constexpr (Pending == 0) {  // or the compiler may read them before the wait
    BC_UNROLL for (f32& sum : sums) asm volatile("" : "+f"(sum)::"memory");
  }
}

// The address, the distances to the next 64 of m or n and to the next 8 lines, and the swizzle.
template <bool Across>
BC_INLINE u64 matrix_descriptor(const void* first) {
  constexpr u64 kLayout = u64(Across ? 8192 / 16 : 1) << 16 | u64(1024 / 16) << 32 | u64(1) << 62;
  return (shared_address(first) & 0x3ffff) >> 4 | kLayout;
}

#define BC_SUM_REGISTERS                                                                 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, "     \
  "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, "     \
  "%34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, "     \
  "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, "     \
  "%66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, "     \
  "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "     \
  "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "   \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"
#define BC_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define BC_SUMS_16(i) BC_SUMS_4(i), BC_SUMS_4(i + 4), BC_SUMS_4(i + 8), BC_SUMS_4(i + 12)
#define BC_SUMS_64(i) BC_SUMS_16(i), BC_SUMS_16(i + 16), BC_SUMS_16(i + 32), BC_SUMS_16(i + 48)

// Starts D (64 x 256) += A (64 x 16) B (16 x 256), for T = f16 or bf16.
template <class T, bool AAcross, bool BAcross>
BC_INLINE void warpgroup_mma(f32 (&sums)[128], const void* a, const void* b) {
#define BC_WGMMA(type)                                                                        \
  BC_SM90A("wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " {" BC_SUM_REGISTERS \
           "}, %128, %129, 1, 1, 1, %130, %131;" : BC_SUMS_64(0),                             \
           BC_SUMS_64(64) : "l"(matrix_descriptor<AAcross>(a)),                               \
           "l"(matrix_descriptor<BAcross>(b)), "n"(int(AAcross)), "n"(int(BAcross)))
  if constexpr (kSame<T, f16>)
    BC_WGMMA("f16");
  else
    BC_WGMMA("bf16");
#undef BC_WGMMA
}

}  // namespace bc::ptx
