// Asynchronous products by the four warps of a warpgroup (sm_90a alone): D (64 x N) = A B^T, plus D
// if it `accumulates`. N = 2 Count is a multiple of 16, up to 256, and k spans 32 bytes.
//
// With g = lane / 4 and c = lane % 4 * 2, warp w's d[4j..4j + 3] are D[16w + g][8j + c], the next
// column, and both again 8 rows down.
//
// The order is: wgmma_fence, products, wgmma_commit, wgmma_wait. Until the wait, the products own
// their registers and read their shared memory. The fence must follow any other use of the
// registers; products of one shape on the same D need none between them.
#pragma once

#include <pack.cuh>
#include <ptx/shared.cuh>

namespace bc::ptx {

// An operand in TMA's swizzled lines of 128 bytes, from a multiple of 1024. A line runs along k or,
// if MnMajor (16-bit types only), along m or n: it then holds one k, and the next 64 of m or n lie
// Apart lines on. The first element is `offset` bytes past `tile`, before swizzling, and in the
// first of 8 lines. Keeping the two apart makes a descriptor one addition.
template <class T, bool MnMajor = false, int Apart = 64>
struct SharedMatrix {
  const void* tile;
  u32 offset;

  // The address, the distances to the next 64 of m or n and to the next 8 lines, and the swizzle.
  BC_INLINE u64 descriptor() const {
    constexpr u32 kLeading = (MnMajor ? Apart * 8 : 1) << 16, kHigh = 1024 / 16 | 1 << 30;
    return u64(kHigh) << 32 | (((shared_address(tile) & 0x3ffff) >> 4) + (kLeading + offset / 16));
  }
};

// The compiler does not know that products use registers after they start. This keeps it from
// moving a write past the fence, or a read before the wait.
template <class T, int N>
BC_INLINE void pin(T (&registers)[N]) {
  BC_UNROLL for (int i = 0; i < N; ++i) {
    T& each = registers[i];
    if constexpr (kSame<T, f32>)
      asm volatile("" : "+f"(each)::"memory");
    else if constexpr (sizeof(T) == 4)
      asm volatile("" : "+r"(each)::"memory");
    else if constexpr (requires { each.items; })
      pin(each.items);
    else
      pin(each);
  }
}
template <int N>
BC_INLINE void pin(Pack<u32, N>& words) {
  pin(words.items);
}

BC_INLINE void wgmma_fence() { BC_SM90A("wgmma.fence.sync.aligned;" :: : "memory"); }
BC_INLINE void wgmma_commit() { BC_SM90A("wgmma.commit_group.sync.aligned;" :: : "memory"); }

// Waits until at most Pending of the warp's groups are unfinished, and pins those that are `done`.
template <int Pending>
BC_INLINE void wgmma_wait(auto&... done) {
  BC_SM90A("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  (pin(done), ...);
}

template <class T>
struct Name;
#define BC_NAME(type, name)               \
  template <>                             \
  struct Name<type> {                     \
    static constexpr char kText[] = name; \
  };
BC_NAME(f16, "f16")
BC_NAME(bf16, "bf16")
BC_NAME(e4m3, "e4m3")
BC_NAME(e5m2, "e5m2")
BC_NAME(i8, "s8")
BC_NAME(u8, "u8")
#undef BC_NAME

// An asm statement numbers its operands: first D, eight at a time, and then up to eight inputs.
// BC_N16 to BC_N256 hand the first eight numbers to F, the rest of D's to D, and the inputs' to I.
#define BC_N16(F, D, I) F(0, 1, 2, 3, 4, 5, 6, 7) I(8, 9, 10, 11, 12, 13, 14, 15)
#define BC_N32(F, D, I) BC_N16(F, D, D) I(16, 17, 18, 19, 20, 21, 22, 23)
#define BC_N48(F, D, I) BC_N32(F, D, D) I(24, 25, 26, 27, 28, 29, 30, 31)
#define BC_N64(F, D, I) BC_N48(F, D, D) I(32, 33, 34, 35, 36, 37, 38, 39)
#define BC_N80(F, D, I) BC_N64(F, D, D) I(40, 41, 42, 43, 44, 45, 46, 47)
#define BC_N96(F, D, I) BC_N80(F, D, D) I(48, 49, 50, 51, 52, 53, 54, 55)
#define BC_N112(F, D, I) BC_N96(F, D, D) I(56, 57, 58, 59, 60, 61, 62, 63)
#define BC_N128(F, D, I) BC_N112(F, D, D) I(64, 65, 66, 67, 68, 69, 70, 71)
#define BC_N144(F, D, I) BC_N128(F, D, D) I(72, 73, 74, 75, 76, 77, 78, 79)
#define BC_N160(F, D, I) BC_N144(F, D, D) I(80, 81, 82, 83, 84, 85, 86, 87)
#define BC_N176(F, D, I) BC_N160(F, D, D) I(88, 89, 90, 91, 92, 93, 94, 95)
#define BC_N192(F, D, I) BC_N176(F, D, D) I(96, 97, 98, 99, 100, 101, 102, 103)
#define BC_N208(F, D, I) BC_N192(F, D, D) I(104, 105, 106, 107, 108, 109, 110, 111)
#define BC_N224(F, D, I) BC_N208(F, D, D) I(112, 113, 114, 115, 116, 117, 118, 119)
#define BC_N240(F, D, I) BC_N224(F, D, D) I(120, 121, 122, 123, 124, 125, 126, 127)
#define BC_N256(F, D, I) BC_N240(F, D, D) I(128, 129, 130, 131, 132, 133, 134, 135)

#define BC_SKIP(...)
#define BC_FIRST(a, b, c, e, f, g, h, i) \
  "%" #a ", %" #b ", %" #c ", %" #e ", %" #f ", %" #g ", %" #h ", %" #i
#define BC_MORE(...) ", " BC_FIRST(__VA_ARGS__)
#define BC_BIND(a, b, c, e, f, g, h, i) \
  BC_D(d[a]), BC_D(d[b]), BC_D(d[c]), BC_D(d[e]), BC_D(d[f]), BC_D(d[g]), BC_D(d[h]), BC_D(d[i])
#define BC_BIND_MORE(...) , BC_BIND(__VA_ARGS__)
#define BC_ACCUMULATES(flag, ...) "{ .reg .pred p; setp.ne.b32 p, %" #flag ", 0; wgmma.mma_async"
// Each form defines the text that comes before D, and after it, from its inputs' numbers.
#define BC_WIDTH(n, opcode, before, after, ...)                                              \
  if constexpr (2 * Count == n)                                                              \
    BC_SM90A(BC_N##n(BC_SKIP, BC_SKIP, BC_ACCUMULATES) opcode                                \
             ".sync.aligned.m64n" #n BC_N##n(BC_SKIP, BC_SKIP, before) " {" BC_N##n(         \
                 BC_FIRST, BC_MORE, after) "; }" : BC_N##n(BC_BIND, BC_BIND_MORE,            \
                                                           BC_SKIP) : "r"(u32(accumulates)), \
             __VA_ARGS__);
#define BC_FOUR_WIDTHS(a, b, c, e, ...) \
  BC_WIDTH(a, __VA_ARGS__)              \
  BC_WIDTH(b, __VA_ARGS__) BC_WIDTH(c, __VA_ARGS__) BC_WIDTH(e, __VA_ARGS__)
#define BC_WGMMA(...)                             \
  static_assert(Count % 8 == 0 && Count <= 128);  \
  BC_FOUR_WIDTHS(16, 32, 48, 64, __VA_ARGS__)     \
  BC_FOUR_WIDTHS(80, 96, 112, 128, __VA_ARGS__)   \
  BC_FOUR_WIDTHS(144, 160, 176, 192, __VA_ARGS__) \
  BC_FOUR_WIDTHS(208, 224, 240, 256, __VA_ARGS__)

#define BC_D "+f"
#define BC_HALVES(flag, type, ...) "k16.f32.%" #type ".%" #type

// f16 or bf16.
template <class T, bool AMn, int AApart, bool BMn, int BApart, int Count>
  requires kHalf<T>
BC_INLINE void wgmma(f32 (&d)[Count], SharedMatrix<T, AMn, AApart> a,
                     SharedMatrix<T, BMn, BApart> b, bool accumulates = true) {
#define BC_SHARED(flag, type, a, b, ta, tb, ...) "}, %" #a ", %" #b ", p, 1, 1, %" #ta ", %" #tb
  BC_WGMMA("", BC_HALVES, BC_SHARED, "C"(Name<T>::kText), "l"(a.descriptor()), "l"(b.descriptor()),
           "n"(int(AMn)), "n"(int(BMn)))
}

// The same with each warp's 16 rows of A in registers, as ptx::mma takes them.
template <class T, bool BMn, int BApart, int Count>
  requires kHalf<T>
BC_INLINE void wgmma(f32 (&d)[Count], const Pack<u32, 4>& a, SharedMatrix<T, BMn, BApart> b,
                     bool accumulates = true) {
#define BC_REGISTERS(flag, type, a0, a1, a2, a3, b, tb) \
  "}, {%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b ", p, 1, 1, %" #tb
  BC_WGMMA("", BC_HALVES, BC_REGISTERS, "C"(Name<T>::kText), "r"(a[0]), "r"(a[1]), "r"(a[2]),
           "r"(a[3]), "l"(b.descriptor()), "n"(int(BMn)))
}

// k spans 32 halves, A is 2:4 sparse, and only its 16 kept columns are stored. Each warp gives the
// `positions` of its 16 rows, as ptx::mma_sparse takes them.
template <int Pair, class T, int Count>
BC_INLINE void wgmma_sparse(f32 (&d)[Count], SharedMatrix<T> a, SharedMatrix<T> b, u32 positions,
                            bool accumulates = true){
#define BC_SPARSE_HALVES(flag, type, ...) "k32.f32.%" #type ".%" #type
#define BC_SPARSE(flag, type, a, b, kept, pair, ...) \
  "}, %" #a ", %" #b ", %" #kept ", %" #pair ", p, 1, 1, 0, 0"
    BC_WGMMA(".sp", BC_SPARSE_HALVES, BC_SPARSE, "C"(Name<T>::kText), "l"(a.descriptor()),
             "l"(b.descriptor()), "r"(positions), "n"(Pair))}

#define BC_BYTE_INPUTS \
  "C"(Name<A>::kText), "C"(Name<B>::kText), "l"(a.descriptor()), "l"(b.descriptor())

// e4m3 or e5m2. Tensor cores keep only about 13 bits of these sums.
template <class A, class B, int Count>
  requires(sizeof(A) == 1)
BC_INLINE
    void wgmma(f32 (&d)[Count], SharedMatrix<A> a, SharedMatrix<B> b, bool accumulates = true){
#define BC_FP8(flag, left, right, ...) "k32.f32.%" #left ".%" #right
#define BC_FP8_REST(flag, left, right, a, b, ...) "}, %" #a ", %" #b ", p, 1, 1"
        BC_WGMMA("", BC_FP8, BC_FP8_REST, BC_BYTE_INPUTS)}

#undef BC_D
#define BC_D "+r"

// i8 or u8.
template <class A, class B, int Count>
BC_INLINE
    void wgmma(i32 (&d)[Count], SharedMatrix<A> a, SharedMatrix<B> b, bool accumulates = true) {
#define BC_INTEGERS(flag, left, right, ...) "k32.s32.%" #left ".%" #right
#define BC_INTEGER_REST(flag, left, right, a, b, ...) "}, %" #a ", %" #b ", p"
  BC_WGMMA("", BC_INTEGERS, BC_INTEGER_REST, BC_BYTE_INPUTS)
}

// Eight bits of k.
enum class Bits : u8 {};

// Counts the bits that are set in both.
template <int Count>
BC_INLINE void wgmma(i32 (&d)[Count], SharedMatrix<Bits> a, SharedMatrix<Bits> b,
                     bool accumulates = true) {
#define BC_BITS(...) "k256.s32.b1.b1.and.popc"
#define BC_BITS_REST(flag, a, b, ...) "}, %" #a ", %" #b ", p"
  BC_WGMMA("", BC_BITS, BC_BITS_REST, "l"(a.descriptor()), "l"(b.descriptor()))
}

}  // namespace bc::ptx
