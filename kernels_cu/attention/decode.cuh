// What the kernels of decode attention share: where queries, keys and results lie, and the
// arithmetic between the products.
//
// The queries that share a key head, token after token, are the rows of tensor-core tiles, so keys
// are read once for them all. A worker of splits.cuh is a row of the grid, with a block for each
// such tile of each key head. These advance together, so the heads of a page are read at about the
// same time.
#pragma once

#include <ptx/global.cuh>
#include <ptx/overlap.cuh>

#include "problem.cuh"
#include "splits.cuh"

namespace bc {

template <class T, class Stored, class Length, class Page, class Sink, bool Invariant>
struct Decode {
  using Element = T;
  using PageNumber = Page;
  using Softmax = OnlineSoftmax<T>;

  Rows<const T> q;  // [batch][head][token]
  Rows<const Stored> k, v;
  T* output;  // (batch, tokens, heads, output_size)
  Splits splits;
  const Length* lengths;  // null: all of `capacity`
  const Sink* sinks;      // or null
  i64 length_stride, sink_stride;
  Rows<const Page> page_table;  // null: a sequence's keys are its batch entry's rows
  Divisor<i32> page_size, group, blocks_of_group;
  Shares<Invariant> shares;
  i32 pages, capacity, tokens, heads;
  i32 window;  // the most keys that a token sees
  i32 early_keys, q_size, k_size, v_size, output_size;
  f32 scale, softcap;
  Scalar<f32> k_scale, v_scale;
  Fault bad_page, bad_length;

  // Some rows of one key head, from `first` on.
  struct Queries {
    i32 key_head, first;
    BC_INLINE Queries operator+(int rows) const { return {key_head, first + rows}; }
  };
  struct Query {
    i32 token, head;
  };

  BC_INLINE Queries queries_of_block(int rows) const {
    const i32 unit = blockIdx.x, key_head = blocks_of_group.quotient(unit);
    return {key_head, (unit - key_head * blocks_of_group.size) * rows};
  }
  // The first of `rows`. Past the group's last, its token is `tokens` or more.
  BC_INLINE Query query(Queries rows) const {
    const i32 token = group.quotient(rows.first);
    return {token, rows.first + (rows.key_head - token) * group.size};
  }
  BC_INLINE const T* query_row(const Part& part, Queries rows) const {
    const auto [token, head] = query(rows);
    return token < tokens ? q.at(part.b, head, token) : nullptr;
  }

  // A Guess may be made while the length is still being written, so it must leave nothing in L1.
  // `volatile` would spread through the ?: to `capacity`, and such a read of a parameter faults.
  template <int Step, bool Guess = false>
  BC_INLINE void each_part(auto visit) const {
    auto keys_of = [&](int b) -> SeenKeys {
      const Length* stored = lengths + b * length_stride;
      i64 length = !lengths ? capacity : Guess ? ptx::load_from_l2(stored) : *stored;
      if (u64(length) > u64(capacity)) {
        if (!Guess) bad_length.raise(length);
        length = -1;
      }
      return {i32(maximum(length - (tokens - 1) - window, i64(0))), i32(length)};
    };
    shares.template each_part<Step>(blockIdx.y, keys_of, visit);
  }

  // It stays as it is stored: widening it would wait for the load.
  BC_INLINE Page page_of(const Part& part, i32 key) const {
    if (!page_table.data || key >= part.end) return part.b;
    return *page_table.at(part.b, 0, page_size.quotient(key));
  }
  BC_INLINE i32 row_in_page(i32 key) const {
    return key - page_size.quotient(key) * page_size.size;
  }
  // Whether a key may be read. One on a bad page is `lost`.
  BC_INLINE bool holds(const Part& part, i32 key, Page page, bool& lost) const {
    const bool known = u64(page) < u64(pages);
    if (key < part.end && !known) bad_page.raise(page), lost = true;
    return key < part.end && known;
  }

  // The softmax of a warp's 16 rows over one part.
  class Weigher {
   public:
    BC_INLINE Weigher(const Decode& d, const Part& part, Queries rows)
        : d_(d), scale_(d.scale * *d.k_scale) {
      BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
        const i32 own = part.length - d.tokens + d.query(rows + row_of(slot)).token;
        ahead_[slot] = minimum(own, part.length - 1) - part.begin - threadIdx.x % 4 * 2;
      }
    }

    // Turns the products with the next tile of keys into weights, and returns what the earlier sums
    // must be multiplied by. The scale may have any sign, so it comes before the softmax.
    template <class S>
    BC_INLINE auto weigh(S& s) {
      f32 by = scale_;
      if (d_.softcap) {
        const f32 inner = scale_ / d_.softcap;
        S::each(
            [&](int slot, int n, int i) { s.at(slot, n, i) = ::tanhf(s.at(slot, n, i) * inner); });
        by = d_.softcap;
      }
      S::each([&](int slot, int n, int i) {
        s.at(slot, n, i) = rounded_product(s.at(slot, n, i), by);
      });
      auto sees = [&](int slot, int column) { return u32(ahead_[slot] - column) < u32(d_.window); };
      constexpr int kLast = S::kColumns - 7;
      if (!__all_sync(kAllLanes, sees(0, 0) & sees(0, kLast) & sees(1, 0) & sees(1, kLast))) {
        S::each([&](int slot, int n, int i) {
          if (!sees(slot, 8 * n + i)) s.at(slot, n, i) = lowest<f32>();
        });
      }
      BC_UNROLL for (i32& ahead : ahead_) ahead -= S::kColumns;
      return softmax_.absorb(s, 1);
    }

    // Returns the factors of the sums, and leaves what the merge needs if this warp `reports`. A
    // sequence's first part takes the sinks.
    BC_INLINE auto close(const Part& part, Queries rows, bool lost, bool reports) {
      const Decode& d = d_;
      if (__any_sync(kAllLanes, lost || part.length < 0))
        softmax_.total[0] = softmax_.total[1] = Fault::poison();
      if (reports && part.parts && !rows.key_head && !rows.first && threadIdx.x % kWarp == 0)
        d.splits.slots[part.b] = {{part.slot, part.parts}};
      typename Softmax::PerRow factors;
      BC_UNROLL for (int slot = 0; slot < 2; ++slot) {
        const Query at = d.query(rows + row_of(slot));
        const bool sunk = d.sinks && part.parts;
        const auto row = softmax_.finish(
            slot, sunk ? convert<f32>(d.sinks[at.head * d.sink_stride]) : lowest<f32>());
        factors[slot] = row.factor * *d.v_scale * (part.whole() ? 1 : row.mass);
        if (reports && !part.whole() && at.token < d.tokens && threadIdx.x % 4 == 0)
          d.splits.statistics[d.result_row(part.slot, at)] = {{row.lse, row.mass}};
      }
      return factors;
    }

   private:
    static BC_INLINE int row_of(int slot) { return 8 * slot + threadIdx.x % kWarp / 4; }

    const Decode& d_;
    f32 scale_;
    i32 ahead_[2];  // how far a row's own key lies after the lane's first of the next tile
    Softmax softmax_;
  };

  // Calls write(columns, row_at) for the part's results, from `column` on.
  BC_INLINE void deliver(const Part& part, Queries rows, int column, auto write) const {
    auto write_to = [&](auto* results, i32 entry) {
      write(output_size - column, [&](int r) {
        const Query at = query(rows + r);
        return at.token < tokens ? results + result_row(entry, at) * output_size + column : nullptr;
      });
    };
    part.whole() ? write_to(output, part.b) : write_to(splits.outputs, part.slot);
  }

  BC_INLINE i64 result_row(i64 entry, Query at) const {
    return (entry * tokens + at.token) * heads + at.head;
  }
};

}  // namespace bc
