// From an accumulator to memory, through a generated formula of the sums and of other operands.
//
// Each warp works alone, a chunk of 16 rows at a time, so that no barrier joins warps. Its chunks
// take Sets of buffers in turn: while one is computed, TMA loads the next and stores the last.
// Nothing is prefetched further ahead, since such bursts starve the mainloop of L2's bandwidth.
#pragma once

#include <math.cuh>
#include <ptx/roles.cuh>

#include "epilogue_operands.cuh"

namespace bc::tile {

// The accumulator holds Products side by side. Plain operands move Vec columns at a time, and a
// chunk has Width. If Transposed, the lines of staged operands run down the accumulator's columns.
template <class I, int Products, int Vec, int Width, int Sets, bool Transposed>
struct Finish {
  using Index = I;
  static constexpr int kProducts = Products, kVec = Vec, kWidth = Width, kSets = Sets;
  static constexpr bool kTransposed = Transposed;
};

constexpr int most(auto... counts) {
  int found = 0;
  ((found = counts > found ? counts : found), ...);
  return found;
}

template <class Formula, class Finish, class Mma, class... Operands>
class Epilogue {
  using Sums = typename Mma::Sums;
  using At = Array<typename Finish::Index, 3>;
  static constexpr bool kTransposed = Finish::kTransposed;
  static constexpr int kVec = Finish::kVec, kWidth = Finish::kWidth, kSets = Finish::kSets;
  static constexpr int kColumns = Sums::kColumns / Finish::kProducts;
  static constexpr int kBuffers = most(Staging<Operands>::kBuffers...);
  static constexpr int kLoads = (Staging<Operands>::kLoads + ...);
  static constexpr int kStores = (Staging<Operands>::kStores + ...);
  static_assert(kColumns % kWidth == 0);
  using Buffer =
      If<kTransposed, SharedTile<u16, kWidth, 16, 32>, SharedTile<u16, 16, kWidth, 2 * kWidth>>;

 public:
  template <int Warps>
  struct Storage {
    If<kBuffers != 0, Buffer, Nothing> buffers[Warps][kSets][most(kBuffers, 1)];
    ptx::Barrier loaded[Warps][kSets];

    // One thread calls it.
    BC_INLINE void init() {
      for (int i = 0; i < Warps * kSets && kLoads; ++i) loaded[i / kSets][i % kSets].init(1);
    }
  };

  template <int Warps>
  BC_INLINE Epilogue(Storage<Warps>& storage, u32 warp)
      : buffers_(reinterpret_cast<Buffer*>(storage.buffers[warp])),
        loaded_(storage.loaded[warp]),
        warp_(warp) {}

  // Before the products of the rows from `top` of a task's tile: starts loading the first chunk,
  // and the operands that are vectors. It gives what `finish` needs of those.
  BC_INLINE auto prepare(const Task& task, i32 top, const auto& scheduler,
                         const Operands&... operands) {
    if constexpr (kLoads) {
      const Chunk first = chunk(uniform(task), top, 0, 0);
      if (first.is_live()) start_loading(first, turn_, operands...);
    }
    return [](auto... held) {
      return [=](auto use) { use(held...); };
    }(hold(operands, task, top, scheduler)...);
  }

  BC_INLINE void finish(const Sums& sums, const auto& prepared, const Task& task, i32 top,
                        const auto& scheduler, const Operands&... operands) {
    BC_UNROLL for (int block = 0; block < Sums::kBlocks; ++block) {
      if (!chunk(task, top, block, 0).is_live()) break;
      const Array<i32, 2> rows = own_rows(chunk(task, top, block, 0), scheduler);
      BC_UNROLL for (int left = 0; left < kColumns; left += kWidth) {
        const bool wraps = left + kWidth == kColumns;
        const Chunk now = chunk(task, top, block, left);
        const Chunk next = chunk(task, top, block + wraps, wraps ? 0 : left + kWidth);
        if constexpr (kLoads) {
          if (block + wraps < Sums::kBlocks && next.is_live())
            start_loading(next, turn_ + 1, operands...);
          loaded_[turn_ % kSets].wait(turn_ / kSets);
        } else if constexpr (kStores) {
          if (ptx::elect_one()) ptx::wait_for_stores<kSets - 1>();
        }
        BC_UNROLL for (int within = 0; within < kWidth; within += 16) {
          const Fragment f = {now, rows, block, left + within, sums.values[block]};
          prepared([&](const auto&... held) {
            const auto results = evaluate(read(operands, held, f)...);
            if constexpr (kBuffers) __syncwarp();  // its place in the buffers is read, or free
            (write(operands, f, results), ...);
          });
        }
        if constexpr (kLoads + kStores) ptx::fence_async_proxy();
        if constexpr (kBuffers) __syncwarp();
        (copy_out(operands, now, scheduler), ...);
        if ((left + kWidth) % kStrip == 0) (end_strip(operands, now, rows), ...);
        if constexpr (kStores) {
          if (ptx::elect_one()) (store_out(operands, now), ...), ptx::commit_stores();
        }
        ++turn_;
      }
    }
  }

  // Before the warp exits.
  BC_INLINE void drain() {
    if constexpr (kStores) {
      if (ptx::elect_one()) ptx::wait_for_stores<0>();
    }
  }

 private:
  struct Chunk {
    Span rows;
    i32 columns, group, row, column;

    BC_INLINE bool is_live() const { return row < rows.count; }
    BC_INLINE ptx::Corner corner(const auto& boxes) const {
      return boxes.corner(kTransposed ? row : column, kTransposed ? column : row, rows, group);
    }
  };
  BC_INLINE Chunk chunk(const Task& task, i32 top, int block, int left) const {
    return {task.rows, task.columns, task.group, task.row + top + Mma::row(block, warp_ % 4),
            task.column + Mma::column(warp_ % 4) + left};
  }

  // Positions outside the result read the nearest one inside, and store nothing.
  static BC_INLINE Array<i32, 2> own_rows(const Chunk& chunk, const auto& scheduler) {
    auto of = [&](int i) {
      const i32 row = min(chunk.row + Sums::row(i), chunk.rows.count - 1);
      return scheduler.result_row({chunk.group, chunk.rows}, row);
    };
    return {of(0), of(2)};
  }

  // A lane's 8 values of 16 x 16, in the accumulator's order.
  struct Fragment {
    const Chunk& chunk;
    Array<i32, 2> rows;
    int block, left;                 // among the warp's sums
    const typename Sums::Sum* sums;  // of the block

    BC_INLINE i32 column(int i) const { return chunk.column + left % kWidth + Sums::column(i); }
    BC_INLINE At at(int i) const {
      return {min(column(i), chunk.columns - kVec), rows[i / 2 % 2], chunk.group};
    }
    BC_INLINE bool is_inside(int i) const {
      return column(i) < chunk.columns && chunk.row + Sums::row(i) < chunk.rows.count;
    }
  };

  BC_INLINE Buffer& buffer(int number, u32 turn) const {
    return buffers_[turn % kSets * kBuffers + number];
  }
  BC_INLINE u16* matrices(int number, const Fragment& f) const {
    const u32 index = Buffer::template fragment_index<kTransposed>(0, f.left % kWidth);
    return buffer(number, turn_).items + index;
  }

  // Count values, loaded kVec at a time from at(i).
  template <class Loaded, int Count>
  struct Packs {
    Loaded packs[Count / kVec];
    BC_INLINE auto operator[](int i) const { return packs[i / kVec][i % kVec]; }
  };
  template <int Count>
  static BC_INLINE auto load_packs(const auto& operand, auto at) {
    Packs<decltype(operand.template load<kVec>(at(0))), Count> values;
    BC_UNROLL for (int i = 0; i < Count; i += kVec) {
      values.packs[i / kVec] = operand.template load<kVec>(at(i));
    }
    return values;
  }

  // Vectors wait in registers. A lane holds its own rows, or two of every 64 columns.
  BC_INLINE Nothing hold(const auto&, const Task&, i32, const auto&) const { return {}; }
  template <class Operand>
  BC_INLINE auto hold(const PerRow<Operand>& vector, const Task& task, i32 top,
                      const auto& scheduler) const {
    Array<decltype(vector.operand.template load<1>(At())), 2 * Sums::kBlocks> held;
    BC_UNROLL for (int i = 0; i < 2 * Sums::kBlocks; ++i) {
      const i32 row = own_rows(chunk(task, top, i / 2, 0), scheduler)[i % 2];
      held[i] = vector.operand.template load<1>({0, row, task.group});
    }
    return held;
  }
  template <class Operand>
  BC_INLINE auto hold(const PerColumn<Operand>& vector, const Task& task, i32 top,
                      const auto&) const {
    auto pair = [&](int left) {
      const i32 first = chunk(task, top, 0, left).column + threadIdx.x % kWarp * 2;
      return load_packs<2>(vector.operand, [&](int i) {
        return At{min(first + i, task.columns - kVec), 0, task.group};
      });
    };
    Array<decltype(pair(0)), ceil_div(kColumns, 64)> held;
    BC_UNROLL for (int left = 0; left < kColumns; left += 64) held[left / 64] = pair(left);
    return held;
  }

  // An operand's 8 values of a fragment.
  BC_INLINE auto read(const auto& operand, Nothing, const Fragment& f) const {
    if constexpr (requires { operand.template load<kVec>(At()); })
      return load_packs<8>(operand, [&](int i) { return f.at(i); });
    else
      return Uniform<Nothing>();
  }
  template <class Operand, class Loaded, int Count>
  BC_INLINE auto read(const PerRow<Operand>&, const Array<Loaded, Count>& held,
                      const Fragment& f) const {
    Array<decltype(held[0][0]), 8> values;
    BC_UNROLL for (int i = 0; i < 8; ++i) values[i] = held[2 * f.block + i / 2 % 2][0];
    return values;
  }
  template <class Operand, class Pair, int Count>
  BC_INLINE auto read(const PerColumn<Operand>&, const Array<Pair, Count>& held,
                      const Fragment& f) const {
    const int lane = f.left % 64 / 2 + threadIdx.x % 4;
    const Pair pairs[2] = {shuffle(held[f.left / 64], lane), shuffle(held[f.left / 64], lane + 4)};
    Array<decltype(pairs[0][0]), 8> values;
    BC_UNROLL for (int i = 0; i < 8; ++i) values[i] = pairs[i / 4][i % 2];
    return values;
  }
  template <int K, class C>
  BC_INLINE auto read(const Product<K, C>&, Nothing, const Fragment& f) const {
    Array<C, 8> values;
    BC_UNROLL for (int i = 0; i < 8; ++i) values[i] = C(f.sums[(K * kColumns + f.left) / 2 + i]);
    return values;
  }
  // Of each 8 columns, lane c of a quad has c and c + 4, and needs 2c and 2c + 1. It first gets the
  // even one of those if c < 2, and else the odd one.
  template <int K, class C>
  BC_INLINE auto read(const InterleavedProduct<K, C>&, Nothing, const Fragment& f) const {
    const u32 c = threadIdx.x % 4, from = threadIdx.x % kWarp - c + c % 2 * 2 + c / 2;
    Array<C, 8> values;
    BC_UNROLL for (int i = 0; i < 8; i += 2) {
      const int at = f.left + i / 4 * 8 + i % 4 + K;
      // Sums that only shuffles read would be kept as integers, and copied around each wgmma.
      const auto low = f.sums[at] + 0, high = f.sums[at + 4] + 0;
      const C first = shuffle(c % 2 ? high : low, from);
      const C second = shuffle(c % 2 ? low : high, from ^ 1);
      values[i] = c < 2 ? first : second, values[i + 1] = c < 2 ? second : first;
    }
    return values;
  }
  template <class T, class C, int Number, Grouping G>
  BC_INLINE auto read(const TmaInput<T, C, Number, G>&, Nothing, const Fragment& f) const {
    const Pack<u32, 4> words = ptx::load_matrices<kTransposed>(matrices(Number, f));
    return Loaded<C, T, 8>{bit_cast<Pack<T, 8>>(words)};
  }

  static BC_INLINE auto evaluate(const auto&... values) {
    Array<decltype(Formula::apply(values[0]...)), 8> results;
    BC_UNROLL for (int i = 0; i < 8; ++i) results[i] = Formula::apply(values[i]...);
    return results;
  }

  template <class T, int K>
  static BC_INLINE Pack<u32, 4> pairs(const auto& results) {
    Pack<decltype(get<K>(results[0])), 8> picked;
    BC_UNROLL for (int i = 0; i < 8; ++i) picked[i] = get<K>(results[i]);
    return bit_cast<Pack<u32, 4>>(convert_pack<T>(picked));
  }

  template <class Operand, class Results>
  BC_INLINE void write(const Operand& operand, const Fragment& f,
                       const Array<Results, 8>& results) const {
    BC_UNROLL for (int i = 0; i < 8; i += kVec) {
      Array<Results, kVec> some;
      BC_UNROLL for (int j = 0; j < kVec; ++j) some[j] = results[i + j];
      if (f.is_inside(i)) operand.store(f.at(i), some);
    }
  }
  template <class T, int K, int Number, Grouping G, class Results>
  BC_INLINE void write(const TmaOutput<T, K, Number, G>&, const Fragment& f,
                       const Array<Results, 8>& results) const {
    ptx::store_matrices<kTransposed>(matrices(Number, f), pairs<T, K>(results));
  }
  template <class T, int K, int Number, class Results>
  BC_INLINE void write(const CopiedOutput<T, K, Number>&, const Fragment& f,
                       const Array<Results, 8>& results) const {
    const Pack<u32, 4> words = pairs<T, K>(results);
    BC_UNROLL for (int i = 0; i < 8; i += 2) {
      u16* to = buffer(Number, turn_).at(Sums::row(i), f.left % kWidth + Sums::column(i));
      *reinterpret_cast<u32*>(to) = words[i / 2];
    }
  }

  template <int K, class Results>
  BC_INLINE void write(const StripSums<K>&, const Fragment& f,
                       const Array<Results, 8>& results) const {
    BC_UNROLL for (int i = 0; i < 8; ++i) {
      if (f.column(i / kVec * kVec) < f.chunk.columns) strip_[i / 2 % 2] += get<K>(results[i]);
    }
  }

  BC_INLINE void end_strip(const auto&, const Chunk&, const auto&) const {}
  template <int K>
  BC_INLINE void end_strip(const StripSums<K>& sums, const Chunk& chunk,
                           const Array<i32, 2>& rows) const {
    static_assert(kColumns % kStrip == 0 && !kTransposed);
    const u32 strip = u32(chunk.column) / kStrip;
    const bool stores = threadIdx.x % 4 == 0 && strip * kStrip < chunk.columns;
    BC_UNROLL for (int i = 0; i < 2; ++i) {
      f32 sum = strip_[i] + shuffle_xor(strip_[i], 1);
      sum += shuffle_xor(sum, 2), strip_[i] = 0;
      if (stores && chunk.row + Sums::row(2 * i) < chunk.rows.count)
        sums.data[strip * sums.stride + rows[i]] = sum;
    }
  }

  BC_INLINE void copy_out(const auto&, const Chunk&, const auto&) const {}
  template <class T, int K, int Number>
  BC_INLINE void copy_out(const CopiedOutput<T, K, Number>& output, const Chunk& chunk,
                          const auto& scheduler) const {
    static_assert(!kTransposed);
    constexpr int kLanes = kWidth / 8;
    const i32 left = threadIdx.x % kLanes * 8;
    T* first = output.data + chunk.group * output.group_stride + chunk.column + left;
    BC_UNROLL for (int i = 0; i < 16; i += kWarp / kLanes) {
      const i32 line = i + threadIdx.x % kWarp / kLanes;
      if (chunk.row + line >= chunk.rows.count || chunk.column + left >= chunk.columns) continue;
      const i32 row = scheduler.result_row({chunk.group, chunk.rows}, chunk.row + line);
      store(reinterpret_cast<u16*>(first + row * output.stride),
            load<8>(buffer(Number, turn_).at(line, left)));
    }
  }

  BC_INLINE void store_out(const auto&, const Chunk&) const {}
  template <class T, int K, int Number, Grouping G>
  BC_INLINE void store_out(const TmaOutput<T, K, Number, G>& output, const Chunk& chunk) const {
    ptx::store_box(output.map, chunk.corner(output), &buffer(Number, turn_));
  }

  BC_INLINE void load_in(const auto&, const Chunk&, u32) const {}
  template <class T, class C, int Number, Grouping G>
  BC_INLINE void load_in(const TmaInput<T, C, Number, G>& input, const Chunk& chunk,
                         u32 turn) const {
    ptx::load_box(&buffer(Number, turn), input.map, chunk.corner(input), loaded_[turn % kSets]);
  }

  // The chunk before this one is yet to be stored, so the stores of one set fewer may be pending.
  BC_INLINE void start_loading(const Chunk& chunk, u32 turn, const Operands&... operands) const {
    if constexpr (kLoads) {
      if (!ptx::elect_one()) return;
      ptx::wait_for_stores<kSets - 2>();
      loaded_[turn % kSets].arrive_expecting(kLoads * sizeof(Buffer));
      (load_in(operands, chunk, turn), ...);
    }
  }

  Buffer* buffers_;
  ptx::Barrier* loaded_;
  u32 warp_, turn_ = 0;
  mutable f32 strip_[2] = {};  // of a lane's two rows, for a StripSums
};

}  // namespace bc::tile
