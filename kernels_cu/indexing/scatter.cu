#include <ptx/shared.cuh>

#include "combine.cuh"
#include "lookup.cuh"

namespace bc {

// The source is streamed past the caches, so that the table stays in L2, where atomics are done.
// A bad index combines NaN into the start of its line, which no other value can then displace.
template <class Combine, int N, class Place, int Unroll, class T, class Scale>
BC_INLINE void combine_places(const auto& lookup, const Array<Place, Unroll>& places,
                              const T* source, const Scale& scale, auto address_of) {
  Pack<T, N> moved[Unroll];
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    if (places[u].live) moved[u] = ptx::load_once<N>(source + i64(places[u].plain) * N);
  }
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    Place place = places[u];
    if constexpr (kFloat<T> || kComplex<T>) {
      if (lookup.poisoned(place)) place.index = 0, moved[u] = splat<N>(convert<T>(Fault::poison()));
    }
    if (lookup.inside(place)) {
      [&]<class Total>(Total* address) {
        Combine::into(address, scaled(convert_pack<Total>(moved[u]), scale));
      }(address_of(place));
    }
    lookup.check(places[u]);
  }
}

// Combines scale * source into table[indices], in packs of N and in no set order.
template <class Combine, class T, class Total, int N, int Unroll, class Scale, class Lookup>
__global__ void __launch_bounds__(kLookupThreads)
    scatter(Lookup lookup, Total* table, const T* source, Scale scale) {
  combine_places<Combine, N>(lookup, lookup.template places<Unroll>(), source, scale,
                             [&](auto place) { return table + i64(lookup.in_table(place)) * N; });
}

// The same along the last axis, where each run of `length` places goes to one row of the table. A
// block keeps that row in shared memory, which spares L2 a transaction for each element.
template <class Combine, class T, class Total, int N, int Unroll, class Scale, class Lookup>
__global__ void __launch_bounds__(kLookupThreads)
    scatter_rows(Lookup lookup, Total* table, const T* source, Scale scale, i32 length) {
  static_assert(N == 1);
  using Index = typename Lookup::Index;
  Total* const kept = ptx::dynamic_shared<Total>();
  Total* const row = table + blockIdx.x * lookup.size;
  const i32 size = lookup.size;
  _Pragma("unroll 8") for (i32 i = threadIdx.x; i < size; i += kLookupThreads) kept[i] = row[i];
  __syncthreads();
  const Index end = Index(blockIdx.x + 1) * length;
  for (Index first = end - length; first < end; first += Unroll * kLookupThreads) {
    combine_places<Combine, 1>(lookup, lookup.template places<Unroll>(first, end), source, scale,
                               [&](auto place) { return kept + i32(lookup.position(place)); });
  }
  __syncthreads();
  for (i32 i = threadIdx.x; i < size; i += kLookupThreads) row[i] = kept[i];
}

// An assignment could overwrite a NaN, so this comes after all of them.
template <int Bytes, int Unroll, class Lookup>
__global__ void __launch_bounds__(kLookupThreads)
    poison_first(Lookup lookup, Words<u8, Bytes>* table) {
  const auto places = lookup.template places<Unroll>();
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    if (lookup.poisoned(places[u])) *table = raw_fill<Bytes>(true);
  }
}

}  // namespace bc
