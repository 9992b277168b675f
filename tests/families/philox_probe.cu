// One block of a key's stream. `words` holds the counter, then the seed.
#include <philox.cuh>

namespace bc {

template <class T>
__global__ void philox_probe(T* output, const T* words) {
  const u32 key[] = {words[4], words[5], words[2], words[3]};
  store(output, RandomKey{key}.block(words[0] | u64(words[1]) << 32));
}

}  // namespace bc
