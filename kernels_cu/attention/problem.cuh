// What prefill attention attends to: where a sequence's rows lie, and which keys a query sees.
#pragma once

#include <philox.cuh>

#include "mods.cuh"
#include "softmax.cuh"

namespace bc {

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
struct Sequences {
  const i32 *offsets, *lengths;
  i32 rows;

  struct Run {
    i32 first, length;
  };
  BC_INLINE i32 first(int batch) const {
    return offsets ? minimum(maximum(offsets[batch], 0), rows) : 0;
  }
  BC_INLINE Run of(int batch) const {
    const i32 start = first(batch);
    const i32 length = lengths ? lengths[batch] : offsets ? first(batch + 1) - start : rows;
    return {start, minimum(maximum(length, 0), rows - start)};
  }
};

// How many of a tile's pairs are seen.
enum Coverage : u8 { kNone, kSome, kAll };

// One head of one sequence.
struct Place {
  i32 batch, head, key_head;
  Sequences::Run queries, keys;
  i32 shift;
};

// Keys and values are Stored, which is T or an FP8 type.
template <class T, class Stored, class M, bool Paged, bool Dropout>
struct Attention {
  using Element = T;
  using Cached = Stored;
  using Variant = M;
  using C = Wide<T>;
  static constexpr bool kPaged = Paged, kDropout = Dropout;

  Rows<const T> q;
  Rows<const Stored> k, v;
  Sequences queries, keys;
  i32 batches, heads, group, qk_size, v_size;
  // The band: query i sees keys i + shift - left to i + shift + right, which bounds the loops. With
  // from_end, shift = keys - queries.
  i32 left, right, from_end;
  C scale, drop_rate;
  Scalar<C> v_scale;
  Rows<const C> sinks;
  RandomKey random;
  Rows<const i32> page_table;
  Divisor<i32> page_size;
  i32 pages;
  Rows<const Coverage> coverage;  // under the mask, of this kernel's [query tile][key tile]
  M mods;

  // What a score has yet to be multiplied by. A plain one stays unscaled, so that the scale folds
  // into the exponent's multiply.
  BC_INLINE C pending_scale() const { return M::kScores ? 1 : scale; }

  BC_INLINE Place place(int batch, int head) const {
    const Sequences::Run own = queries.of(batch), other = keys.of(batch);
    return {batch, head, head / group, own, other, from_end ? other.length - own.length : 0};
  }

  struct Head : Place {
    const Attention& all;

    // Row i of a tensor that is laid out as the queries are; null past the end.
    template <class U>
    BC_INLINE U* query_row(const Rows<U>& rows, int i) const {
      return i < this->queries.length ? rows.at(this->batch, this->head, this->queries.first + i)
                                      : nullptr;
    }

    // Where `count` keys from j lie, all in one page. That is -1 if they are past the end, or all
    // before the band, where pages may be gone, or if the table holds no page.
    struct InPage {
      i32 page, row;
    };
    BC_INLINE InPage page_of(int j, int count) const {
      if (j >= this->keys.length || j + count <= keys_for(0, 1).first) return {-1};
      const i32 entry = all.page_size.quotient(j), page = *all.page_table.at(this->batch, 0, entry);
      return {u32(page) < u32(all.pages) ? page : -1, j - entry * all.page_size.size};
    }

    template <class U>
    BC_INLINE U* key_row(const Rows<U>& rows, int j) const {
      if constexpr (Paged) {
        const auto [page, row] = page_of(j, 1);
        return page < 0 ? nullptr : rows.at(page, this->key_head, row);
      } else {
        return j < this->keys.length ? rows.at(this->batch, this->key_head, this->keys.first + j)
                                     : nullptr;
      }
    }

    // The keys in the band of any of `count` queries from i, and the reverse.
    struct Range {
      i32 first, end;
    };
    BC_INLINE Range keys_for(int i, int count) const {
      return band(i, count, this->queries.length, this->keys.length, this->shift - all.left,
                  this->shift + all.right);
    }
    BC_INLINE Range queries_for(int j, int count) const {
      return band(j, count, this->keys.length, this->queries.length, -this->shift - all.right,
                  all.left - this->shift);
    }

    template <bool OfKeys>
    BC_INLINE Range band_of(int first, int count) const {
      return OfKeys ? queries_for(first, count) : keys_for(first, count);
    }

    // Whether a tile lies wholly within the sequence and the band.
    BC_INLINE bool contains(int i, int rows, int j, int columns) const {
      const i32 at = i + this->shift;
      return i + rows <= this->queries.length && j + columns <= this->keys.length &&
             j + columns - 1 <= at + all.right && j >= at + rows - 1 - all.left;
    }

    BC_INLINE Coverage mask_coverage(int query_tile, int key_tile) const {
      return M::kMasks ? all.coverage.at(this->batch, this->head, query_tile)[key_tile] : kAll;
    }

    BC_INLINE C sink() const {
      return all.sinks.data ? *all.sinks.at(this->batch, this->head, 0) : lowest<C>();
    }

    // 0 for a dropped weight, and 1 / (1 - rate) for a kept one.
    BC_INLINE C keep(const Pair& at) const {
      if constexpr (!Dropout) return 1;
      const u64 row = (u64(at.batch) * all.heads + at.head) * all.queries.rows + at.query;
      const f32 drawn = unit_interval(all.random.word(row * all.keys.rows + at.key));
      return drawn >= f32(all.drop_rate) ? 1 / (1 - all.drop_rate) : 0;
    }

   private:
    static BC_INLINE Range band(int first, int count, int length, int others, int low, int high) {
      const int end = minimum(minimum(first + count, length) + high, others);
      return {maximum(first + low, 0), first < length ? end : 0};
    }
  };

  BC_INLINE Head head(const Place& at) const { return {at, *this}; }
};

}  // namespace bc
