# A window with `sym=False` is periodic: one of M + 1 points, less its last. A `shape` is a formula of
# the parameters, the offset x from the middle, and the `span` from the first point to the last.
version: 1
family: fft
defaults:
  signature: "M: int, *, sym: bool = True, dtype: dtype = None, device: device = None"
  dtypes: [float32, float64]
  dtype_from: output
  module: fft.windows
  skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true}]
  fuses: recomputed
  samples: ["33, dtype=dtype", "16, sym=False", "1, sym=False"]
ops:
  window_hann:
    doc: A raised cosine of M points that falls to 0. With `sym=False`, any window is periodic.
    traits: {cosines: [0.5, 0.5]}
    reference: torch.signal.windows.hann

  window_hamming:
    doc: A raised cosine of M points that falls to 0.08.
    traits: {cosines: [0.54, 0.46]}
    reference: torch.signal.windows.hamming

  window_blackman:
    doc: Blackman's sum of three cosines, at M points.
    traits: {cosines: [0.42, 0.5, 0.08]}
    reference: torch.signal.windows.blackman

  window_nuttall:
    doc: Nuttall's sum of four cosines, at M points.
    traits: {cosines: [0.3635819, 0.4891775, 0.1365995, 0.0106411]}
    reference: torch.signal.windows.nuttall

  window_general_hamming:
    signature: "M: int, *, alpha: float = 0.54, sym: bool = True, dtype: dtype = None, device: device = None"
    doc: alpha - (1 - alpha) * cos(2 * pi * n / (M - 1)), at M points.
    reference: torch.signal.windows.general_hamming
    samples: ["33, alpha=0.7, dtype=dtype"]

  window_general_cosine:
    signature: "M: int, *, a: floats, sym: bool = True, dtype: dtype = None, device: device = None"
    doc: The sum over k of (-1)^k * a[k] * cos(2 * pi * k * n / (M - 1)), at M points.
    checks: {len(a) > 0: "'a' needs at least one coefficient"}
    reference: torch.signal.windows.general_cosine
    samples: ["33, a=(0.5, 0.3, 0.2), dtype=dtype", "4, a=[2]"]

  window_bartlett:
    doc: A triangle of M points that falls to 0.
    traits: {shape: 1 - abs(2 * x / span)}
    reference: torch.signal.windows.bartlett

  window_cosine:
    doc: sin(pi * (n + 0.5) / M), at M points.
    traits: {shape: cos(pi * x / (span + 1))}
    reference: torch.signal.windows.cosine

  window_gaussian:
    signature: "M: int, *, std: float = 1.0, sym: bool = True, dtype: dtype = None, device: device = None"
    doc: exp(-(x / std)^2 / 2), at M points whose offset from the middle is x.
    checks: {std > 0: "'std' is {std}; it must be positive"}
    traits: {shape: exp(-0.5 * (x / std) * (x / std))}
    reference: torch.signal.windows.gaussian
    samples: ["33, std=5, dtype=dtype"]

  window_exponential:
    signature: "M: int, *, center: float = None, tau: float = 1.0, sym: bool = True, dtype: dtype = None, device: device = None"
    doc: exp(-abs(n - center) / tau), at M points. The center is by default the middle.
    checks:
      tau > 0: "'tau' is {tau}; it must be positive"
      center is None or not sym: "'center' needs 'sym=False'"
    traits: {shape: exp(-abs(x) / tau)}
    reference: torch.signal.windows.exponential
    samples: ["33, tau=5, dtype=dtype", "1, center=2, sym=False"]

  window_kaiser:
    signature: "M: int, *, beta: float = 12.0, sym: bool = True, dtype: dtype = None, device: device = None"
    doc: i0(beta * sqrt(1 - u^2)) / i0(beta), at M points u from -1 to 1. No beta overflows it.
    checks: {beta >= 0: "'beta' is {beta}; it must not be negative"}
    traits:
      shape: |
        u = 2 * x / span; r = sqrt((span - 2 * x) * (span + 2 * x)) / span
        bessel_i0e(beta * r) / bessel_i0e(beta) * exp(-beta * u * u / (1 + r))
    reference: torch.signal.windows.kaiser
    samples: ["33, dtype=dtype", "16, beta=3, sym=False", "1"]
