#include "combine.cuh"
#include "lookup.cuh"

namespace bc {

// Combines scale * source into table[indices], in packs of N and in no set order. The source is
// streamed past the caches, so that the table stays in L2, where atomics are done.
template <class Combine, class T, class Total, int N, int Unroll, class Scale, class Lookup>
__global__ void __launch_bounds__(kLookupThreads)
    scatter(Lookup lookup, Total* table, const T* source, Scale scale) {
  const auto places = lookup.template places<Unroll>();
  Pack<T, N> moved[Unroll];
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    if (places[u].live) moved[u] = ptx::load_once<N>(source + i64(places[u].plain) * N);
  }
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    if (lookup.inside(places[u])) {
      Combine::into(table + i64(lookup.in_table(places[u])) * N,
                    scaled(convert_pack<Total>(moved[u]), scale));
    }
    lookup.check(places[u]);
  }
}

}  // namespace bc
