// Least-significant-digit radix sort, a byte a pass: on chip for rows that fit a block, and else
// with one sweep over memory for each pass (Adinets and Merrill, "Onesweep", 2022).
#include <ptx/match.cuh>
#include <ptx/shared.cuh>

#include "items.cuh"
#include "prefix.cuh"

namespace bc {

constexpr int kDigits = 256;

// Threads * Items items in registers, and a stable partition of them by one byte of their keys.
// Thread d answers for digit d.
template <class Item, int Threads, int Items>
struct Tile {
  static constexpr int kWarps = Threads / kWarp, kSize = Threads * Items;
  static_assert(Threads >= kDigits);

  struct Shared {
    Item items[kSize];
    u32 places[kWarps][kDigits];  // first a warp's count of a digit, then where its next one goes
  };
  struct Run {
    u32 start, count;
  };

  Shared& shared = *ptx::dynamic_shared<Shared>();
  const u32 warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  Item items[Items];

  // A warp holds one stretch of the tile, so the order of its turns is the tile's order.
  BC_INLINE u32 position(int i) const { return (warp * Items + i) * kWarp + lane; }

  static BC_INLINE u32 digit(Item item, int pass) { return u8(item.key >> 8 * pass); }

  // The same by another route. Else the compiler keeps every digit from `count` until `partition`,
  // and spills.
  static BC_INLINE u32 digit_again(Item item, int pass) {
    return __byte_perm(pass < 4 || sizeof(item.key) == 4 ? item.key : u64(item.key) >> 32, 0,
                       0x4440 | pass & 3);
  }

  // What lies past `size` sorts last, and so stays past `size`.
  template <class Source>
  BC_INLINE void load(const Source& source, i64 row, typename Item::Index first, u32 size) {
    if (size == kSize) {
      BC_UNROLL for (int i = 0; i < Items; ++i) items[i] = source.get(row, first + position(i));
    } else {
      BC_UNROLL for (int i = 0; i < Items; ++i) {
        items[i] = source.get(row, first + (position(i) < size ? position(i) : 0));
        if (position(i) >= size) items[i] = Item::last();
      }
    }
  }

  // Where this thread's digit will lie in the partitioned tile.
  BC_INLINE Run count(int pass) {
    u32* counts = shared.places[warp];
    BC_UNROLL for (int d = 0; d < kDigits; d += 4 * kWarp)
        store(counts + d + 4 * lane, splat<4>(0u));
    __syncwarp();
    BC_UNROLL for (int i = 0; i < Items; ++i) atomicAdd(counts + digit(items[i], pass), 1);
    __syncthreads();

    u32 total = 0;
    if (threadIdx.x < kDigits) {
      BC_UNROLL for (int w = 0; w < kWarps; ++w) total += shared.places[w][threadIdx.x];
    }
    const u32 start = count_prefix<kDigits / kWarp>(total).before;
    if (threadIdx.x < kDigits) {
      u32 next = start;
      BC_UNROLL for (int w = 0; w < kWarps; ++w) {
        const u32 of_warp = shared.places[w][threadIdx.x];
        shared.places[w][threadIdx.x] = next;
        next += of_warp;
      }
    }
    return {start, total};
  }

  // Moves the items to shared.items. They can be read after a barrier.
  BC_INLINE void partition(int pass) {
    __syncthreads();
    BC_UNROLL for (int i = 0; i < Items; ++i) {
      const u32 d = digit_again(items[i], pass), peers = ptx::match_byte(d);
      const u32 leader = 31 - __clz(peers), earlier = __popc(peers & ((1u << lane) - 1));
      u32 place = 0;
      if (lane == leader) place = atomicAdd(shared.places[warp] + d, earlier + 1);
      store_item(shared.items + (__shfl_sync(kAllLanes, place, leader) + earlier), items[i]);
    }
  }
};

// One block sorts one row.
template <class T, int Threads, int Items>
__global__ void __launch_bounds__(Threads, 1024 / Threads)
    block_sort(Ranked<T, u32> output, u32 n) {
  Tile<typename Ranked<T, u32>::Item, Threads, Items> tile;
  tile.load(output.input, blockIdx.x, 0, n);
  _Pragma("unroll 1") for (int pass = 0; pass < sizeof(T); ++pass) {
    tile.count(pass);
    tile.partition(pass);
    __syncthreads();
    BC_UNROLL for (int i = 0; i < Items; ++i) tile.items[i] =
        load_item(tile.shared.items + tile.position(i));
  }
  BC_UNROLL for (int i = 0; i < Items; ++i) output.put(blockIdx.x, tile.position(i), tile.items[i]);
}

// counts[pass][row][digit] += the digits of one segment of a row, for every pass at once. Bit b
// of `varying` is set if two keys of a row differ in byte b.
template <class T, class Index>
__global__ void __launch_bounds__(kDigits) count_digits(Keyed<T, Index> input, i64 n, i64 segment,
                                                        u32 segments, Index* counts, u32* varying) {
  constexpr int kLoads = 8;
  __shared__ u32 local[sizeof(T)][kDigits];
  const i64 rows = gridDim.x / segments, row = blockIdx.x / segments;
  const i64 begin = blockIdx.x % segments * segment;
  const u32 size = n - begin < segment ? n - begin : segment;
  const T* elements = input.row(row) + begin;

  BC_UNROLL for (int pass = 0; pass < sizeof(T); ++pass) local[pass][threadIdx.x] = 0;
  __syncthreads();
  for (u32 at = threadIdx.x; at < size; at += kLoads * kDigits) {
    T loaded[kLoads];
    BC_UNROLL for (int i = 0; i < kLoads; ++i) {
      if (at + i * kDigits < size) loaded[i] = elements[at + i * kDigits];
    }
    BC_UNROLL for (int i = 0; i < kLoads; ++i) {
      if (at + i * kDigits >= size) continue;
      const auto key = input.key(loaded[i]);
      BC_UNROLL for (int pass = 0; pass < sizeof(T); ++pass)
          atomicAdd(local[pass] + u8(key >> 8 * pass), 1);
    }
  }
  __syncthreads();
  const auto leading = input.key(*input.row(row));
  u32 differs = 0;
  BC_UNROLL for (int pass = 0; pass < sizeof(T); ++pass) {
    const Index count = local[pass][threadIdx.x];
    if (count) atomicAdd(counts + (pass * rows + row) * kDigits + threadIdx.x, count);
    differs |= u32(count && u8(leading >> 8 * pass) != threadIdx.x) << pass;
  }
  differs = block_reduce(differs, [](u32 a, u32 b) { return a | b; }, kDigits);
  if (threadIdx.x == 0) atomicOr(varying, differs);
}

// What a tile tells later tiles of one digit: nothing yet (zero), its count, or the rank at which
// its run ends. Flag and number share a word, so no fence is needed.
template <class Index>
struct Ledger {
  static constexpr Index kEnd = Index(1) << (8 * sizeof(Index) - 1), kCount = kEnd / 2;
  volatile Index* entry;

  BC_INLINE void post(Index flag, Index number) const { *entry = flag | number; }

  // Where the previous tile's run ends. The first of the `earlier` tiles posts only its end.
  BC_INLINE Index look_back(u32 earlier) const {
    constexpr u32 kWindow = 4;  // loads in flight; one at a time, L2's latency would pace the sweep
    Index sum = 0;
    for (u32 back = 1;; back += kWindow) {
      Index seen[kWindow];
      BC_UNROLL for (u32 i = 0; i < kWindow; ++i) seen[i] =
          back + i <= earlier ? *(entry - i64(back + i) * kDigits) : 0;
      BC_UNROLL for (u32 i = 0; i < kWindow; ++i) {
        while (!seen[i]) seen[i] = *(entry - i64(back + i) * kDigits);
        sum += seen[i] & (kCount - 1);
        if (seen[i] & kEnd) return sum;
      }
    }
  }
};

template <class Port>
constexpr bool kStaged = false;
template <class Item>
constexpr bool kStaged<Staged<Item>> = true;

// One pass over long rows. A byte in which no keys differ needs none, so the data picks the passes:
// the first launch takes byte 0, the last one the highest byte that varies, and launch `pass`
// between them takes its own byte or nothing. Items alternate between two stages, of `rows` each.
// `counts` is count_digits' result; `ledgers` and `tickets` start as zeros.
template <class Source, class Sink, int Threads, int Items,
          class Index = typename Source::Item::Index>
__global__ void __launch_bounds__(Threads, 1024 / Threads)
    sweep(Source source, Sink sink, i64 n, u32 rows, u32 tiles, i32 pass, const u32* varying,
          const Index* counts, Index* ledgers, u32* tickets) {
  u32 read_stage = 0, written_stage = 0;
  if constexpr (kStaged<Source>) {
    const u32 bytes = *varying | 1;
    const i32 last = 31 - __clz(bytes | 2);
    if constexpr (!kStaged<Sink>)
      pass = last;
    else if (pass >= last || !(bytes >> pass & 1))
      return;
    const u32 turn = __popc(bytes & ((1u << pass) - 1)) % 2;
    read_stage = (1 - turn) * rows, written_stage = kStaged<Sink> ? turn * rows : 0;
  }
  Tile<typename Source::Item, Threads, Items> tile;
  __shared__ u32 ticket;
  __shared__ Index shifts[kDigits];  // from a place in the tile to a rank in the row

  // Tiles are handed out in the order in which blocks start, so a block waits only on running ones.
  if (threadIdx.x == 0) ticket = atomicAdd(tickets, 1);
  __syncthreads();
  const u32 row = ticket / tiles, earlier = ticket % tiles;
  const Index first = Index(earlier) * tile.kSize;
  const u32 size = n - first < tile.kSize ? n - first : tile.kSize;
  const bool has_digit = threadIdx.x < kDigits;
  const Ledger<Index> ledger{ledgers + i64(ticket) * kDigits + threadIdx.x % kDigits};

  tile.load(source, read_stage + row, first, size);
  const auto run = tile.count(pass);
  if (has_digit && earlier) ledger.post(ledger.kCount, run.count);
  tile.partition(pass);

  Index start = 0;
  if (!earlier) {
    if (has_digit) start = counts[(i64(pass) * rows + row) * kDigits + threadIdx.x];
    start = count_prefix<kDigits / kWarp>(start).before;
  } else if (has_digit) {
    start = ledger.look_back(earlier);
  }
  if (has_digit) {
    ledger.post(ledger.kEnd, start + run.count);
    shifts[threadIdx.x] = start - run.start;
  }
  __syncthreads();

  BC_UNROLL for (int i = 0; i < Items; ++i) {
    const u32 place = i * Threads + threadIdx.x;
    const auto item = load_item(tile.shared.items + place);
    if (place < size) sink.put(written_stage + row, shifts[tile.digit(item, pass)] + place, item);
  }
}

}  // namespace bc
