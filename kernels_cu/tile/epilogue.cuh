// From an accumulator to memory, through a generated formula of the sums and of other operands.
//
// Each warp works alone, a chunk of 16 rows at a time, so that no barrier joins warps. Its chunks
// take Sets of buffers in turn: while one is computed, TMA loads the next and stores the last.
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
  static constexpr int kColumns = Sums::kColumns / Finish::kProducts, kFragments = kWidth / 16;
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
      : buffers_(reinterpret_cast<Buffer*>(storage.buffers[warp])), loaded_(storage.loaded[warp]) {}

  // Before the products of the rows from `top` of a task's tile: starts loading the first chunk.
  BC_INLINE void prepare(const Task& task, i32 top, const Operands&... operands) {
    const Chunk first = chunk(task, top, 0, 0);
    if (first.is_live()) start_loading(first, turn_, operands...);
  }

  BC_INLINE void finish(const Sums& sums, const Task& task, i32 top, const auto& scheduler,
                        const Operands&... operands) {
    prefetch_rest(task, top, operands...);
    BC_UNROLL for (int block = 0; block < Sums::kBlocks; ++block) {
      if (!chunk(task, top, block, 0).is_live()) break;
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
        evaluate(now, sums.values[block] + left / 2, scheduler, operands...);
        if constexpr (kLoads + kStores) ptx::fence_async_proxy();
        if constexpr (kBuffers) __syncwarp();
        (copy_out(operands, now, scheduler), ...);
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
    BC_INLINE Array<i32, 3> corner(const auto& boxes) const {
      return {kTransposed ? row : column, boxes.y(rows, kTransposed ? column : row),
              boxes.z(rows, group)};
    }
  };
  static BC_INLINE Chunk chunk(const Task& task, i32 top, int block, int left) {
    return {task.rows, task.columns, task.group, task.row + top + Mma::row(block),
            task.column + Mma::column() + left};
  }

  // A lane's 8 values of 16 x 16, in the accumulator's order. Positions outside the result read the
  // nearest one inside, and store nothing.
  struct Fragment {
    const Chunk& chunk;
    const i32 (&rows)[2];
    int left;  // within the chunk
    const typename Sums::Sum* sums;

    BC_INLINE i32 column(int i) const { return chunk.column + left + Sums::column(i); }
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
    return buffer(number, turn_).items + Buffer::template fragment_index<kTransposed>(0, f.left);
  }

  // Reads all that the chunk needs before it writes anything, so that loads are in flight together.
  BC_INLINE void evaluate(const Chunk& chunk, const typename Sums::Sum* sums, const auto& scheduler,
                          const Operands&... operands) const {
    const Task task = {chunk.group, chunk.rows};
    const i32 rows[2] = {
        scheduler.result_row(task, min(chunk.row + Sums::row(0), chunk.rows.count - 1)),
        scheduler.result_row(task, min(chunk.row + Sums::row(2), chunk.rows.count - 1))};
    auto fragment = [&](int n) { return Fragment{chunk, rows, 16 * n, sums + 8 * n}; };
    auto read_all = [&](const auto& operand) {
      Array<decltype(read(operand, fragment(0))), kFragments> all;
      BC_UNROLL for (int n = 0; n < kFragments; ++n) all[n] = read(operand, fragment(n));
      return all;
    };
    [&](const auto&... values) {
      if constexpr (kBuffers) __syncwarp();  // the buffers are read, or free
      BC_UNROLL for (int n = 0; n < kFragments; ++n) {
        Array<decltype(Formula::apply(values[n][0]...)), 8> results;
        BC_UNROLL for (int i = 0; i < 8; ++i) results[i] = Formula::apply(values[n][i]...);
        (write(operands, fragment(n), results), ...);
      }
    }(read_all(operands)...);
  }

  template <class Loaded>
  struct Packs {
    Loaded packs[8 / kVec];
    BC_INLINE auto operator[](int i) const { return packs[i / kVec][i % kVec]; }
  };

  BC_INLINE auto read(const auto& operand, const Fragment& f) const {
    if constexpr (requires { operand.template load<kVec>(f.at(0)); }) {
      Packs<decltype(operand.template load<kVec>(f.at(0)))> values;
      BC_UNROLL for (int i = 0; i < 8; i += kVec) {
        values.packs[i / kVec] = operand.template load<kVec>(f.at(i));
      }
      return values;
    } else {
      return Uniform<Nothing>();
    }
  }
  template <int K, class C>
  BC_INLINE auto read(const Product<K, C>&, const Fragment& f) const {
    Array<C, 8> values;
    BC_UNROLL for (int i = 0; i < 8; ++i) values[i] = C(f.sums[K * kColumns / 2 + i]);
    return values;
  }
  template <class T, class C, int Number, Grouping G>
  BC_INLINE auto read(const TmaInput<T, C, Number, G>&, const Fragment& f) const {
    return Loaded<C, T, 8>{
        bit_cast<Pack<T, 8>>(ptx::load_matrices<kTransposed>(matrices(Number, f)))};
  }

  template <class T, int K>
  static BC_INLINE Pack<u32, 4> pairs(const auto& results) {
    Pack<decltype(get<K>(results[0])), 8> picked;
    BC_UNROLL for (int i = 0; i < 8; ++i) picked[i] = get<K>(results[i]);
    return bit_cast<Pack<u32, 4>>(convert_pack<T>(picked));
  }

  BC_INLINE void write(const auto&, const Fragment&, const auto&) const {}
  template <class T, int K, Access A, class Strides, class Results>
  BC_INLINE void write(const Output<T, K, A, Strides>& output, const Fragment& f,
                       const Array<Results, 8>& results) const {
    BC_UNROLL for (int i = 0; i < 8; i += kVec) {
      Array<Results, kVec> some;
      BC_UNROLL for (int j = 0; j < kVec; ++j) some[j] = results[i + j];
      if (f.is_inside(i)) output.store(f.at(i), some);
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
      u16* to = buffer(Number, turn_).at(Sums::row(i), f.left + Sums::column(i));
      *reinterpret_cast<u32*>(to) = words[i / 2];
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
    const auto at = chunk.corner(output);
    ptx::store_box(output.map, at[0], at[1], at[2], &buffer(Number, turn_));
  }

  // Calls visit(input, corner, buffer's number) if the operand is loaded by TMA.
  static BC_INLINE void if_loaded(const auto&, const Chunk&, auto) {}
  template <class T, class C, int Number, Grouping G>
  static BC_INLINE void if_loaded(const TmaInput<T, C, Number, G>& input, const Chunk& chunk,
                                  auto visit) {
    visit(input.map, chunk.corner(input), Number);
  }

  // The chunk before this one is yet to be stored, so the stores of one set fewer may be pending.
  BC_INLINE void start_loading(const Chunk& chunk, u32 turn, const Operands&... operands) const {
    if constexpr (kLoads) {
      if (!ptx::elect_one()) return;
      ptx::Barrier& loaded = loaded_[turn % kSets];
      ptx::wait_for_stores<kSets - 2>();
      loaded.arrive_expecting(kLoads * sizeof(Buffer));
      auto load = [&](const ptx::TensorMap& map, Array<i32, 3> at, int number) {
        ptx::load_box(&buffer(number, turn), map, at[0], at[1], at[2], loaded);
      };
      (if_loaded(operands, chunk, load), ...);
    }
  }

  // One chunk in flight is too little to cover the latency of memory, but enough for that of L2.
  BC_INLINE void prefetch_rest(const Task& task, i32 top, const Operands&... operands) const {
    if constexpr (kLoads) {
      constexpr int kAcross = kColumns / kWidth;
      auto prefetch = [](const ptx::TensorMap& map, Array<i32, 3> at, int) {
        ptx::prefetch_box(map, at[0], at[1], at[2]);
      };
      if (!ptx::elect_one()) return;
      _Pragma("unroll 1") for (int n = 2; n < Sums::kBlocks * kAcross; ++n) {
        (if_loaded(operands, chunk(task, top, n / kAcross, n % kAcross * kWidth), prefetch), ...);
      }
    }
  }

  Buffer* buffers_;
  ptx::Barrier* loaded_;
  u32 turn_ = 0;
};

}  // namespace bc::tile
