#include "lookup.cuh"

namespace bc {

// output = table[indices], moved as raw packs of Bytes. An index out of range reads zeros or NaN.
template <int Bytes, int Unroll, class Lookup>
__global__ void __launch_bounds__(kLookupThreads)
    gather(Lookup lookup, const Words<u8, Bytes>* table, Words<u8, Bytes>* output) {
  const auto places = lookup.template places<Unroll>();
  Words<u8, Bytes> moved[Unroll];
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    moved[u] = raw_fill<Bytes>(lookup.poisoned(places[u]));
    if (lookup.inside(places[u])) moved[u] = table[lookup.in_table(places[u])];
  }
  BC_UNROLL for (int u = 0; u < Unroll; ++u) {
    if (places[u].live) output[places[u].plain] = moved[u];
    lookup.check(places[u]);
  }
}

}  // namespace bc
