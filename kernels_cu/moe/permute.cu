// Ordering the choices by expert, and summing each token's results.
#include <collective.cuh>
#include <pack.cuh>
#include <shape.cuh>

namespace bc {

constexpr int kCombineThreads = 128, kOrderThreads = 1024;

// A stable counting sort of the choices. Block e places those of expert e, and the last block those
// of none, whose id is -1 or `none`. Each warp takes a run of the choices: it counts, and then it
// places. A bad id is marked by NaN among the `blanks` of routes.cuh or, without those, by -1 for
// its row and its token.
template <class Id>
__global__ void __launch_bounds__(kOrderThreads)
    order_choices(const Id* ids, i32 choices, i32 k, i32 none, Fault bad_id, i32* offsets,
                  i32* row_of_choice, i32* choice_of_row, i32* token_of_row, f32* blanks) {
  const u32 own = blockIdx.x, experts = gridDim.x - 1;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const i32 run = ceil_div(choices, kOrderThreads) * kWarp, first = warp * run + lane;
  auto expert_of = [&](i32 choice) -> u32 {
    const i64 id = choice < choices ? ids[choice] : 0;
    return choice >= choices ? ~0u : u64(id) < experts ? id : experts;
  };
  i32 lower = 0, equal = 0;
  _Pragma("unroll 4") for (i32 choice = first; choice < first + run; choice += kWarp) {
    const u32 expert = expert_of(choice);
    lower += expert < own, equal += expert == own;
  }
  __shared__ Array<i32, 2> counts[kWarp];
  lower = warp_reduce(lower, Plus()), equal = warp_reduce(equal, Plus());
  if (lane == 0) counts[warp] = {lower, equal};
  __syncthreads();
  i32 row = warp_reduce(counts[lane][0] + (lane < warp ? counts[lane][1] : 0), Plus());
  if (threadIdx.x == 0) offsets[own] = row;

  for (i32 choice = first, end = row + equal; row < end; choice += kWarp) {
    const bool mine = expert_of(choice) == own;
    const u32 votes = __ballot_sync(kAllLanes, mine);
    const i32 place = row + __popc(votes & ((1u << lane) - 1));
    row += __popc(votes);
    if (!mine) continue;
    const bool bad = own == experts && ids[choice] != -1 && ids[choice] != none;
    const bool lost = bad && !blanks;
    if (bad) bad_id.raise(ids[choice]);
    if (blanks) blanks[choice] = bad ? Fault::poison() : 1;
    if (row_of_choice) row_of_choice[choice] = lost ? -1 : place;
    if (choice_of_row) choice_of_row[place] = choice;
    if (token_of_row) token_of_row[place] = lost ? -1 : choice / k;
  }
}

// output[t] = the sum over j of weights[t, j] * (rows[places[t, j]] + bias[ids[t, j]]). `packs` is
// columns, tokens. Unless Id is void, an id of -1 or `experts` adds nothing, and a bad one NaN.
template <class T, class Place, class Id, int Vec, class Index>
__global__ void __launch_bounds__(kCombineThreads)
    combine_rows(const T* rows, i64 row_count, const Place* places, const f32* weights, i32 k,
                 const Id* ids, i64 experts, const T* bias, Shape<Index, 2> packs, Fault bad_place,
                 T* output) {
  const Index n = Index(blockIdx.x) * kCombineThreads + threadIdx.x;
  if (n >= packs.count) return;
  Index at[2];
  packs.split(n, at);
  auto sums = splat<Vec>(0.f);
  _Pragma("unroll 4") for (i32 j = 0; j < k; ++j) {
    const i64 choice = i64(at[1]) * k + j, place = places[choice];
    const f32 weight = weights ? weights[choice] : 1;
    auto add = [&](const T* matrix, i64 row) {
      const auto pack = load<Vec>(matrix + (row * packs.axes[0].size + at[0]) * Vec);
      BC_UNROLL for (int i = 0; i < Vec; ++i) sums[i] += weight * widen(pack[i]);
    };
    if constexpr (!kSame<Id, void>) {
      const i64 id = ids[choice];
      if (u64(id) >= u64(experts)) {
        if (id != -1 && id != experts) sums = splat<Vec>(Fault::poison());
        continue;
      }
      if (bias) add(bias, id);
    } else if (u64(place) >= u64(row_count)) {
      bad_place.raise(place);
      sums = splat<Vec>(Fault::poison());
      continue;
    }
    add(rows, place);
  }
  store(output + i64(n) * Vec, convert_pack<T>(sums));
}

}  // namespace bc
