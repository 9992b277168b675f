version: 1
family: sort
defaults:
  dtypes: [bool, ints, floats]
  skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
  batch: {along: dim}
ops:
  sort:
    signature: "input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False"
    doc: >
      (values, indices) in order along an axis. NaN is greatest, and equal elements keep their
      order whatever `stable` says.
    dtypes: [bool, ints, uints, floats]
    outputs: [values, indices]
    module: sort.order
    gradient: gradient
    reference: torch.sort(input, dim=dim, descending=descending, stable=True)
    opinfo: sort
    samples:
      - t(3, 300)
      - t(37, 3, 5), 0, True
      - t(2, 4096), 1, True
      - t(2, 17000)

  argsort:
    signature: "input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False"
    doc: The indices that `sort` gives.
    dtypes: [bool, ints, uints, floats]
    module: sort.order
    infer: infer_indices
    reference: torch.argsort(input, dim=dim, descending=descending, stable=True)
    opinfo: argsort
    samples: ["t(70, 40), 1, True"]

  msort:
    signature: "input: Tensor"
    doc: The values in ascending order along the first axis.
    outputs: [values]
    saved: [indices]
    module: sort.order
    gradient: gradient_of_msort
    batch: "_ n? *"
    reference: torch.sort(input, dim=0, stable=True).values
    opinfo: msort
    samples: ["t(40, 7)"]

  topk:
    signature: "input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True"
    doc: >
      (values, indices) of the k greatest or least elements along an axis. They are the first k of
      a stable sort, whatever `sorted` says: NaN is greatest, and ties go to the lower index.
    outputs: [values, indices]
    module: sort.order
    gradient: gradient
    reference: references.sort.topk
    opinfo: topk
    samples:
      - t(3, 3001), 50
      - t(40, 3), 4, 0, False
      - t(1, 20001), 7, 1, False
      - t(40000), 2100

  approx_max_k:
    signature: >
      operand: Tensor, k: int, reduction_dimension: int = -1, recall_target: float = 0.95,
      reduction_input_size_override: int = -1, aggregate_to_topk: bool = True
    doc: >
      `topk`, with int32 indices. It is exact, and so meets any `recall_target`. It gives k results
      in order, whatever the last two parameters say.
    dtypes: [floats]
    outputs: [values, indices]
    module: sort.order
    skus: []
    composite: approximate_first
    gradient: gradient_of_approximate
    batch: {along: reduction_dimension}
    reference: references.sort.approx_max_k
    samples: ["t(3, 200), 5", "t(40, 3), 4, 0, 0.5"]

  unsort:
    signature: "input: Tensor, indices: Tensor, shape: ints, dim: int"
    doc: Zeros, with each value put at its index along an axis. No index may repeat in a line.
    serves: [sort, msort, topk, approx_max_k, sort_key_val]
    dtypes: [floats, complex]
    module: sort.order
    infer: infer_unsorted
    skus: [{backend: [numpy, kernel], planner: plan_unsorted, bit_stable: true}]
    gradient: second_order.adjoints:gathered
    batch: {axes: "input indices shape: ...", along: dim}
