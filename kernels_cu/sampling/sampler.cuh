// Weighted draws from one row, by the inverse of its cumulative distribution.
//
// A row is cut into chunks by its length alone, and one warp adds up each chunk. So the sums, and
// the tokens, do not depend on how many warps and blocks share the row.
#pragma once

#include <collective.cuh>
#include <philox.cuh>
#include <ptx/shared.cuh>
#include <uniform.cuh>

namespace bc {

constexpr int kMostChunks = 1024;
constexpr i32 kPastAll = 0x7fffffff;

// Draw n of a row, in [0, 1): from the row's own seed and offset, if there are seeds.
struct Rng {
  RandomKey key;
  Uniform<i64, i64> seeds, offsets;

  BC_INLINE f64 uniform(i64 row, u32 n) const {
    const u64 seed = seeds.of(row), offset = offsets.of(row);
    const auto bits = seeds.address
                          ? philox({{n, 0, u32(offset), u32(offset >> 32)}}, seed, seed >> 32)
                          : key.block(u64(row) << 32 | n);
    return f64((u64(bits[0]) << 32 | bits[1]) >> 11) * 0x1p-53;
  }
};

// The tokens that rank ahead of (value, index): greater, or equal and earlier.
struct Bound {
  f32 value;
  i32 index = kPastAll;
  BC_INLINE bool admits(f32 x, i32 at) const { return x > value || (x == value && at < index); }
};

// Mass and count are of the admitted tokens; the peak is of all.
struct Tally {
  f64 mass;
  i32 count;
  f32 peak;
};

// Narrows [begin, end) to the lane's share in which the running sum passes `target`, which is left
// with what remains. `weights(i)` gives the N from i on.
template <int N>
BC_INLINE void narrow_to_share(i32& begin, i32& end, f64& target, auto weights) {
  const int lane = threadIdx.x % kWarp;
  const i32 share = ceil_div(end - begin, N * kWarp) * N, own = begin + lane * share;
  f64 sum = 0;
  _Pragma("unroll 8") for (i32 i = 0; i < share; i += N) {
    const Pack<f32, N> w = weights(own + i < end ? own + i : begin);
    BC_UNROLL for (int j = 0; j < N; ++j) sum += own + i < end ? w[j] : 0;
  }
  f64 through = sum;
  BC_UNROLL for (int step = 1; step < kWarp; step *= 2) {
    const f64 earlier = shuffle_up(through, step);
    if (lane >= step) through += earlier;
  }
  const u32 massive = __ballot_sync(kAllLanes, sum > 0);
  const u32 past = __ballot_sync(kAllLanes, through > target) & massive;
  const int chosen = past ? __ffs(past) - 1 : 31 - __clz(massive | 1);
  target -= shuffle(through - sum, chosen);
  begin += chosen * share;
  if (begin + share < end) end = begin + share;
}

// The place in [begin, end), both multiples of N, at which the running sum of `weights<1>` passes
// `target`. Its weight is never zero, however sums round. A whole warp calls it.
template <int N>
BC_INLINE i32 pick(i32 begin, i32 end, f64& target, auto weights) {
  while (end - begin > kWarp)
    narrow_to_share<N>(begin, end, target,
                       [&](i32 i) { return weights.template operator()<N>(i); });
  narrow_to_share<1>(begin, end, target, [&](i32 i) { return weights.template operator()<1>(i); });
  return begin;
}

// A Source has values<N>(at), a pack of f32 that order the tokens, and their weight(value). A lane
// holds kAtOnce of them: as many as fit in the 64 registers of a full block without spilling. All
// the Blocks of a cluster make every call, and get the same results.
template <class Source, int Vec, int Blocks>
struct Sampler {
  struct Shared {
    // The bits of the tallies of this block's chunks. Fills take turns between two sets, so that
    // one barrier serves each: another block may still be reading the last.
    u32 own[2][3][kMostChunks / Blocks];
    f32 masses[kMostChunks];  // of all chunks
    Tally tally;
    i32 token;
  };

  Source source;
  const i32 n, chunk;
  const i32 kept = 0;  // chunks a block whose values stay in shared memory after the first fill
  u32 fills = 0;
  Bound bound = {};
  Tally tally = {};

  static BC_INLINE Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  static BC_INLINE void synchronize() {
    if constexpr (Blocks > 1)
      ptx::cluster_arrive(), ptx::cluster_wait();
    else
      __syncthreads();
  }

  BC_INLINE f32 value(i32 at) const { return source.template values<1>(at)[0]; }

  // Leaves in the sampler the tokens that `next` admits. It reads the row once.
  BC_INLINE void fill(Bound next) {
    bound = next;
    const int chunks = ceil_div(n, chunk), warps = blockDim.x / kWarp;
    for (int c = threadIdx.x / kWarp * Blocks + blockIdx.x % Blocks; c < chunks;
         c += warps * Blocks)
      add_up(source, bound, n, chunk, c, c / Blocks < kept, fills);
    synchronize();

    if (threadIdx.x < kWarp) {
      auto merge = [](Tally a, Tally b) {
        return Tally{a.mass + b.mass, a.count + b.count, fmaxf(a.peak, b.peak)};
      };
      Tally sum = {0, 0, lowest<f32>()};
      _Pragma("unroll 4") for (int c = threadIdx.x; c < chunks; c += kWarp) {
        auto field = [&](int k) {
          const u32* word = shared().own[fills % 2][k] + c / Blocks;
          if constexpr (Blocks > 1) return ptx::load_from_block(word, c % Blocks);
          return *word;
        };
        const f32 mass = shared().masses[c] = bit_cast<f32>(field(0));
        sum = merge(sum, {mass, i32(field(1)), bit_cast<f32>(field(2))});
      }
      sum = warp_reduce(sum, merge);
      if (threadIdx.x == 0) shared().tally = sum;
    }
    ++fills;
    __syncthreads();
    tally = shared().tally;
  }

  // No block may exit while another reads its tallies.
  BC_INLINE ~Sampler() {
    if constexpr (Blocks > 1) synchronize();
  }

  // Whether the sampler, filled with all that is not negative, holds a distribution.
  BC_INLINE bool is_distribution() const {
    return tally.count == n && tally.mass > 0 && tally.mass < highest<f64>();
  }

  // There must be a `fill` between two draws.
  BC_INLINE i32 draw(f64 unit) const {
    if (threadIdx.x < kWarp) {
      f64 target = unit * tally.mass;
      auto masses = []<int N>(i32 c) { return load<N>(shared().masses + c); };
      auto weights = [&]<int N>(i32 at) {
        auto x = source.template values<N>(at);
        BC_UNROLL for (int j = 0; j < N; ++j) {
          x[j] = bound.admits(x[j], at + j) ? source.weight(x[j]) : 0;
        }
        return x;
      };
      const i32 begin = chunk * pick<1>(0, ceil_div(n, chunk), target, masses);
      const i32 token = pick<Vec>(begin, n - begin < chunk ? n : begin + chunk, target, weights);
      if (threadIdx.x == 0) shared().token = token;
    }
    __syncthreads();
    return shared().token;
  }

 private:
  static BC_INLINE void add_up(Source source, Bound bound, i32 n, i32 chunk, int c, bool keeps,
                               u32 fills) {
    constexpr int kPacks = Source::kAtOnce / Vec, kStretch = Source::kAtOnce * kWarp;
    const i32 end = n - c * chunk < chunk ? n : (c + 1) * chunk;
    f32 mass = 0, peak = lowest<f32>();
    i32 count = 0;
    auto add_if = [&](const Pack<f32, Vec>& x, auto admits) {
      BC_UNROLL for (int j = 0; j < Vec; ++j) {
        peak = fmaxf(peak, x[j]);
        if (admits(x[j], j)) mass += source.weight(x[j]), ++count;
      }
    };
    auto add = [&](const Pack<f32, Vec>& x, i32 at) {
      const Bound local{bound.value, bound.index - at};
      add_if(x, [=](f32 value, int j) { return local.admits(value, j); });
    };
    i32 start = c * chunk;
    const i32 own = threadIdx.x % kWarp * Vec;
    for (; start + kStretch <= end; start += kStretch) {
      Pack<f32, Vec> packs[kPacks];
      f32* copy = ptx::dynamic_shared<f32>() + c / Blocks * chunk + (start - c * chunk) + own;
      if (keeps && fills) {
        BC_UNROLL for (int i = 0; i < kPacks; ++i) packs[i] = load<Vec>(copy + i * kWarp * Vec);
      } else {
        BC_UNROLL for (int i = 0; i < kPacks; ++i) {
          packs[i] = source.template values<Vec>(start + own + i * kWarp * Vec);
        }
        BC_UNROLL for (int i = 0; i < kPacks; ++i) {
          if (keeps) store(copy + i * kWarp * Vec, packs[i]);
        }
      }
      // Wholly before or after the bound's index, one comparison decides.
      const bool before = start + kStretch <= bound.index;
      if (before || (start >= bound.index && bound.value < highest<f32>())) {
        const f32 least = before ? bound.value : nextafterf(bound.value, highest<f32>());
        BC_UNROLL for (int i = 0; i < kPacks; ++i)
            add_if(packs[i], [=](f32 x, int) { return x >= least; });
      } else {
        BC_UNROLL for (int i = 0; i < kPacks; ++i) add(packs[i], start + own + i * kWarp * Vec);
      }
    }
    _Pragma("unroll 2") for (i32 at = start + own; at < end; at += kWarp * Vec)
        add(source.template values<Vec>(at), at);

    mass = warp_reduce(mass, Plus()), count = warp_reduce(count, Plus());
    peak = warp_reduce(peak, [](f32 a, f32 b) { return fmaxf(a, b); });
    if (own == 0) {
      auto& fields = shared().own[fills % 2];
      const int at = c / Blocks;
      fields[0][at] = bit_cast<u32>(mass), fields[1][at] = count,
      fields[2][at] = bit_cast<u32>(peak);
    }
  }
};

}  // namespace bc
