version: 1
family: reduce
ops:
  sum:
    signature: "input: Tensor, dim: ints = None, keepdim: bool = False, *, dtype: dtype = None"
    doc: The sum over some axes, or all. Integers sum to int64.
    dtypes: [bool, ints, floats, complex]
    module: reduce.sums
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    reference: torch.sum
    samples: &long_axes
      - t(3, 9001), 1
      - t(2100, 24), 0
      - t(70, 5, 33), 1, True
      - t(300, 130), -1
      - t(20011)

  count_nonzero:
    signature: "input: Tensor, dim: ints = None"
    doc: How many elements are not zero, over some axes or all.
    dtypes: [bool, ints, floats, complex]
    module: reduce.sums
    infer: infer_count
    skus: [{backend: [numpy, kernel], planner: plan_count, bit_stable: true}]
    reference: torch.count_nonzero

  argmax:
    signature: "input: Tensor, dim: int = None, keepdim: bool = False"
    doc: The position of the first greatest element, along an axis or in all. NaN is greatest.
    dtypes: [ints, floats]
    module: reduce.extrema
    infer: infer_index
    skus: [{backend: [numpy, kernel], planner: plan_index, bit_stable: true}]
    reference: torch.argmax
    samples: *long_axes

  max:
    signature: "input: Tensor, dim: int | Tensor = None, keepdim: bool = False"
    doc: >
      The greatest element; with an axis, (values, indices) along it; with a second tensor, the
      greater of each pair.
    dtypes: [bool, ints, floats]
    outputs: [values, indices]
    module: reduce.extrema
    skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    gradient: gradient
    reference: torch.max
    samples: *long_axes

  place_along_axis:
    signature: "input: Tensor, indices: Tensor, shape: ints, dim: int"
    doc: Zeros, with one value put at each index along an axis.
    serves: [max]
    dtypes: [floats]
    module: reduce.extrema
    infer: infer_placed
    skus: [{backend: [numpy, kernel], planner: plan_placed, bit_stable: true}]
