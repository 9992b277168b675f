version: 1
family: sort
ops:
  unique: &unique
    signature: >
      input: Tensor, sorted: bool = True, return_inverse: bool = False,
      return_counts: bool = False, dim: int = None, *, size: int = None, fill_value: Scalar = 0
    doc: >
      The distinct elements, or slices along `dim`, always in ascending order; on request also the
      place of each input among them, and their counts. No NaN equals another. With `size` there are
      that many, cut off or padded with `fill_value` and counts of 0; nothing is then read back from
      the device. Without `size` and `dim`, the values may share memory with room for the whole input.
      Complex numbers ascend by their real parts, then their imaginary ones. Equal elements share the
      gradient.
    dtypes: [bool, ints, uints, floats, complex]
    outputs: [values, inverse, counts]
    dynamic_size: {parameter: size, count: count}
    module: sort.unique
    traits: {sorts: true}
    skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    gradient: gradient
    scalar_gradients: [fill_value]
    reference: references.sort.unique
    opinfo: unique
    samples:
      - index(90, 70, 40).to(dtype), True, True, True
      - index(2, 5, 40).to(dtype), True, True, True, 1

  unique_consecutive:
    <<: *unique
    signature: >
      input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int = None, *,
      size: int = None, fill_value: Scalar = 0
    doc: As `unique`, but nothing is sorted, and only equal neighbours are joined.
    dtypes: [bool, ints, floats]
    traits: {sorts: false}
    reference: references.sort.unique_consecutive
    opinfo: unique_consecutive
    samples:
      - index(2, 70, 70).to(dtype), True, True
      - index(2, 40, 2).to(dtype), True, True, 0

  find_runs:
    signature: >
      input: Tensor, dim: int | None, sorts: bool, return_inverse: bool, return_starts: bool
    doc: >
      The number of runs of equal elements, or slices along `dim`, after sorting them or not. For
      elements, also each run's value and, on request, each element's run, and where each run starts
      and the last ends. There is room for a run an element, and what is left over is not written.
    outputs: [found, values, inverse, starts]
    serves: [unique, unique_consecutive]
    dtypes: [bool, ints, uints, floats, complex]
    module: sort.unique
    infer: infer_runs
    skus: [{backend: [numpy, kernel], planner: plan_runs, bit_stable: true}]
    gradient: runs_gradient

  bincount:
    signature: "input: Tensor, weights: Tensor = None, minlength: int = 0, *, size: int = None"
    doc: >
      How often each whole number from 0 on occurs, or the sum of its weights. With `size` there are
      that many bins, larger numbers are dropped, and nothing is read back from the device.
    dtypes: [ints]
    dynamic_size: {parameter: size, count: count_bins}
    module: sort.tally
    skus: &tallies
      - {backend: numpy, planner: plan, accumulator: float64}
      - {backend: kernel, planner: plan, accumulator: float64, deterministic: false}
      - {backend: kernel, planner: plan, accumulator: float64}
    gradient: gradient
    reference: references.sort.bincount
    opinfo: bincount
    samples:
      - index(100, 9001).to(dtype)
      - index(100, 900).to(dtype), t(900, dtype=torch.float32), 200
      - index(40000, 50)

  histc:
    signature: "input: Tensor, bins: int = 100, min: int | float = 0, max: int | float = 0"
    doc: >
      How many elements fall in each of `bins` even bins from `min` to `max`, in the input's dtype.
      Equal bounds stand for those of the data. NaN, and what lies outside, is not counted.
    dtypes: [ints, floats]
    module: sort.even_bins
    skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    reference: references.sort.histc
    opinfo: histc
    upcast: false
    samples:
      - t(9, 20), 7
      - t(9001).sqrt(), 12, 0.5, 2
      - t(1).expand(5), 4

  histogram:
    signature: >
      input: Tensor, bins: int | Tensor = 100, *, range: floats = None, weight: Tensor = None,
      density: bool = False
    doc: >
      (hist, bin_edges). `bins` is the edges, or a number of even bins over `range`, by default that
      of the data. A bin has its lower edge, and the last one its upper edge too.
    dtypes: [float32, float64]
    outputs: [hist, bin_edges]
    module: sort.histogram
    skus: *tallies
    gradient: sort.histogram_gradient:gradient
    reference: references.sort.histogram
    opinfo: histogram
    samples:
      - t(70, 70), 12
      - t(500), torch.tensor([-1, 0, 0.1, 3], dtype=dtype), weight=t(500).abs(), density=True
      - t(500).sqrt(), 4, range=(0, 1)

  histogramdd:
    signature: >
      input: Tensor, bins: ints | Tensors, *, range: floats = None, weight: Tensor = None,
      density: bool = False
    doc: >
      As `histogram`, for points whose coordinates lie along the last axis. `bins` has an entry for
      each coordinate, or one number for all, and `range` a pair.
    dtypes: [float32, float64]
    outputs: [hist, bin_edges]
    module: sort.histogram
    infer: infer_dd
    skus: *tallies
    gradient: sort.histogram_gradient:gradient
    reference: references.sort.histogramdd
    opinfo: histogramdd
    samples:
      - t(700, 2), [4, 5]
      - t(5, 60, 3), 2, range=(-1, 1, 0, 2, -2, 2), density=True
      - t(90, 2), [t(4).sort().values, t(3).sort().values], weight=t(90)
