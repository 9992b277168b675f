version: 1
family: reduce
defaults:
  module: reduce.sums
  dtypes: [bool, ints, uints, floats, complex]
  batch: {along: dim}
ops:
  sum:
    signature: &accumulating >
      input: Tensor, dim: ints = None, keepdim: bool = False, *, dtype: dtype = None
    doc: The sum over some axes, or all. Integers sum to int64.
    traits: {takes: sum}
    skus: &folded [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    batch: {at: dim, totals: sum}
    autocast: {cuda: float32}
    fuses: saved
    reference: torch.sum
    sampler: references.reduce.long_axes

  mean:
    signature: *accumulating
    doc: The mean over some axes, or all. Integers need a floating `dtype`.
    dtypes: [floats, complex]
    dtype_from: output
    skus: [{backend: [numpy, kernel], planner: plan_mean}]
    gradient: mean_gradient
    batch: {at: dim, totals: mean}
    fuses: saved
    reference: torch.mean
    samples: ["t(5, 72), 1", "t(700, 24), 0, True", "t(3, 5, dtype=torch.int32), dtype=dtype"]

  prod:
    signature: *accumulating
    doc: The product over some axes, or all. Integers give int64.
    traits: {takes: product}
    skus: *folded
    gradient: product_gradient
    autocast: float32
    fuses: saved
    reference: torch.prod
    samples:
      - t(7, 6), 1
      - t(9, 16), 0, True
      - (2 * index(2, 3, 9001) - 1).to(dtype), 1
      - index(4, 3, 4, 5).to(dtype), 1

  prod_backward:
    signature: "grad: Tensor, input: Tensor"
    doc: The gradient of a product over the axes along which `grad` broadcasts.
    serves: [prod, prod_to_size]
    dtypes: [floats, complex]
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_product_backward}]
    composite: second_order.products:product
    gradient: composite
    batch: {when: grad.ndim == input.ndim}

  sum_to_size:
    signature: &to_size "input: Tensor, size: ints"
    doc: The sum over the axes along which `size` broadcasts to the input's shape.
    traits: {takes: sum}
    skus: *folded
    gradient: gradient
    batch: {axes: "input size: ...", broadcasts: size, totals: sum}
    autocast: {cuda: float32}
    fuses: saved
    reference: input.sum_to_size(size)
    opinfo: sum_to_size
    opinfo_call: "args[0], args[1] if len(args) == 2 else args[1:]"
    sampler: references.reduce.sizes
    departures: ["`size` is one argument."]

  prod_to_size:
    signature: *to_size
    doc: The product over the axes along which `size` broadcasts to the input's shape.
    traits: {takes: product}
    skus: *folded
    gradient: product_gradient
    batch: {axes: "input size: ...", broadcasts: size}
    reference: references.reduce.prod_to_size
    sampler: references.reduce.sizes

  trace:
    signature: "input: Tensor"
    doc: The sum of a matrix's diagonal.
    composite: trace
    gradient: composite
    batch: []
    autocast: float32
    reference: torch.diagonal(input).sum()
    opinfo: trace
    samples: ["t(9, 7)"]

  count_nonzero:
    signature: "input: Tensor, dim: ints = None"
    doc: How many elements are not zero, over some axes or all.
    infer: infer_count
    skus: [{backend: [numpy, kernel], planner: plan_count, bit_stable: true}]
    batch: {at: dim, totals: sum}
    fuses: saved
    reference: torch.count_nonzero

  any:
    <<: &truth
      signature: "input: Tensor, dim: ints = None, keepdim: bool = False"
      infer: infer_truth
      skus: [{backend: [numpy, kernel], planner: plan_truth, bit_stable: true}]
      upcast: false
    doc: Whether any element is not zero, over some axes or all. uint8 stays uint8.
    traits: {takes: sum}
    fuses: saved
    reference: torch.any
    samples:
      - t(40, 3) * (index(3, 40, 3) == 0).to(dtype), 1
      - index(9001, 3, 9001) == 0, 1
      - t(3, 4), ()

  all:
    <<: *truth
    doc: Whether no element is zero, over some axes or all. uint8 stays uint8.
    traits: {takes: product}
    fuses: saved
    reference: torch.all
    samples:
      - t(40, 3) * (index(3, 40, 3) != 0).to(dtype), 1
      - index(900, 900, 32) != 0, 0
      - t(3, 4), ()
