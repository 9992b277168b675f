// A decay for each key channel (Kimi Delta Attention). It lies inside the sum of q . k, where the
// factors exp(c_i) and exp(-c_j) would overflow. So what involves pairs of tokens is found here by
// running products of exp(g), which never exceed 1, and without tensor cores.
//
// A block takes a chunk. A thread has one token, and kOwn of its channels.
#include "channels.cuh"

namespace bc::delta {

constexpr int kOwn = 16;

template <class R>
struct ChannelRows {
  using Real = typename R::Real;
  using Own = Array<Real, kOwn>;
  static constexpr int kPack = 16 / sizeof(Real);
  static constexpr int kLanes = R::kDepth / kOwn, kThreads = R::kSize * kLanes;
  using Matrix = Real[R::kSize][R::kDepth];
  alignas(16) Matrix q, k, decay;

  // Lanes take packs of channels in turn, so that their reads of a row meet no bank twice.
  // Neighbours have the same channels, which halves the cycles of a 16-byte load.
  static BC_INLINE int token() { return threadIdx.x / (2 * kLanes) * 2 + threadIdx.x % 2; }
  static BC_INLINE int part() { return threadIdx.x / 2 % kLanes; }
  static BC_INLINE int channel(int n) { return (n / kPack * kLanes + part()) * kPack + n % kPack; }

  template <class T>
  static BC_INLINE Own read(const T* row, int columns = R::kDepth) {
    Own own;
    BC_UNROLL for (int n = 0; n < kOwn; n += kPack) {
      const bool live = row && channel(n) < columns;
      const auto pack =
          live ? convert_pack<Real>(load<kPack>(row + channel(n))) : splat<kPack>(Real(0));
      BC_UNROLL for (int i = 0; i < kPack; ++i) own[n + i] = pack[i];
    }
    return own;
  }
  template <class T>
  static BC_INLINE void write(T* row, const Own& own, int columns = R::kDepth) {
    BC_UNROLL for (int n = 0; n < kOwn; n += kPack) {
      Pack<Real, kPack> pack;
      BC_UNROLL for (int i = 0; i < kPack; ++i) pack[i] = own[n + i];
      if (row && channel(n) < columns) store(row + channel(n), convert_pack<T>(pack));
    }
  }
  static BC_INLINE void each(auto visit) { BC_UNROLL for (int n = 0; n < kOwn; ++n) visit(n); }
  static BC_INLINE Real dot(const Own& a, const Own& b) {
    Real sum = 0;
    each([&](int n) { sum += a[n] * b[n]; });
    return strided_sum(sum, 2, 2 * kLanes);
  }

  template <class G>
  BC_INLINE void fill(const R& rule, const Tokens<const G>& g, const Chunk& chunk,
                      Real q_factor = 1, Real k_factor = 1) {
    auto copy = [&](Matrix& to, const auto& from, auto function) {
      Own own = read(from.of(chunk)(token()), from.columns);
      each([&](int n) { own[n] = function(own[n]); });
      write(to[token()], own);
    };
    copy(q, rule.q, [=](Real x) { return x * q_factor; });
    copy(k, rule.k, [=](Real x) { return x * k_factor; });
    copy(decay, g, [](Real x) { return exp(x); });
    __syncthreads();
  }
};

template <class R>
struct Decayed {
  Tokens<typename R::Element> q, k, written;  // times exp(c), and k times exp(c_last - c)
  typename R::Real* whole;                    // [chunk, channel]: exp(c_last)
  typename R::Real* products;                 // [chunk, 2, i, j]: Q K^T and K K^T; may be null
};

template <class R, class G>
__global__ void __launch_bounds__(ChannelRows<R>::kThreads)
    decay_channels(const __grid_constant__ R rule, Tokens<const G> g, Decayed<R> to) {
  using Rows = ChannelRows<R>;
  using T = typename R::Element;
  using Real = typename R::Real;
  auto& rows = *ptx::dynamic_shared<Rows>();
  const Chunk chunk = rule.chunk(blockIdx.x);
  rows.fill(rule, g, chunk);

  if (const int d = threadIdx.x; d < R::kDepth) {
    const auto q = to.q.of(chunk, d), k = to.k.of(chunk, d), written = to.written.of(chunk, d);
    Real so_far = 1, to_end = 1;
    for (int i = 0, j = chunk.count - 1; j >= 0 && d < to.q.columns; ++i, --j) {
      so_far *= rows.decay[i][d];
      *q(i) = convert<T>(rows.q[i][d] * so_far), *k(i) = convert<T>(rows.k[i][d] * so_far);
      *written(j) = convert<T>(rows.k[j][d] * to_end);
      to_end *= rows.decay[j][d];
    }
    to.whole[chunk.number * R::kDepth + d] = so_far;
  }
  if (!to.products) return;

  // Key j, as token i finds it.
  const int j = Rows::token(), first = shuffle(j, 0);
  Real* column = to.products + 2 * chunk.number * R::kSize * R::kSize + j;
  typename Rows::Own key{};
  _Pragma("unroll 1") for (int i = 0; i < R::kSize; ++i) {
    Real score = 0, overlap = 0;
    if (i >= first) {
      const auto k = Rows::read(rows.k[i]), decay = Rows::read(rows.decay[i]);
      Rows::each([&](int n) { key[n] = i == j ? k[n] : key[n] * decay[n]; });
      score = Rows::dot(Rows::read(rows.q[i]), key), overlap = Rows::dot(k, key);
    }
    if (const int which = Rows::part(); which < 2)
      column[(which * R::kSize + i) * R::kSize] = which ? overlap : score;
  }
}

template <class R>
struct ChannelGradients {
  using T = typename R::Element;
  const Undecayed<R>* undecayed;
  const T *states, *d_states;  // [chunk, value, kDepth]
  i32 value_size;
  Tokens<T> dq, dk;
  Tokens<typename R::Real> dg;
  Strided<typename R::Real, 3> d_beta;
};

// Finishes gradients.cu. Each sum over pairs is by Horner's rule, and starts from the product with
// the state, which so gets its decay on the way.
template <class R, class G>
__global__ void __launch_bounds__(ChannelRows<R>::kThreads)
    channel_gradients(const __grid_constant__ R rule, Tokens<const G> g, ChannelGradients<R> a) {
  using Rows = ChannelRows<R>;
  using Real = typename R::Real;
  auto& rows = *ptx::dynamic_shared<Rows>();
  const Chunk chunk = rule.chunk(blockIdx.x);
  if (!chunk.count) return;
  const auto& f = rule.factors[chunk.number];
  const auto& given = a.undecayed[chunk.number];
  const int own = Rows::token(), d = threadIdx.x;  // the first threads each have a channel too

  // The state that leaves the chunk times its gradient, for channel d. It starts as S . dS.
  Real leaving = 0;
  typename Rows::Own share{};
  for (i64 v = own; v < a.value_size; v += R::kSize) {
    const i64 at = (chunk.number * a.value_size + v) * R::kDepth;
    const auto s = Rows::read(a.states + at), ds = Rows::read(a.d_states + at);
    Rows::each([&](int n) { share[n] += s[n] * ds[n]; });
  }
  Rows::write(rows.q[own], share), __syncthreads();
  for (int i = 0; i < R::kSize && d < R::kDepth; ++i) leaving += rows.q[i][d];
  __syncthreads();
  rows.fill(rule, g, chunk, f.over_q[own], f.over_k[own]);

  auto reading = Rows::read(given.reading[own]), recalling = Rows::read(given.recalling[own]);
  _Pragma("unroll 4") for (int j = 0; j <= own; ++j) {
    const auto k = Rows::read(rows.k[j]), decay = Rows::read(rows.decay[j]);
    const Real dp = convert<Real>(given.d_scores[own][j]) * f.beta[j];
    const Real dl = j < own ? convert<Real>(given.d_system[own][j]) * f.beta[j] : 0;
    Rows::each([&](int n) {
      reading[n] = reading[n] * decay[n] + dp * k[n];
      recalling[n] = recalling[n] * decay[n] + dl * k[n];
    });
  }
  auto writing = Rows::read(given.writing[own]);
  _Pragma("unroll 4") for (int i = R::kSize - 1; i > own; --i) {
    const auto q = Rows::read(rows.q[i]), k = Rows::read(rows.k[i]);
    const auto decay = Rows::read(rows.decay[i]);
    const Real dp = convert<Real>(given.d_scores[i][own]) * rule.scale;
    const Real dl = convert<Real>(given.d_system[i][own]);
    Rows::each([&](int n) { writing[n] = (writing[n] + dp * q[n] - dl * k[n]) * decay[n]; });
  }

  const auto q = Rows::read(rows.q[own]), k = Rows::read(rows.k[own]);
  const Real diagonal = convert<Real>(given.d_scores[own][own]) * rule.scale, beta = f.beta[own];
  typename Rows::Own dq, dk, dc;
  Rows::each([&](int n) {
    writing[n] += diagonal * q[n];
    dq[n] = rule.scale * reading[n], dk[n] = beta * writing[n] - recalling[n];
    dc[n] = q[n] * dq[n] - k[n] * (recalling[n] + beta * writing[n]);
  });
  auto write = [&](const auto& to, auto& d, const auto& x, Real over_norm) {
    const Real along = rule.normalises ? Rows::dot(x, d) : 0;
    Rows::each([&](int n) { d[n] = (d[n] - x[n] * along) * over_norm; });
    Rows::write(to.of(chunk)(own), d, to.columns);
  };
  __syncwarp();
  write(a.dq, dq, q, f.over_q[own]), write(a.dk, dk, k, f.over_k[own]);
  const Real d_beta = Rows::dot(k, writing);
  if (own < chunk.count && Rows::part() == 0)
    *a.d_beta.at(chunk.row, chunk.first + own, chunk.head) = d_beta;

  // dg is `leaving`, plus the sum of dc from a token on.
  share = Rows::read(given.writing[own]);
  Rows::each([&](int n) { share[n] *= beta * k[n]; });
  __syncthreads();
  Rows::write(rows.q[own], dc), Rows::write(rows.k[own], share), __syncthreads();
  if (d >= a.dg.columns) return;
  for (int j = 0; j < R::kSize; ++j) leaving = leaving * rows.decay[j][d] + rows.k[j][d];
  const auto dg = a.dg.of(chunk, d);
  for (int i = chunk.count - 1; i >= 0; --i) *dg(i) = leaving += rows.q[i][d];
}

}  // namespace bc::delta
