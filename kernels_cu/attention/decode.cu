// Attention of a few queries a sequence by mma.sync, which is bound by reading the keys and values
// once.
#include "decode.cuh"
#include "fp8_products.cuh"

namespace bc {

// A warp takes 16 of the block's queries and one of the Parts of the value's columns. With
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

// Wide keys go by panels, which share their addresses' registers. One for each product would spill.
template <class L, class Q, class K>
BC_INLINE void add_scores(auto& scores, const Q& q, int first_row, const K& k) {
  if constexpr (L::kWidens) {
    add_fp8_product_transposed(scores, q, first_row, k);
  } else if constexpr (kHalf<typename L::Element> && K::kWidth > 256 && K::kWidth % 64 == 0) {
    BC_UNROLL for (int first = 0; first < K::kWidth; first += 64) {
      add_product_transposed(scores, tile::SubTile<const Q, L::kRows, 64>(q, 0, first), first_row,
                             tile::SubTile<const K, L::kStep, 64>(k, 0, first));
    }
  } else {
    add_product_transposed(scores, q, first_row, k);
  }
}

template <class L, class D>
BC_INLINE void attend(const D& d, const Part& part) {
  auto& tiles = *ptx::dynamic_shared<typename L::Shared>();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int first_row = warp / L::kParts * 16, first_column = warp % L::kParts * L::kColumns;
  const auto block = d.queries_of_block(L::kRows), rows = block + first_row;

  // Lane r looks up key r of a tile. It does so a tile early, so that no copy waits for its page.
  i32 next = part.begin + lane % L::kStep;
  auto page = d.page_of(part, next);
  bool lost = false;
  auto fetch = [&](auto& stage) {
    if (next - lane % L::kStep < part.end) {
      const bool live = d.holds(part, next, page, lost);
      const auto *k = live ? d.k.at(page, block.key_head, d.row_in_page(next)) : nullptr,
                 *v = live ? d.v.at(page, block.key_head, d.row_in_page(next)) : nullptr;
      page = d.page_of(part, next += L::kStep);
      tile::fetch_rows<L::kThreads>(stage.k, d.k_size, [&](int r) { return shuffle(k, r); });
      if constexpr (!L::kLatent)
        tile::fetch_rows<L::kThreads>(stage.v, d.v_size, [&](int r) { return shuffle(v, r); });
    }
    ptx::commit_copies();
  };

  __syncthreads();  // the part before this one is done with the tiles
  if (part.begin < part.end) {
    tile::fetch_rows<L::kThreads>(tiles.q, d.q_size,
                                  [&](int r) { return d.query_row(part, block + r); });
  }
  _Pragma("unroll 1") for (int s = 0; s < L::kStages - 1; ++s) fetch(tiles.stages[s]);

  typename D::Weigher weigher(d, part, rows);
  tile::WarpSums<f32, 16, L::kColumns> sums{};
  for (int j = part.begin, s = 0; j < part.end;
       j += L::kStep, s = s + 1 == L::kStages ? 0 : s + 1) {
    ptx::wait_for_copies<L::kStages - 2>();
    __syncthreads();
    fetch(tiles.stages[s ? s - 1 : L::kStages - 1]);
    const auto& stage = tiles.stages[s];

    tile::WarpSums<f32, 16, L::kStep> scores{};
    add_scores<L>(scores, tiles.q, first_row, stage.k);
    D::Softmax::rescale(sums, weigher.weigh(scores));
    if constexpr (L::kWidens)
      add_fp8_product(sums, scores, stage.v, first_column);
    else
      add_product(sums, scores, stage.v, first_column);
  }

  const auto factors = weigher.close(part, rows, lost, !first_column);
  d.deliver(part, rows, first_column, [&](int columns, auto row_at) {
    auto factor = [&](int slot) { return factors[slot]; };
    if constexpr (L::kWidens)
      write_fp8_sums(sums, columns, row_at, factor);
    else
      sums.write(columns, row_at, factor);
  });
}

template <class L, class D>
BC_INLINE void prefetch_keys(const D& d, const Part& part) {
  const i32 key_head = d.queries_of_block(L::kRows).key_head;
  const i32 end = minimum(part.end, part.begin + d.early_keys);
  for (i32 j = part.begin + threadIdx.x; j < end; j += L::kThreads) {
    const auto* entry = d.page_table.at(part.b, 0, d.page_size.quotient(j));
    const i64 page = d.page_table.data ? ptx::load_from_l2(entry) : part.b;
    auto prefetch = [&](const auto& rows, int size) {
      for (int c = 0; c < size; c += 128 / sizeof *rows.data)
        ptx::prefetch(rows.at(page, key_head, d.row_in_page(j)) + c);
    };
    if (u64(page) >= u64(d.pages)) continue;
    prefetch(d.k, d.k_size);
    if constexpr (!L::kLatent) prefetch(d.v, d.v_size);
  }
}

// Without the 1, ptxas saves registers by making each product wait for its own load.
template <class L, class D>
__global__ void __launch_bounds__(L::kThreads, 1) decode(const __grid_constant__ D d) {
  ptx::let_next_kernel_start();
  // The first keys travel to L2 while the kernel before ends. A wrong guess costs only time.
  if (d.early_keys) {
    d.template each_part<L::kStep, true>(
        [&](const Part& part) { return prefetch_keys<L>(d, part), false; });
    __syncwarp();
  }
  ptx::wait_for_previous_kernel();
  d.template each_part<L::kStep>([&](const Part& part) { return attend<L>(d, part), true; });
}

}  // namespace bc
