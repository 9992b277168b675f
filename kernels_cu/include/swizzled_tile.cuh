// One step of a product's operand in shared memory, and its way there from either layout.
#pragma once

#include <ptx/tensor_core.cuh>

namespace bc {

// Element (n, k) lies at n * stride + k or, Across, at k * stride + n. Each group's matrix lies
// group_stride after the last. Lines are whole, aligned chunks of 16 bytes.
template <class T>
struct Factor {
  const T* data;
  i64 stride, group_stride;
};

// Side x kDepth elements, in lines of 128 bytes whose chunks are permuted as ptx/warpgroup.cuh
// says. One chunk of any 8 neighbouring lines then covers all 32 banks.
template <class T, int Side, bool Across>
struct SwizzledTile {
  static constexpr int kDepth = 128 / sizeof(T), kChunk = 16 / sizeof(T);
  T items[Side * kDepth];

  BC_INLINE const T* at(u32 n, u32 k) const {
    const u32 line = Across ? n / kDepth * kDepth + k : n, column = Across ? n % kDepth : k;
    return items + line * kDepth + (column ^ line % 8 * kChunk);
  }

  // The 16 x 16 elements from (n, k), as the 8 x 8 matrices (n, k), (n + 8, k), (n, k + 8) and so
  // on.
  BC_INLINE Pack<u32, 4> fragment(u32 n, u32 k) const {
    const u32 row = threadIdx.x % 8;
    n += threadIdx.x & 8, k += (threadIdx.x & 16) / 2;
    return ptx::load_matrices<Across>(Across ? at(n, k + row) : at(n + row, k));
  }
};

template <class T, class Engine, bool AAcross, bool BAcross>
struct Stage {
  SwizzledTile<T, Engine::kRows, AAcross> a;
  SwizzledTile<T, Engine::kColumns, BAcross> b;
};

template <class T, u32 Bytes>
BC_INLINE T* aligned(u8* memory) {
  return reinterpret_cast<T*>(memory + -u32(reinterpret_cast<u64>(memory)) % Bytes);
}

// A thread's share of the copies that fill a tile, step after step. What lies outside is zeros.
template <class T, int Side, bool Across, int Threads>
class TileLoader {
  using Tile = SwizzledTile<T, Side, Across>;
  static constexpr int kDepth = Tile::kDepth, kLines = Threads / 8, kCopies = Side / kLines;

 public:
  // It takes `count` of n from `first`, and `depth` of k. Unless Across, `rows` may name each n.
  BC_INLINE TileLoader(const T* data, i64 stride, i32 first, i32 count, i32 depth, const i32* rows)
      : stride_(stride), depth_(depth) {
    BC_UNROLL for (int i = 0; i < kCopies; ++i) {
      const i32 row = first + n(i);
      sources_[i] = n(i) >= count ? nullptr
                    : Across      ? data + k(i) * stride + row
                                  : data + (rows ? rows[row] : row) * stride + k(i);
    }
  }

  BC_INLINE void fetch(Tile& tile, i32 step) const {
    const i32 done = step * kDepth;
    const i64 offset = Across ? done * stride_ : done;
    BC_UNROLL for (int i = 0; i < kCopies; ++i) {
      const bool live = sources_[i] && done + k(i) < depth_;
      ptx::copy_async(const_cast<T*>(tile.at(n(i), k(i))), sources_[i] + offset, live);
    }
  }

 private:
  static BC_INLINE i32 column() { return threadIdx.x % 8 * Tile::kChunk; }
  static BC_INLINE i32 n(int i) {
    return Across ? i * kLines / kDepth * kDepth + column() : i * kLines + threadIdx.x / 8;
  }
  static BC_INLINE i32 k(int i) {
    return Across ? i * kLines % kDepth + threadIdx.x / 8 : column();
  }

  const T* sources_[kCopies];
  i64 stride_;
  i32 depth_;
};

}  // namespace bc
