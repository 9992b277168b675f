version: 1
family: scan
defaults:
  batch: {along: dim}
ops:
  cumsum:
    signature: &arithmetic "input: Tensor, dim: int, *, dtype: dtype = None, reverse: bool = False"
    doc: >
      Running sums along an axis; with `reverse`, from its end. Integers sum to int64. Floats are
      added in a fixed tree, so sums of positive terms may fail to rise by a rounding error.
    dtypes: [bool, ints, uints, floats, complex]
    module: scan.arithmetic
    skus: [{backend: [numpy, kernel], planner: plan_sum, strided_outputs: true, in_place: [input]}]
    gradient: sum_gradient
    autocast: {cuda: float32}
    reference: references.scan.cumsum
    opinfo: [cumsum]
    sampler: references.scan.samples
    tolerances:
      - dtypes: [float32, complex64]
        ulps_of_largest: 4
        reason: a running sum near zero keeps the rounding errors of the larger ones before it

  nancumsum:
    signature: "a: Tensor, axis: int = None, dtype: dtype = None"
    doc: >
      Running sums along an axis, or of the flattened tensor, with NaN counted as zero. Integers keep
      their dtype, and bools give int64.
    dtypes: [bool, ints, uints, floats, complex]
    module: scan.arithmetic
    infer: infer_nan_sum
    skus: [{backend: [numpy, kernel], planner: plan_nan_sum}]
    gradient: nan_sum_gradient
    batch: {along: axis}
    reference: references.missing.nancumsum
    sampler: references.missing.running

  cumprod:
    signature: *arithmetic
    doc: >
      Running products along an axis; with `reverse`, from its end. Integers give int64.
    departures: [A result that overflows or underflows does not spoil the later ones that are in range.]
    dtypes: [bool, ints, uints, floats, complex]
    module: scan.arithmetic
    skus:
      - {backend: [numpy, kernel], planner: plan_product, strided_outputs: true, in_place: [input]}
    gradient: product_gradient
    autocast: {cuda: float32}
    reference: references.scan.cumprod
    opinfo: [cumprod]
    sampler: references.scan.factors
    tolerances:
      - dtypes: [float32, complex64]
        ulps_of_largest: 128
        reason: each of n factors adds a rounding error, in any order; sqrt(9001) is 95

  cumprod_backward:
    signature: &backward "grad: Tensor, input: Tensor, dim: int, reverse: bool"
    doc: The gradient of cumprod.
    serves: [cumprod]
    dtypes: [floats, complex]
    module: scan.arithmetic
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_product_backward}]
    composite: second_order.products:running_product
    gradient: composite

  cummax:
    <<: &record
      signature: &plain "input: Tensor, dim: int, *, reverse: bool = False"
      dtypes: [bool, ints, floats]
      outputs: [values, indices]
      module: scan.records
      skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}]
      gradient: gradient
      sampler: references.scan.samples
    doc: >
      The greatest element so far along an axis, and the latest position that holds it; with
      `reverse`, from the axis's end. NaN is greatest.
    traits: {greatest: true}
    reference: references.scan.cummax
    opinfo: [cummax]

  cummin:
    <<: *record
    doc: >
      The least element so far along an axis, and the latest position that holds it; with
      `reverse`, from the axis's end. NaN is least.
    traits: {greatest: false}
    reference: references.scan.cummin
    opinfo: [cummin]

  cummax_backward:
    signature: "grad: Tensor, indices: Tensor, dim: int, reverse: bool"
    doc: The gradient of cummax and cummin.
    serves: [cummax, cummin]
    dtypes: [floats]
    module: scan.records
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
    gradient: second_order.adjoints:gathered

  logcumsumexp:
    signature: *plain
    doc: log(cumsum(exp(input))) along an axis, without overflow; with `reverse`, from its end.
    dtypes: [floats, complex]
    module: scan.exponential
    skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true}]
    gradient: gradient
    reference: references.scan.logcumsumexp
    opinfo: [logcumsumexp]
    sampler: references.scan.samples

  logcumsumexp_backward:
    signature: *backward
    doc: The gradient of logcumsumexp.
    serves: [logcumsumexp]
    dtypes: [floats, complex]
    module: scan.exponential
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
    gradient: second_order.products:running_exponential
