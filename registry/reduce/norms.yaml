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

  renorm:
    signature: "input: Tensor, p: float, dim: int, maxnorm: float"
    doc: Scales down each slice across `dim` whose p-norm is over `maxnorm`, to that norm.
    dtypes: [floats, complex]
    formula: |
      length = norm(input, p); over = length > real(maxnorm); padded = length + 1e-7
      scale = real(maxnorm) / padded if over else 1
      input * scale
    row: reduce.rows:renorm
    saved: [length]
    gradient:
      input: |
        pull = sum(real(conj(grad) * input)) * scale / padded
        dx = grad * scale - norm_backward(input, length, p, pull) if over else grad
        dx if grad_length is None else dx + norm_backward(input, length, p, grad_length)
    batch: {when: dim % input.ndim == 0, axes: n *}
    autocast: {cuda: float32}
    reference: torch.renorm
    samples: ["t(9, 40), 2, 0, 6", "t(4, 3, 5), 1.5, 1, 6", "index(3, 8, 2).to(dtype), inf, 0, 1.5"]

  dist:
    signature: "input: Tensor, other: Tensor, p: float = 2"
    doc: The p-norm of all of input - other.
    dtypes: [floats, complex]
    dtype_from: promoted
    composite: linalg_vector_norm(input - other, p)
    gradient: composite
    batch: []
    autocast: {cuda: float32}
    fuses: saved
    reference: torch.dist
    samples: ["t(5, 24), t(24)"]

  pairwise_distance:
    signature: "x1: Tensor, x2: Tensor, p: float = 2.0, eps: Scalar = 1e-6, keepdim: bool = False"
    doc: The p-norm of x1 - x2 + eps along the last axis.
    dtypes: [ints, floats, complex]
    dtype_from: promoted
    composite: linalg_vector_norm(x1 - x2 + eps, p, -1, keepdim)
    gradient: composite
    scalar_gradients: [eps]
    batch: {axes: "... _", broadcasts: true}
    autocast: {cuda: float32}
    fuses: saved
    reference: torch.nn.functional.pairwise_distance
    samples: ["t(5, 24), t(5, 24)", "t(3, 1, 8), t(4, 8), 1"]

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
