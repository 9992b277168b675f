// The variants of attention, as generated functors of a pair of a query and a key. Functors has:
//
// score(x, pair...)         what becomes of the scaled product x, if kScores
// mask(x, pair...)          whether the pair is seen, if kMasks; it does not read x
// gradients(x, pair..., d)  from the score's cotangent d: that of x, and then for each of
//                           kCotangents tensors a term of its gradient, and the offset of that
// kPerKey                   a bit for each of those whose offset is the same for all queries
#pragma once

#include <collective.cuh>
#include <operands.cuh>

namespace bc {

// The query stands at the key `query + shift`.
struct Pair {
  i32 batch, head, query, key, shift;
};

// The operands broadcast over [batch][head][query][key].
template <class Functors, class C, class... Operands>
struct Mods {
  static constexpr bool kScores = Functors::kScores, kMasks = Functors::kMasks;
  static constexpr int kCotangents = Functors::kCotangents;
  Tuple<Operands...> operands;
  Array<C*, kCotangents> gradients;

  BC_INLINE C score(C x, const Pair& at) const {
    return get<0>(call([](auto... all) { return Functors::score(all...); }, x, at, operands));
  }
  BC_INLINE bool keeps(const Pair& at) const {
    return get<0>(call([](auto... all) { return Functors::mask(all...); }, 0, at, operands));
  }

  // Differentiates the scores of a warp's keys, one to a slot, and adds to the tensors' gradients.
  // A key's terms for one place are summed first.
  template <int Slots, bool Adds>
  class Backward {
   public:
    BC_INLINE explicit Backward(const Mods& mods) : mods_(mods) {}

    BC_INLINE C operator()(C x, C d, const Pair& at, bool seen, int slot) {
      const auto all = call([=](auto... given) { return Functors::gradients(given..., d); }, x, at,
                            mods_.operands);
      if constexpr (Adds) add(all.rest, seen, slot);
      return seen ? all.first : 0;
    }

    // By the whole warp.
    BC_INLINE void finish() {
      BC_UNROLL for (int k = 0; k < Adds * kCotangents; ++k) {
        if (!(Functors::kPerKey >> k & 1)) continue;
        BC_UNROLL for (Term& term : terms_[k].items) {
          const C sum = warp_reduce(term.sum, Plus(), 4);
          if (threadIdx.x % 4 == 0 && sum != 0) atomicAdd(mods_.gradients[k] + term.offset, sum);
        }
      }
    }

   private:
    struct Term {
      C sum;
      i64 offset;
    };
    const Mods& mods_;
    Array<Array<Term, Slots>, kCotangents> terms_{};

    template <int K = 0>
    BC_INLINE void add(const auto& found, bool seen, int slot) {
      if constexpr (K < kCotangents) {
        const C term = seen ? get<2 * K>(found) : 0;
        const i64 offset = get<2 * K + 1>(found);
        if constexpr (Functors::kPerKey >> K & 1)
          terms_[K][slot] = {terms_[K][slot].sum + term, offset};
        else if (seen)
          atomicAdd(mods_.gradients[K] + offset, term);
        add<K + 1>(found, seen, slot);
      }
    }
  };

 private:
  // A value that the function does not use is never loaded.
  template <class... Rest>
  static BC_INLINE auto call(auto function, C x, const Pair& at, const Tuple<Rest...>& rest,
                             auto... values) {
    if constexpr (sizeof...(Rest) == 0) {
      return function(x, at.batch, at.head, at.query, at.key, at.shift, values...);
    } else {
      const Array<i64, 4> place{{at.key, at.query, at.head, at.batch}};
      return call(function, x, at, rest.rest, values..., rest.first.template load<1>(place)[0]);
    }
  }
};

}  // namespace bc
