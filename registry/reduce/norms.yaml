version: 1
family: reduce
defaults:
  module: reduce.distances
  dtypes: [float32, float64]
  batch: {along: dim}
ops:
  linalg_vector_norm:
    signature: >
      x: Tensor, ord: float = 2, dim: ints = None, keepdim: bool = False, *, dtype: dtype = None
    doc: The norm of order `ord` over some axes, or all. Order 0 counts what is not zero.
    dtypes: [floats, complex]
    result: real
    formula: length = norm(x, ord); length
    row: reduce.rows:vector_norm
    saved: [length]
    gradient: {x: "norm_backward(x, length, ord, grad if grad_length is None else grad + grad_length)"}
    autocast: {cuda: float32}
    fuses: saved
    reference: torch.linalg.vector_norm
    samples: ["t(5, 72), 2, 1", "index(4, 9, 16).to(dtype), inf, 0", "t(3, 2001), 2.5"]

  cdist:
    signature: >
      x1: Tensor, x2: Tensor, p: float = 2.0,
      compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
    doc: The p-norm distance between each row of `x1` and each row of `x2`.
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    batch: {axes: "x1: ... m _; x2: ... n _", broadcasts: true}
    autocast: float32
    reference: torch.cdist
    samples:
      - t(5, 8), t(7, 8)
      - t(2, 70, 19), t(17, 19), 2, "donot_use_mm_for_euclid_dist"
      - t(16, 5), t(66, 5), inf
      - t(20, 5), t(16, 5), 1.5
    departures:
      - No `compute_mode` uses a matrix product, so near points keep their accuracy in each.

  pdist:
    signature: "input: Tensor, p: float = 2.0"
    doc: The p-norm distance between each pair of rows, as the upper triangle of cdist, row by row.
    infer: infer_pairs
    skus: [{backend: [numpy, kernel], planner: plan_pairs}]
    gradient: pairs_gradient
    batch: []
    autocast: {cuda: float32}
    reference: torch.nn.functional.pdist
    samples: ["t(6, 8)", "t(40, 3), 1"]
    skips: [{when: "layout == 'empty'", reason: "with no rows, PyTorch's backward pass crashes"}]

  pdist_square:
    signature: "input: Tensor, rows: int"
    doc: The symmetric matrix with `input` as its upper triangle, and zeros on its diagonal.
    serves: [pdist]
    infer: infer_square
    skus: [{backend: [numpy, kernel], planner: plan_square, bit_stable: true}]
    gradient: second_order.adjoints:upper_pairs
    batch: []
