version: 1
family: gemm
defaults:
  dtypes: [ints, uints, floats, complex]
  module: gemm.vectors
  fuses: saved
  gradient: composite
  tolerances:
    - &cancelling
      dtypes: [float32, complex64]
      ulps_of_largest: 4
      reason: a sum's rounding error follows the size of its terms, however they cancel
ops:
  linalg_vecdot:
    signature: "x: Tensor, y: Tensor, *, dim: int = -1"
    doc: The sum of conj(x) * y along an axis, after they are broadcast.
    composite: vecdot
    autocast: lower
    reference: references.gemm.vecdot
    opinfo: linalg.vecdot
    departures: ["Integers are served too, and keep their dtype."]
    samples: ["t(5, 72), t(72)", "t(40, 1), t(40, 9), dim=0"]

  dot:
    signature: "input: Tensor, tensor: Tensor"
    doc: The sum of the products of two vectors.
    composite: dot
    traits: {conjugates: false}
    autocast: {cuda: widest}
    reference: torch.dot
    samples: &vectors ["t(72), t(72)", "t(0), t(0)"]

  vdot:
    signature: "input: Tensor, other: Tensor"
    doc: dot(conj(input), other).
    composite: dot
    traits: {conjugates: true}
    autocast: {cuda: widest}
    reference: torch.vdot
    samples: *vectors

  outer:
    signature: "input: Tensor, vec2: Tensor"
    doc: The matrix of input[i] * vec2[j].
    composite: outer
    dtypes: &every [bool, ints, uints, floats, complex]
    dtype_from: promoted
    fuses: recomputed
    reference: torch.outer
    samples: ["t(9), t(16)"]

  addr:
    signature: "input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1"
    doc: beta * input + alpha * outer(vec1, vec2). Where beta is 0, `input` is ignored, NaN and all.
    composite: addr
    dtypes: *every
    dtype_from: promoted
    fuses: recomputed
    scalar_gradients: [alpha, beta]
    autocast: {cuda: lower}
    reference: torch.addr
    samples: ["t(9, 16), t(9), t(16)", "(t(16) * nan).to(dtype), t(9), t(16), beta=0, alpha=2"]

  mv:
    signature: "input: Tensor, vec: Tensor"
    doc: The product of a matrix and a vector.
    composite: mv
    autocast: {cuda: lower}
    reference: torch.mv
    samples: ["t(17, 40), t(40)"]

  addmv:
    signature: "input: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1"
    doc: beta * input + alpha * (mat @ vec). Where beta is 0, `input` is ignored, NaN and all.
    composite: addmv
    dtype_from: mat
    scalar_gradients: [alpha, beta]
    autocast: {cuda: lower}
    reference: torch.addmv
    samples: ["t(17), t(17, 40), t(40), beta=2, alpha=-3", "(t(1) * nan).to(dtype), t(9, 8), t(8), beta=0"]
    tolerances:
      - *cancelling
      - dtypes: [halves]
        ulps_of_largest: 1
        reason: as in PyTorch's unfused steps, a term is rounded to 16 bits before it is used

  linalg_cross:
    signature: "input: Tensor, other: Tensor, *, dim: int = -1"
    doc: The cross product of the vectors along an axis of length 3. The other axes broadcast.
    infer: infer_cross
    skus: [{backend: [numpy, kernel], planner: plan_cross, strided_outputs: true, bit_stable: true}]
    fuses: recomputed
    gradient: cross_gradient
    kept_for: {input: [other], other: [input]}
    batch: {along: dim, broadcasts: true}
    reference: torch.linalg.cross
    samples: ["t(37, 3), t(37, 3)", "t(4, 3, 1), t(1, 3, 5), dim=1"]

  cross:
    signature: "input: Tensor, other: Tensor, dim: int = None"
    doc: linalg_cross, by default along the first axis of length 3.
    composite: cross
    fuses: recomputed
    autocast: {cuda: widest}
    reference: torch.cross
    samples: ["t(5, 3, 3), t(5, 3, 3)"]
