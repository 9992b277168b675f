version: 1
family: sort
defaults:
  dtypes: [ints, floats]
  outputs: [values, indices]
  module: sort.statistics
  gradient: reduce.extrema:gradient
ops:
  kthvalue:
    signature: "input: Tensor, k: int, dim: int = -1, keepdim: bool = False"
    doc: (values, indices) of element k, counted from 1, of a stable sort along an axis.
    infer: infer_kth
    skus: [{backend: [numpy, kernel], planner: plan_kth, bit_stable: true}]
    batch: {along: dim}
    reference: references.sort.kthvalue
    opinfo: kthvalue
    samples: ["t(3, 700), 300", "t(33, 4), 1, 0, True", "t(33000), 20000"]

  median: &median
    signature: "input: Tensor, dim: int = None, keepdim: bool = False"
    doc: >
      The lower median; with an axis, (values, indices) along it. A line that holds NaN gives NaN.
    skus: [{backend: [numpy, kernel], planner: plan_median, bit_stable: true}]
    batch: {along: dim}
    traits: {skips_nan: false}
    reference: torch.median
    samples: ["t(3, 700), 1", "t(31, 20)", "t(4, 9).sqrt(), 1, True"]

  nanmedian:
    <<: *median
    doc: As `median`, of what is not NaN. A line of NaN alone gives NaN.
    traits: {skips_nan: true}
    reference: torch.nanmedian
    samples:
      - t(3, 700).sqrt(), 1
      - t(3, 40).sqrt(), 0, True
      - t(33000).sqrt()

  mode:
    signature: "input: Tensor, dim: int = -1, keepdim: bool = False"
    doc: >
      (values, indices) of the most frequent element along an axis: the least of such, at its last
      place.
    dtypes: [bool, ints, floats]
    skus: [{backend: [numpy, kernel], planner: plan_mode, bit_stable: true}]
    batch: {along: dim}
    reference: references.sort.mode
    opinfo: mode
    samples: ["index(20, 3, 300).to(dtype)", "index(3, 9, 4).to(dtype), 0, True"]

  quantile: &quantile
    signature: >
      input: Tensor, q: Operand, dim: int = None, keepdim: bool = False, *,
      interpolation: str = "linear"
    doc: >
      The quantiles at `q`, a number or a vector in [0, 1], along an axis or of all. `interpolation`
      is "linear", "lower", "higher", "nearest" or "midpoint". A line that holds NaN gives NaN.
    departures: It takes lines of more than 2^24 elements too.
    dtypes: [float32, float64]
    outputs: [output]
    saved: [below, above, weight, slope]
    module: sort.quantile
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    saved_gradient: second_order.saved:quantile
    batch: {axes: "input: ...", along: dim}
    autocast: {cpu: float32}
    traits: {skips_nan: false}
    reference: torch.quantile
    samples:
      - t(3, 30, 2), t(4, domain=(0, 1)), 1
      - t(4, 9).sqrt(), 0.3, 0, interpolation="higher"
      - t(400), 0.37, interpolation="nearest"
      - t(5, 4), 1, -1, True, interpolation="lower"

  nanquantile:
    <<: *quantile
    doc: As `quantile`, of what is not NaN. A line of NaN alone gives NaN.
    traits: {skips_nan: true}
    reference: torch.nanquantile
    samples:
      - t(3, 30, 2).sqrt(), t(4, domain=(0, 1)), 1
      - t(2, 20).sqrt(), 0.7, 0, interpolation="higher"
