// Attention of one query a sequence, which is bound by reading the keys and values once.
//
// The query heads that share a key head are the rows of a tensor-core tile. All sequences' key
// tiles are laid end to end, and each worker takes an equal share of them; as the shares are worked
// out here from the lengths, one launch stays balanced for any ragged batch. A worker is a block
// for each key head. These advance together, so the heads of a page are read at about the same
// time. A sequence that falls to several workers is finished by merge_splits.
#include <block_scan.cuh>
#include <ptx/global.cuh>
#include <ptx/overlap.cuh>
#include <shape.cuh>

#include "fp8_products.cuh"
#include "problem.cuh"

namespace bc {

// A warp takes 16 of the block's query heads and one of the Parts of the value's columns. With
// Latent, the values are the keys' first columns.
template <class T, class Stored, int RowTiles, int Parts, int Step, int Stages, int QkSize,
          int VSize, bool Latent>
struct DecodeTiling {
  using Element = T;
  using Cached = Stored;
  static constexpr int kThreads = RowTiles * Parts * kWarp, kRows = 16 * RowTiles;
  static constexpr int kStep = Step, kStages = Stages, kParts = Parts, kColumns = VSize / Parts;
  static constexpr bool kLatent = Latent, kWidens = kHalf<T> && !kSame<T, Stored>;

  template <int Size>
  using Keys = tile::FastestTile<kHalf<T>, Stored, Step, Size>;
  struct Apart {
    Keys<QkSize> k;
    Keys<VSize> v;
  };
  union Together {
    Keys<QkSize> k, v;
  };

  struct Shared {
    tile::PaddedTile<T, kRows, QkSize> q;
    If<Latent, Together, Apart> stages[Stages];
  };
};

// The states of split sequences. Worker w leaves its part of sequence b in slot b + w, which is its
// own because both only rise along the tiles.
struct Splits {
  f32* outputs;         // (slots, heads, value size), not yet divided by the total
  Pack<f32, 2>* sums;   // (slots, heads): the peak, to base 2, and the weights' total beside it
  Pack<i32, 2>* slots;  // of each sequence: the first, and how many
};

template <class T, class Stored, class Length, class Page>
struct Decode {
  using PageNumber = Page;

  Rows<const T> q;  // [batch][head]
  Rows<const Stored> k, v;
  T* output;
  Splits splits;
  const Length* lengths;  // null: all of `capacity`
  i64 length_stride;
  Rows<const Page> page_table;  // null: a sequence's keys are its batch entry's rows
  Divisor<i32> page_size;
  i32 pages, capacity, window, batch, heads, group, blocks_of_group, workers, least_share;
  i32 early_keys, q_size, k_size, v_size, output_size;
  f32 scale, softcap;
  Scalar<f32> k_scale, v_scale;
  Fault bad_page, bad_length;

  struct Keys {
    i32 begin, end;
    // A sequence with no keys still has a tile, so that some worker writes its zeros. A bad length
    // gives an `end` of -1, and NaN.
    BC_INLINE i64 tiles(int step) const { return end > begin ? ceil_div(end - begin, step) : 1; }
  };

  // A Guess may be made while the length is still being written, so it must leave nothing in L1.
  // `volatile` would spread through the ?: to `capacity`, and such a read of a parameter faults.
  template <bool Guess>
  BC_INLINE Keys keys_of(int b) const {
    const Length* stored = lengths + b * length_stride;
    i64 length = !lengths ? capacity : Guess ? ptx::load_from_l2(stored) : *stored;
    if (u64(length) > u64(capacity)) {
      if (!Guess) bad_length.raise(length);
      length = -1;
    }
    return {length > window ? i32(length) - window : 0, i32(length)};
  }
};

// Attends to keys `begin` to `end` of sequence b, and writes the output or, if `slot` is not
// negative, that slot's state.
template <class L, class D>
BC_INLINE void attend(const D& d, int unit, int b, i32 begin, i32 end, i32 slot) {
  using Scores = tile::WarpSums<f32, 16, L::kStep>;
  auto& tiles = *ptx::dynamic_shared<typename L::Shared>();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int key_head = unit / d.blocks_of_group, skipped = unit % d.blocks_of_group * L::kRows;
  const int first_head = key_head * d.group + skipped, heads = d.group - skipped;
  const int first_row = warp / L::kParts * 16, first_column = warp % L::kParts * L::kColumns;

  // Lane r looks up key r of a tile. It does so a tile early, so that no copy waits for its page.
  i32 next = begin + lane % L::kStep;
  auto look_up = [&]() -> typename D::PageNumber {
    if (!d.page_table.data || next >= end) return b;
    return *d.page_table.at(b, 0, d.page_size.quotient(next));
  };
  auto page = look_up();  // as it is stored: widening it would wait for the load
  bool lost = end < 0;
  auto fetch = [&](auto& stage) {
    if (next - lane % L::kStep < end) {
      const bool known = u64(page) < u64(d.pages), live = next < end && known;
      if (next < end && !known) d.bad_page.raise(page), lost = true;
      const i32 row = next - d.page_size.quotient(next) * d.page_size.size;
      const auto *k = live ? d.k.at(page, key_head, row) : nullptr,
                 *v = live ? d.v.at(page, key_head, row) : nullptr;
      next += L::kStep;
      page = look_up();
      tile::fetch_rows<L::kThreads>(stage.k, d.k_size, [&](int r) { return shuffle(k, r); });
      if constexpr (!L::kLatent)
        tile::fetch_rows<L::kThreads>(stage.v, d.v_size, [&](int r) { return shuffle(v, r); });
    }
    ptx::commit_copies();
  };

  __syncthreads();  // the sequence before this one is done with the tiles
  if (begin < end) {
    tile::fetch_rows<L::kThreads>(tiles.q, d.q_size, [&](int r) {
      return r < heads ? d.q.at(b, first_head + r, 0) : nullptr;
    });
  }
  _Pragma("unroll 1") for (int s = 0; s < L::kStages - 1; ++s) fetch(tiles.stages[s]);

  const f32 scale = d.scale * *d.k_scale;
  tile::WarpSums<f32, 16, L::kColumns> sums{};
  f32 peak[2] = {lowest<f32>(), lowest<f32>()}, total[2] = {};
  for (int j = begin, s = 0; j < end; j += L::kStep, s = s + 1 == L::kStages ? 0 : s + 1) {
    ptx::wait_for_copies<L::kStages - 2>();
    __syncthreads();
    fetch(tiles.stages[s ? s - 1 : L::kStages - 1]);
    const auto& stage = tiles.stages[s];

    Scores scores{};
    if constexpr (L::kWidens)
      add_fp8_product_transposed(scores, tiles.q, first_row, stage.k);
    else
      add_product_transposed(scores, tiles.q, first_row, stage.k);
    if (d.softcap) {
      Scores::each([&](int row, int n, int i) {
        f32& x = scores.at(row, n, i);
        x = d.softcap * ::tanhf(x * (scale / d.softcap));
      });
    }
    const f32 to_base_2 = d.softcap ? kLog2E : scale * kLog2E;
    f32 shrink[2];
    BC_UNROLL for (int row = 0; row < 2; ++row) {
      const f32 before = peak[row];
      BC_UNROLL for (int n = 0; n < 2 * Scores::kPairs; ++n) {
        f32& x = scores.at(row, n / 2, n % 2);
        x = j + Scores::pair_column(n / 2) + n % 2 < end ? rounded_product(x, to_base_2)
                                                         : lowest<f32>();
        peak[row] = fmax(peak[row], x);
      }
      peak[row] = warp_reduce(peak[row], [](f32 x, f32 y) { return fmax(x, y); }, 4);
      const f32 offset = peak[row] == lowest<f32>() ? 0 : peak[row];
      total[row] *= shrink[row] = ptx::exp2_approx(before - offset);
      BC_UNROLL for (int n = 0; n < 2 * Scores::kPairs; ++n) {
        f32& x = scores.at(row, n / 2, n % 2);
        total[row] += x = ptx::exp2_approx(x - offset);
      }
    }
    if (__any_sync(kAllLanes, shrink[0] != 1 || shrink[1] != 1))  // a peak seldom rises
      sums.each([&](int row, int n, int i) { sums.at(row, n, i) *= shrink[row]; });
    if constexpr (L::kWidens)
      add_fp8_product(sums, scores, stage.v, first_column);
    else
      add_product(sums, scores, stage.v, first_column);
  }

  const i64 first = i64(slot < 0 ? b : slot) * d.heads + first_head + first_row;
  auto write = [&](auto* to) {
    auto row_at = [&](int r) {
      return first_row + r < heads ? to + (first + r) * d.output_size + first_column : nullptr;
    };
    auto scale = [&](int row) {
      return slot >= 0 ? *d.v_scale : total[row] == 0 ? 0 : *d.v_scale / total[row];
    };
    if constexpr (L::kWidens)
      write_fp8_sums(sums, d.output_size - first_column, row_at, scale);
    else
      sums.write(d.output_size - first_column, row_at, scale);
  };
  if (__any_sync(kAllLanes, lost)) total[0] = total[1] = Fault::poison();
  BC_UNROLL for (int row = 0; row < 2; ++row) {
    total[row] = warp_reduce(total[row], Plus(), 4);
    if (slot >= 0 && !first_column && lane % 4 == 0 && first_row + Scores::slot_row(row) < heads)
      d.splits.sums[first + Scores::slot_row(row)] = {{peak[row], total[row]}};
  }
  slot < 0 ? write(d.output) : write(d.splits.outputs);
}

// Calls visit(b, begin, end, slots) for the worker's part of each sequence, until it returns
// false. `slots` counts the sequence's parts if this is the first, and is 0 otherwise.
template <class L, bool Guess, class D>
BC_INLINE void each_part(const D& d, int worker, auto visit) {
  const int lane = threadIdx.x % kWarp;
  i64 all = 0;
  for (int b = lane; b < d.batch; b += kWarp) all += d.template keys_of<Guess>(b).tiles(L::kStep);
  const i64 share = maximum(ceil_div<i64>(warp_reduce(all, Plus()), d.workers), i64(d.least_share));
  const i64 low = worker * share, high = low + share;

  // Each lane places one of 32 sequences among the tiles; those within the share then take turns.
  i64 passed = 0;
  for (int batch = 0; batch < d.batch && passed < high; batch += kWarp) {
    const bool live = batch + lane < d.batch;
    const auto own = live ? d.template keys_of<Guess>(batch + lane) : typename D::Keys{};
    const auto placed = warp_scan(live ? own.tiles(L::kStep) : 0, i64(0), Plus());
    const i64 start = passed + placed.before;
    passed += placed.total;
    u32 turns = __ballot_sync(kAllLanes, live && start < high && start + own.tiles(L::kStep) > low);
    for (; turns; turns &= turns - 1) {
      const int holder = __ffs(turns) - 1, b = batch + holder;
      const auto keys = shuffle(own, holder);
      const i64 first = shuffle(start, holder), last = first + keys.tiles(L::kStep) - 1;
      const i32 begin = keys.begin + (first < low ? (low - first) * L::kStep : 0);
      const i32 end = last < high ? keys.end : keys.begin + (high - first) * L::kStep;
      const i32 slots = first >= low ? i32(last / share) - worker + 1 : 0;
      if (!visit(b, begin, end, slots)) return;
    }
  }
}

template <class L, class D>
BC_INLINE void prefetch_keys(const D& d, int key_head, int b, i32 begin, i32 end) {
  for (i32 j = begin + threadIdx.x; j < end; j += L::kThreads) {
    const i32 entry = d.page_size.quotient(j), row = j - entry * d.page_size.size;
    const i64 page = d.page_table.data ? ptx::load_from_l2(d.page_table.at(b, 0, entry)) : b;
    auto prefetch = [&](const auto& rows, int size) {
      for (int c = 0; c < size; c += 128 / sizeof *rows.data)
        ptx::prefetch(rows.at(page, key_head, row) + c);
    };
    if (u64(page) >= u64(d.pages)) continue;
    prefetch(d.k, d.k_size);
    if constexpr (!L::kLatent) prefetch(d.v, d.v_size);
  }
}

// Without the 1, ptxas saves registers by making each product wait for its own load.
template <class L, class D>
__global__ void __launch_bounds__(L::kThreads, 1) decode(const __grid_constant__ D d) {
  const int units = gridDim.x / d.workers, unit = blockIdx.x % units, worker = blockIdx.x / units;
  ptx::let_next_kernel_start();
  // The first keys travel to L2 while the kernel before ends. A wrong guess costs only time.
  if (d.early_keys) {
    each_part<L, true>(d, worker, [&](int b, i32 begin, i32 end, i32) {
      prefetch_keys<L>(d, unit / d.blocks_of_group, b, begin, minimum(end, begin + d.early_keys));
      return false;
    });
    __syncwarp();
  }
  ptx::wait_for_previous_kernel();
  each_part<L, false>(d, worker, [&](int b, i32 begin, i32 end, i32 slots) {
    if (slots && unit == 0 && threadIdx.x == 0) d.splits.slots[b] = {{b + worker, slots}};
    attend<L>(d, unit, b, begin, end, slots == 1 ? -1 : b + worker);
    return true;
  });
}

constexpr int kMergeWarps = 16, kMergeUnroll = 8;

// Four columns of a softmax's weighted sum, over some of the keys.
struct State {
  Pack<f32, 4> sums;
  f32 peak, total;

  // Adds part(i) for i = first, first + step... below end. Loads go out kMergeUnroll at a time.
  BC_INLINE void add(int first, int step, int end, auto part) {
    for (; first < end; first += kMergeUnroll * step) {
      State parts[kMergeUnroll];
      f32 top = peak;
      BC_UNROLL for (int u = 0; u < kMergeUnroll; ++u) {
        parts[u] = first + u * step < end ? part(first + u * step) : State{{}, lowest<f32>(), 0};
      }
      BC_UNROLL for (const State& other : parts) top = fmax(top, other.peak);
      const f32 offset = top == lowest<f32>() ? 0 : top, mine = ptx::exp2_approx(peak - offset);
      BC_UNROLL for (f32& sum : sums.items) sum *= mine;
      peak = top, total *= mine;
      BC_UNROLL for (const State& other : parts) {
        const f32 its = ptx::exp2_approx(other.peak - offset);
        BC_UNROLL for (int i = 0; i < 4; ++i) sums[i] += other.sums[i] * its;
        total += other.total * its;
      }
    }
  }
};

// A block takes 128 columns of one head of one sequence, and its warps share the splits.
template <class T>
__global__ void __launch_bounds__(kMergeWarps* kWarp, 1)
    merge_splits(Splits splits, i32 heads, i32 size, T* output) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const int b = blockIdx.x / heads, head = blockIdx.x % heads;
  const int column = (blockIdx.y * kWarp + lane) * 4;
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();
  const auto [first, count] = load<2>(splits.slots[b].items).items;
  if (count == 1) return;

  State state{{}, lowest<f32>(), 0};
  state.add(first + warp, warps, column < size ? first + count : 0, [&](int slot) {
    const i64 row = i64(slot) * heads + head;
    const auto [peak, total] = load<2>(splits.sums[row].items).items;
    return State{load<4>(splits.outputs + row * size + column), peak, total};
  });
  State* of_thread = ptx::dynamic_shared<State>();
  of_thread[threadIdx.x] = state;
  __syncthreads();
  if (warp || column >= size) return;
  state.add(1, 1, warps, [&](int w) { return of_thread[w * kWarp + lane]; });
  const f32 by = state.total == 0 ? 0 : 1 / state.total;
  BC_UNROLL for (int i = 0; i < 4; ++i) state.sums[i] *= by;
  store(output + i64(blockIdx.x) * size + column, convert_pack<T>(state.sums));
}

}  // namespace bc
