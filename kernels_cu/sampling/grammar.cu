#include <uniform.cuh>

namespace bc {

constexpr int kGrammarThreads = 256;

// A thread runs one token's bytes from one row's state.
template <class T, class State, class Offset, class Start>
__global__ void __launch_bounds__(kGrammarThreads)
    mask_by_grammar(const T* logits, i64 n, u32 blocks_a_row, const State* transitions, i64 states,
                    Start start, const u8* bytes, i64 byte_count, const Offset* offsets,
                    Fault bad_state, Fault bad_offset, T* output) {
  const i64 row = blockIdx.x / blocks_a_row;
  const i64 token = i64(blockIdx.x % blocks_a_row) * kGrammarThreads + threadIdx.x;
  if (token >= n) return;
  const T logit = logits[row * n + token];
  i64 at = offsets[token], state = start.of(row);
  const i64 end = offsets[token + 1];
  if (at < 0 || end < at || end > byte_count) {
    bad_offset.raise(token);
    output[row * n + token] = convert<T>(Fault::poison());
    return;
  }
  for (; at < end && u64(state) < u64(states); ++at) state = transitions[state * 256 + bytes[at]];
  if (state < -1 || state >= states) bad_state.raise(state);
  const f32 rejected = state == -1 ? lowest<f32>() : Fault::poison();
  output[row * n + token] = u64(state) < u64(states) ? logit : convert<T>(rejected);
}

}  // namespace bc
