// What flash attention attends to: where a sequence's rows lie, which keys a query sees, and how a
// product becomes a score. Variants are traits, so that a kernel pays only for those it has.
#pragma once

#include <collective.cuh>
#include <functions/arithmetic.cuh>
#include <functions/precision.cuh>
#include <philox.cuh>

namespace bc {

BC_INLINE f32 tanh_of(f32 x) { return ::tanhf(x); }
BC_INLINE f64 tanh_of(f64 x) { return ::tanh(x); }

// Below this, a float32 score or log-sum-exp is rounded by less than a 16-bit weight is.
constexpr f32 kLargeScore = 1024;

// Indexed [batch or page][head][row], with dense rows.
template <class T>
struct Rows {
  T* data;
  i64 batch_stride, head_stride, row_stride;
  BC_INLINE T* at(i64 batch, i64 head, i64 row) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

// A run of packed rows, or a whole batch entry. Offsets and lengths are clamped to the tensor;
// check_sequences reports those that needed it.
struct Span {
  const i32 *offsets, *lengths;
  i32 rows;

  struct Run {
    i32 first, length;
  };
  BC_INLINE Run of(int batch) const {
    i32 first = offsets ? minimum(maximum(offsets[batch], 0), rows) : 0;
    i32 length = lengths   ? lengths[batch]
                 : offsets ? minimum(offsets[batch + 1], rows) - first
                           : rows;
    return {first, minimum(maximum(length, 0), rows - first)};
  }
};

// Mask is Nothing, bool (true: attend) or a float type (added). With Sparse it is a grid of tiles.
template <class T, class Mask, bool Sparse, bool Paged, bool Softcap, bool Alibi, bool Dropout>
struct Attention {
  using Element = T;
  using C = Wide<T>;
  static constexpr bool kMasked = !kSame<Mask, Nothing>;
  // Plain scores stay unscaled, so that the scale can fold into the exponent's multiply.
  static constexpr bool kPlain = kHalf<T> && !kFloat<Mask> && !Softcap && !Alibi && !Dropout;

  Rows<const T> q, k, v;
  Span queries, keys;
  i32 heads, group, qk_size, v_size;
  // Query i sees keys i + shift - left to i + shift + right. With from_end, shift = keys - queries.
  i32 left, right, from_end;
  C scale, softcap, drop_rate;
  Rows<const Mask> mask;
  i64 mask_key_stride;
  i32 tile_queries, tile_keys;
  Rows<const C> slopes;
  RandomKey random;
  Rows<const i32> page_table;
  i32 page_size, pages;

  // One head of one sequence.
  struct Head {
    const Attention& all;
    const int batch, head;
    const Span::Run queries = all.queries.of(batch), keys = all.keys.of(batch);
    const int shift = all.from_end ? keys.length - queries.length : 0;
    const int key_head = head / all.group;
    const C slope = Alibi ? *all.slopes.at(batch, head, 0) : 0;

    // Row i of a tensor that is laid out as the queries are; null past the end.
    template <class U>
    BC_INLINE U* query_row(const Rows<U>& rows, int i) const {
      return i < queries.length ? rows.at(batch, head, queries.first + i) : nullptr;
    }

    template <class U>
    BC_INLINE U* key_row(const Rows<U>& rows, int j) const {
      if (j >= keys.length) return nullptr;
      if constexpr (!Paged) return rows.at(batch, key_head, keys.first + j);
      const i32 page = *all.page_table.at(batch, 0, j / all.page_size);
      return u32(page) < u32(all.pages) ? rows.at(page, key_head, j % all.page_size) : nullptr;
    }

    // The keys that some of the queries from i to i + count may see, and the reverse.
    BC_INLINE int first_key(int i) const { return maximum(i + shift - all.left, 0); }
    BC_INLINE int end_key(int i, int count) const {
      return minimum(minimum(i + count, queries.length) + shift + all.right, keys.length);
    }
    BC_INLINE int first_query(int j) const { return maximum(j - shift - all.right, 0); }
    BC_INLINE int end_query(int j, int count) const {
      return minimum(minimum(j + count, keys.length) - shift + all.left, queries.length);
    }

    // Whether every pair of a tile passes `sees`, so that the test may be left out.
    BC_INLINE bool sees_all(int i, int rows, int j, int columns) const {
      return !kMasked && i + rows <= queries.length && j + columns <= keys.length &&
             j + columns - 1 <= i + shift + all.right && j >= i + rows - 1 + shift - all.left;
    }

    BC_INLINE bool skips(int i, int rows, int j, int columns) const {
      if constexpr (!Sparse) return false;
      const int last_i = minimum(i + rows, queries.length) - 1,
                last_j = minimum(j + columns, keys.length) - 1;
      for (int a = i / all.tile_queries; a <= last_i / all.tile_queries; ++a)
        for (int b = j / all.tile_keys; b <= last_j / all.tile_keys; ++b)
          if (bit_cast<Word<sizeof(Mask)>>(mask_at(a, b))) return false;
      return true;
    }

    BC_INLINE bool sees(int i, int j) const {
      if (i >= queries.length || j >= keys.length) return false;
      if (j > i + shift + all.right || j < i + shift - all.left) return false;
      if constexpr (Sparse) return mask_at(i / all.tile_queries, j / all.tile_keys);
      if constexpr (kSame<Mask, bool>) return mask_at(i, j);
      return true;
    }

    BC_INLINE C distance(int i, int j) const { return maximum(i + shift - j, j - i - shift); }

    // For a pair that `sees` passes. Every kernel must find the same bits. In a fused multiply-add,
    // score - peak would be the product's rounding error where the two are equal, and that of a
    // score of 1e10 overflows exp.
    BC_INLINE C score(C product, int i, int j) const {
      if constexpr (kPlain) return product;
      C x = rounded_product(product, all.scale);
      if constexpr (Softcap) x = rounded_product(all.softcap, capped(product));
      if constexpr (Alibi) x = fma(-slope, distance(i, j), x);
      if constexpr (kFloat<Mask>) x += convert<C>(mask_at(i, j));
      return x;
    }

    // d score / d (scale * product)
    BC_INLINE C slope_of_cap(C product) const {
      if constexpr (!Softcap) return 1;
      const C t = capped(product);
      return 1 - t * t;
    }

    // 0 for a dropped weight, and 1 / (1 - rate) for a kept one.
    BC_INLINE C keep(int i, int j) const {
      if constexpr (!Dropout) return 1;
      const u64 n = ((u64(batch) * all.heads + head) * all.queries.rows + i) * all.keys.rows + j;
      return unit_interval(all.random.word(n)) >= f32(all.drop_rate) ? 1 / (1 - all.drop_rate) : 0;
    }

   private:
    BC_INLINE Mask mask_at(int i, int j) const {
      return all.mask.at(batch, head, i)[j * all.mask_key_stride];
    }
    BC_INLINE C capped(C product) const { return tanh_of(product * (all.scale / all.softcap)); }
  };

  // What `score` returned, on the scale of the log-sum-exp; and exp(that - offset). Fused takes one
  // instruction for three, and serves plain scores whose offset is not large.
  BC_INLINE C natural(C score) const { return kPlain ? rounded_product(score, scale) : score; }
  template <bool Fused = false>
  BC_INLINE C weight(C score, C offset) const {
    if constexpr (Fused) return ptx::exp2_approx(score * (scale * kLog2E) - offset * kLog2E);
    return exp_approx(natural(score) - offset);
  }
  // Whether the rounding of the warp's offsets matters, given the greatest size of each lane's.
  static BC_INLINE bool is_large(C size) {
    return !kHalf<T> || __any_sync(kAllLanes, size > kLargeScore);
  }
};

}  // namespace bc
