// Connectionist temporal classification (Graves et al., 2006).
//
// L labels give 2L + 1 states: the labels, with a blank before, between and after them. At each
// step a path stays, moves on by one state, or skips a blank between two labels that differ.
// alpha[t][s] is the log-probability of all paths from the start to state s at step t, and
// beta[t][s] that of all from there to the end; both include step t. beta is alpha of the mirrored
// problem, so one kernel finds both at once. No sum is atomic, and results repeat bit for bit.
#include <collective.cuh>
#include <math.cuh>

namespace bc {

// Equal labels of a sample are chained, so that one thread can sum their states.
struct CtcLabel {
  i32 symbol, next, is_first;
};

struct CtcLengths {
  i32 steps, labels;  // -1 labels mark a sample with bad data
};

template <class T>
struct Ctc {
  const T* log_probs;
  i64 step_stride, sample_stride, class_stride;
  i64 steps, batch, classes, longest;
  i32 blank;
  CtcLabel* labels;  // [batch][longest]; left out for a sample with more labels than steps
  CtcLengths* lengths;

  BC_INLINE Wide<T> at(i64 t, i64 n, i64 c) const {
    return widen(log_probs[t * step_stride + n * sample_stride + c * class_stride]);
  }
  BC_INLINE i32 symbol(i64 n, i32 state) const {
    return state % 2 ? labels[n * longest + state / 2].symbol : blank;
  }
  // Where step t of sample n starts in [alpha, beta][batch][steps][states].
  BC_INLINE i64 path_row(i64 direction, i64 n, i64 t) const {
    return ((direction * batch + n) * steps + t) * (2 * longest + 1);
  }
};

// A block checks one sample and gathers its labels, after which no kernel meets bad data.
// `targets` is [batch][width], or with `joined` one row of all the labels.
template <class T, class Target>
__global__ void ctc_prepare(Ctc<T> ctc, const Target* targets, i64 width, bool joined,
                            const i64* input_lengths, const i64* target_lengths, Fault bad_steps,
                            Fault bad_length, Fault bad_label) {
  const i64 n = blockIdx.x;
  i64 steps = input_lengths[n], length = target_lengths[n], before = 0;
  for (i64 m = threadIdx.x; joined && m < n; m += blockDim.x)
    before += minimum(maximum(target_lengths[m], 0), width);
  before = block_reduce(before, Plus(), blockDim.x);
  i32 faults = 0;
  if (steps < 0 || steps > ctc.steps) bad_steps.raise(steps), steps = 0, faults = 1;
  if (length < 0 || length > width - before) bad_length.raise(length), length = 0, faults = 1;

  targets += joined ? before : n * width;
  for (i32 j = threadIdx.x; j < length; j += blockDim.x) {
    const i64 symbol = targets[j];
    CtcLabel label{i32(symbol), -1, true};
    if (symbol < 0 || symbol >= ctc.classes) bad_label.raise(symbol), faults = 1;
    if (length > steps) continue;
    for (i32 k = length - 1; k >= 0; --k) {
      if (targets[k] == symbol && k > j) label.next = k;
      if (targets[k] == symbol && k < j) label.is_first = false;
    }
    ctc.labels[n * ctc.longest + j] = label;
  }
  faults = block_reduce(faults, Plus(), blockDim.x);
  if (threadIdx.x == 0) ctc.lengths[n] = {i32(steps), faults ? -1 : i32(length)};
}

// Log-probabilities grow with every step, and would lose a rounding at that size each time. So they
// are carried in f64, and only their differences, which are small, go through exp and log in C.
template <class C>
BC_INLINE f64 log_sum_exp(f64 a, f64 b, f64 c) {
  f64 peak = fmax(a, fmax(b, c));
  if (peak == lowest<f64>()) peak = 0;
  return peak + log(exp_approx(C(a - peak)) + exp_approx(C(b - peak)) + exp_approx(C(c - peak)));
}

// Block (n, 0) walks sample n forward, and block (n, 1) backward. The last two rows of states live
// in shared memory, or without Shared in `spare_rows`. `paths` may be null.
template <class T, bool Shared>
__global__ void __launch_bounds__(1024)
    ctc_paths(Ctc<T> ctc, f64* spare_rows, Wide<T>* paths, Wide<T>* losses) {
  using C = Wide<T>;
  const i64 n = blockIdx.x, room = 2 * ctc.longest + 1;
  const bool mirrored = blockIdx.y;
  const i32 steps = ctc.lengths[n].steps, own = threadIdx.x;
  if (const i32 labels = ctc.lengths[n].labels; labels < 0 || labels > steps) {
    losses[n] = labels < 0 ? Fault::poison() : highest<C>();
    return;
  }
  const i32 states = 2 * ctc.lengths[n].labels + 1;
  auto time = [&](i32 t) { return mirrored ? steps - 1 - t : t; };
  auto state = [&](i32 s) { return mirrored ? states - 1 - s : s; };
  auto symbol = [&](i32 s) { return ctc.symbol(n, state(s)); };
  auto emission = [&](i32 t, i32 s) {
    return t < steps && s < states ? ctc.at(time(t), n, symbol(s)) : 0;
  };

  f64* last =
      Shared ? ptx::dynamic_shared<f64>() : spare_rows + (n * gridDim.y + mirrored) * 2 * room;
  f64* next = last + room;
  for (i32 s = own; s < states; s += blockDim.x) last[s] = s ? lowest<C>() : 0;
  // A step is one dependent chain, so the thread's own emission is fetched a step ahead.
  C ahead = emission(0, own);
  __syncthreads();
  for (i32 t = 0; t < steps; ++t) {
    const C fetched = ahead;
    ahead = emission(t + 1, own);
    for (i32 s = own; s < states; s += blockDim.x) {
      const bool skips = s >= 2 && symbol(s) != symbol(s - 2);
      const f64 value = log_sum_exp<C>(last[s], s ? last[s - 1] : lowest<C>(),
                                       skips ? last[s - 2] : lowest<C>()) +
                        (s == own ? fetched : emission(t, s));
      next[s] = value;
      if (paths) paths[ctc.path_row(mirrored, n, time(t)) + state(s)] = value;
    }
    f64* written = next;
    next = last, last = written;
    __syncthreads();
  }
  if (own == 0 && !mirrored) {
    const f64 on_label = states > 1 ? last[states - 2] : lowest<C>();
    losses[n] = -log_sum_exp<C>(last[states - 1], on_label, lowest<C>());
  }
}

// A warp takes one step of one sample. As in PyTorch, the gradient is exp(log_probs) minus the
// share of paths that emit each class there: it holds for log_probs that come from log_softmax.
template <class T>
__global__ void ctc_gradient(Ctc<T> ctc, const Wide<T>* scales, const Wide<T>* losses,
                             const Wide<T>* paths, bool zero_infinity, T* grad) {
  using C = Wide<T>;
  const i64 row = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / kWarp;
  const i64 t = row / ctc.batch, n = row % ctc.batch;
  const int lane = threadIdx.x % kWarp;
  if (t >= ctc.steps) return;
  grad += row * ctc.classes;
  const C loss = losses[n];
  const bool padding = t >= ctc.lengths[n].steps, bad = ctc.lengths[n].labels < 0;
  if (bad || padding || loss == highest<C>()) {
    const C fill = !bad && (padding || zero_infinity) ? 0 : loss - loss;
    for (i64 c = lane; c < ctc.classes; c += kWarp) grad[c] = convert<T>(fill);
    return;
  }
  const C scale = scales[n], *alpha = paths + ctc.path_row(0, n, t);
  const C* beta = paths + ctc.path_row(1, n, t);
  auto share = [&](i32 s, i32 c) {
    return alpha[s] == lowest<C>() ? 0 : exp(alpha[s] + loss + beta[s] - ctc.at(t, n, c));
  };
  auto write = [&](i64 c, C emitted) {
    grad[c] = convert<T>(scale * (exp(ctc.at(t, n, c)) - emitted));
  };
  _Pragma("unroll 4") for (i64 c = lane; c < ctc.classes; c += kWarp) write(c, 0);
  __syncwarp();  // other lanes now rewrite the classes that some path emits

  const CtcLabel* labels = ctc.labels + n * ctc.longest;
  const i32 length = ctc.lengths[n].labels;
  C blanks = 0;
  for (i32 j = lane; j <= length; j += kWarp) {
    blanks += share(2 * j, ctc.blank);
    if (j == length) break;
    const i32 c = labels[j].symbol;
    if (c == ctc.blank) {
      blanks += share(2 * j + 1, c);
    } else if (labels[j].is_first) {
      C emitted = 0;
      for (i32 k = j; k >= 0; k = labels[k].next) emitted += share(2 * k + 1, c);
      write(c, emitted);
    }
  }
  blanks = warp_reduce(blanks, Plus());
  if (lane == 0) write(ctc.blank, blanks);
}

}  // namespace bc
