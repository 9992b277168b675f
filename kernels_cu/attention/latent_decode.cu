// Decode attention to latent vectors on sm_90a, where many heads make the products the bound. As in
// FlashMLA (Li and Liu, 2025), 64 queries stay in shared memory and meet 64 keys a step.
//
// 64 x 512 sums fill the registers of two warpgroups, so each of two summers owns half the columns.
// A third, the scorer, finds S = Q K^T and its softmax once for both, and starts the next step's
// while they add P V. The fourth loads.
#include <ptx/tma.cuh>

#include "../tile/fetch_rows.cuh"
#include "../tile/roles.cuh"
#include "../tile/uniform_pipeline.cuh"
#include "../tile/warpgroup_products.cuh"
#include "decode.cuh"

namespace bc {

template <class T, int QkSize, int VSize, int Budget>
struct LatentTiling {
  static constexpr int kRows = 64, kStep = 64, kQk = QkSize, kColumns = VSize / 2;
  static constexpr int kThreads = 4 * tile::kWarpgroup;
  // No instruction may take more than the 128 registers of the launch, so a summer's are in pieces.
  static constexpr int kPiece = kColumns % 128 ? 64 : 128, kPieces = kColumns / kPiece;
  using Tile = tile::SharedTile<T, 64, QkSize>;
  using Weights = tile::Fragments<T, kStep>;

  // What a thread of the scorer hands to the same thread of each summer: a step's weights and the
  // factors of the earlier sums or, after a part's last step, only the final factors.
  struct Handover {
    Pack<u32, 4> weights[kStep / 16][tile::kWarpgroup];
    Array<f32, 2> factors[tile::kWarpgroup / 4];
  };
  // Whether each producer warp met a bad page.
  using Losses = Pack<u8, 4>;

  static constexpr int kFitting = (Budget - 2048 - sizeof(Handover)) / sizeof(Tile) - 1;
  static constexpr int kStages = kFitting < 4 ? kFitting : 4;
  static_assert(kStages >= 2);

  struct Shared {
    Tile q, k[kStages];
    tile::UniformPipeline<Handover, 1> handovers;
    tile::UniformPipeline<Losses, kStages> keys;
    tile::UniformPipeline<Nothing, 1> queries;
  };
};

// Boxes of 16 rows of one page, if TMA can reach the pages.
struct PageBoxes {
  ptx::TensorMap map;
  i32 usable;
};

// A part with no keys takes one step, of zeros.
template <int Step>
BC_INLINE i32 steps_of(const Part& part) {
  return tile::uniform(SeenKeys{part.begin, part.end}.tiles(Step));
}

// A warp's 16 keys come by TMA if they lie in one page. Else they come by cp.async, which writes
// zeros for those past the end: the rest of a page may hold NaN. FP8 is widened through registers,
// so it sets out for L2 a step early.
template <class L, class D>
BC_INLINE void produce(typename L::Shared& shared, const D& d, const PageBoxes& boxes, u32 warp) {
  using Tile = typename L::Tile;
  using Lines = tile::SubTile<Tile, 16, L::kQk>;
  constexpr bool kWidens = sizeof *d.k.data == 1;
  const auto rows = d.queries_of_block(L::kRows) + 16 * warp;
  u32 n = 0, turn = 0;
  d.template each_part<L::kStep>([&](const Part& part) {
    i32 key = part.begin + 16 * warp + threadIdx.x % 16;
    auto next_page = d.page_of(part, key);
    Lines queries(shared.q, 16 * warp, 0);
    shared.queries.acquire(n);
    tile::fetch_rows<kWarp>(queries, d.q_size, [&](int r) { return d.query_row(part, rows + r); });
    shared.queries.full(n++).arrive_after_copies();

    for (i32 left = steps_of<L::kStep>(part); left; --left, ++turn) {
      bool lost = false;
      const auto page = next_page;
      const i32 row = d.row_in_page(key);
      const auto* own = d.holds(part, key, page, lost) ? d.k.at(page, 0, row) : nullptr;
      next_page = d.page_of(part, key += L::kStep);
      const bool boxed =
          !kWidens && boxes.usable && __all_sync(kAllLanes, own && row >= threadIdx.x % 16);
      ptx::Corner at{0, i32(tile::uniform(row)), i32(tile::uniform(page)), 0};
      lost = __any_sync(kAllLanes, lost);
      if (kWidens && key < part.end && u64(next_page) < u64(d.pages)) {
        const auto* next = d.k.at(next_page, 0, d.row_in_page(key));
        for (int c = threadIdx.x / 16 % 2 * 128; c < d.k_size; c += 256) ptx::prefetch(next + c);
      }

      auto& losses = shared.keys.acquire(turn);
      auto& full = shared.keys.full(turn);
      Lines keys(shared.k[turn % L::kStages], 16 * warp, 0);
      if (ptx::elect_one()) {
        losses[warp] = lost;
        full.arrive_expecting(boxed ? sizeof(Tile) / 4 : 0);
        if (boxed) {
          BC_UNROLL for (at.x = 0; at.x < Tile::kWidth; at.x += Tile::kPanel) {
            ptx::load_box(keys.at(0, at.x), boxes.map, at, full);
          }
        }
      }
      if (!boxed) tile::fetch_rows<kWarp>(keys, d.k_size, [&](int r) { return shuffle(own, r); });
      kWidens ? full.arrive() : full.arrive_after_copies();
    }
    return true;
  });
  shared.keys.acquire(turn + L::kStages - 1);  // the last step is done, so no copy is in flight
}

template <class L, class D>
BC_INLINE void score(typename L::Shared& shared, const D& d, u32 warp) {
  const auto rows = d.queries_of_block(L::kRows) + 16 * warp;
  const u32 thread = threadIdx.x % tile::kWarpgroup;
  u32 n = 0, turn = 0, handed = 0;
  auto hand_over = [&](const auto& factors, auto fill) {
    auto& to = shared.handovers.acquire(handed);
    fill(to);
    if (thread % 4 == 0) to.factors[thread / 4] = factors;
    shared.handovers.full(handed++).arrive();
  };
  d.template each_part<L::kStep>([&](const Part& part) {
    typename D::Weigher weigher(d, part, rows);
    bool lost = false;
    shared.queries.wait(n);
    for (i32 left = steps_of<L::kStep>(part); left; --left, ++turn) {
      tile::WarpSums<f32, 16, L::kStep> s;
      lost |= bit_cast<u32>(shared.keys.wait(turn)) != 0;
      ptx::fence_async_proxy();
      tile::start_product_transposed<L::kQk>(s, shared.q, 0,
                                             shared.k[tile::uniform(turn % L::kStages)]);
      ptx::wgmma_wait<0>(s.values);
      shared.queries.release(n, left == 1);
      const auto shrink = weigher.weigh(s);
      typename L::Weights p;
      p.round(s);
      hand_over(shrink, [&](auto& to) {
        BC_UNROLL for (int k = 0; k < L::kStep / 16; ++k) to.weights[k][thread] = p.at(16 * k);
      });
    }
    hand_over(weigher.close(part, rows, lost, true), [](auto&) {});
    return ++n, true;
  });
}

template <class L, class D>
BC_INLINE void sum_values(typename L::Shared& shared, const D& d, u32 warp, u32 column) {
  const u32 thread = threadIdx.x % tile::kWarpgroup;
  u32 turn = 0, handed = 0;
  d.template each_part<L::kStep>([&](const Part& part) {
    tile::WarpSums<f32, 16, L::kPiece> o[L::kPieces]{};
    for (i32 left = steps_of<L::kStep>(part); left; --left, ++turn) {
      shared.keys.wait(turn), ptx::fence_async_proxy();
      const auto& from = shared.handovers.wait(handed);
      const auto shrink = from.factors[thread / 4];
      typename L::Weights p;
      BC_UNROLL for (int k = 0; k < L::kStep / 16; ++k) p.set(16 * k, from.weights[k][thread]);
      shared.handovers.release_by_lane(handed++);
      BC_UNROLL for (auto& piece : o) D::Softmax::rescale(piece, shrink), ptx::pin(piece.values);
      const auto& values = shared.k[tile::uniform(turn % L::kStages)];
      BC_UNROLL for (int i = 0; i < L::kPieces; ++i) {
        start_product(o[i], p, values, column + i * L::kPiece);
      }
      ptx::wgmma_wait<0>(p.words);
      BC_UNROLL for (auto& piece : o) ptx::pin(piece.values);
      shared.keys.release(turn);
    }
    const auto factors = shared.handovers.wait(handed).factors[thread / 4];
    shared.handovers.release_by_lane(handed++);
    const auto rows = d.queries_of_block(L::kRows) + 16 * warp;
    BC_UNROLL for (int i = 0; i < L::kPieces; ++i) {
      d.deliver(part, rows, column + i * L::kPiece, [&](int columns, auto row_at) {
        o[i].write_sectors(columns, row_at, [&](int slot) { return factors[slot]; });
      });
    }
    return true;
  });
}

template <class L, class D>
__global__ void __launch_bounds__(L::kThreads, 1)
    latent_decode(const __grid_constant__ D d, const __grid_constant__ PageBoxes boxes) {
  auto& shared = ptx::aligned_shared<typename L::Shared>();
  if (threadIdx.x == 0) {
    shared.queries.init(tile::kWarpgroup, 4);
    shared.keys.init(tile::kWarpgroup + 4, 8);
    shared.handovers.init(tile::kWarpgroup, 2 * tile::kWarpgroup);
    ptx::publish_barriers();
    if (boxes.usable) ptx::prefetch_map(boxes.map);
  }
  __syncthreads();
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();

  constexpr int kOfProducer = sizeof *d.k.data == 1 ? 80 : 64;
  const u32 warp = tile::uniform(threadIdx.x / kWarp), role = warp / 4;
  if (role < 2) {
    ptx::grow_registers<176>();
    sum_values<L>(shared, d, warp % 4, role * L::kColumns);
  } else if (role == 2) {
    ptx::shrink_registers<160 - kOfProducer>();
    score<L>(shared, d, warp % 4);
  } else {
    ptx::shrink_registers<kOfProducer>();
    produce<L>(shared, d, boxes, warp % 4);
  }
}

}  // namespace bc
