version: 1
family: linalg
defaults:
  signature: "A: Tensor"
  dtypes: [float32, float64, complex]
  batch: "... _ _"
ops:
  linalg_det:
    doc: The determinant.
    saved: [LU, pivots]
    module: linalg.determinant
    skus: [{backend: [numpy, cusolver], planner: plan}]
    gradient: gradient
    constants: [LU]
    reference: torch.linalg.det
    departures: ["At a singular matrix the gradient is the true one, the matrix of cofactors."]
    sampler: references.linalg.square_samples
    tolerances: &conditioned
      - &in_norm
        dtypes: [float32, float64, complex]
        ulps_of_largest: 64
        reason: the error is bounded in norm, by the condition number times eps

  linalg_slogdet:
    doc: The determinant's sign or phase, and the logarithm of its magnitude; 0 and -inf if it is 0.
    outputs: [sign, logabsdet]
    saved: [LU, pivots]
    module: linalg.determinant
    infer: infer_logarithm
    skus: [{backend: [numpy, cusolver], planner: plan_logarithm}]
    gradient: logarithm_gradient
    constants: [LU]
    reference: torch.linalg.slogdet
    sampler: references.linalg.square_samples
    tolerances: *conditioned

  logdet:
    signature: "input: Tensor"
    doc: The logarithm of the determinant. It is -inf if that is 0, and NaN if that is real and negative.
    saved: [LU, pivots]
    module: linalg.determinant
    infer: infer_logdet
    skus: [{backend: [numpy, cusolver], planner: plan_logdet}]
    gradient: logdet_gradient
    constants: [LU]
    reference: torch.logdet
    samples: ["torch.eye(6, dtype=dtype) + t(3, 6, 6) / 8", "t(1, 3, 3) / 8 - torch.eye(3, dtype=dtype)"]
    tolerances: *conditioned

  linalg_matrix_exp:
    doc: The matrix exponential. A matrix with a NaN or an infinity gives NaNs.
    dtypes: [floats, complex]
    synchronizes: true
    module: linalg.exponential
    skus: [{backend: [numpy, cublas], planner: plan}]
    gradient: gradient
    reference: torch.linalg.matrix_exp
    opinfo: matrix_exp
    sampler: references.linalg.exponential_samples
    tolerances: *conditioned

  linalg_matrix_power:
    signature: "input: Tensor, n: int"
    doc: >
      The matrix to an integer power, by repeated squaring. A negative one inverts it first, and so
      waits for the device.
    dtypes: [ints, uints, floats, complex]
    composite: "linalg.powers:matrix_power"
    fuses: saved
    gradient: composite
    batch: []
    autocast: lower
    autocast_if: n > 1
    reference: torch.linalg.matrix_power
    samples: ["t(3, 5, 5), 3", "t(9, 9) / 3, 6", "t(2, 4, 4), 0", "t(4, 4), 1"]
    tolerances:
      - *in_norm
      - {dtypes: [halves], ulps_of_largest: 2, reason: "as in PyTorch, each product is rounded to 16 bits"}

  linalg_matrix_norm:
    signature: >
      A: Tensor, ord: float | str = 'fro', dim: ints = (-2, -1), keepdim: bool = False, *,
      dtype: dtype = None
    doc: >
      'fro' or 'nuc'; the greatest sum of magnitudes in a column (1) or a row (inf), or the greatest
      singular value (2); the least for a negative ord. 'nuc', 2 and -2 wait for the device.
    dtypes: [floats, complex]
    composite: "linalg.norm:composite"
    gradient: composite
    batch: []
    autocast: {cuda: float32}
    reference: torch.linalg.matrix_norm
    departures: ["float16 and bfloat16 are served for every ord."]
    samples: ["t(3, 9, 7), 1", "t(40, 3, 33), -inf, (2, 0), True", "t(2, 40, 35), 'nuc'", "t(0, 3), 'nuc'"]
    tolerances: *conditioned

  linalg_norm:
    signature: >
      A: Tensor, ord: float | str = None, dim: ints = None, keepdim: bool = False, *,
      dtype: dtype = None
    doc: >
      linalg_vector_norm over one axis, or linalg_matrix_norm over two. With neither `ord` nor `dim`,
      the 2-norm of all the elements.
    dtypes: [floats, complex]
    composite: "linalg.norm:norm"
    fuses: saved
    gradient: composite
    batch: []
    autocast: {cuda: float32}
    reference: torch.linalg.norm
    samples: ["t(3, 9, 7), 1, (0, 2)", "t(2, 3, 4)"]
    tolerances: *conditioned

  linalg_cond:
    signature: "A: Tensor, p: float | str = None"
    doc: >
      The condition number in an `ord` of linalg_matrix_norm, 2 by default. Only 2 and -2 take a matrix
      that is not square.
    synchronizes: true
    composite: "linalg.norm:condition"
    gradient: composite
    batch: []
    autocast: {cpu: float32}
    reference: references.linalg.cond
    opinfo: linalg.cond
    sampler: references.linalg.condition_samples
    tolerances: *conditioned

  linalg_vander:
    signature: "x: Tensor, *, N: int = None"
    doc: The powers 0 to N - 1 of each element, on a new last axis. Integers give int64.
    dtypes: [ints, float32, float64, complex]
    composite: "linalg.powers:vander"
    fuses: saved
    gradient: composite
    batch: []
    reference: torch.linalg.vander
    samples: ["t(3, 5), N=4"]

  kron:
    signature: "input: Tensor, other: Tensor"
    doc: The Kronecker product, along every axis.
    dtypes: [bool, ints, floats, complex]
    dtype_from: output
    module: linalg.kron
    skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}]
    gradient: gradient
    batch: {when: input.ndim >= other.ndim, axes: "input: n *"}
    reference: torch.kron(input.contiguous(), other.contiguous())
    opinfo: kron
    samples: ["t(3, 2, 5), t(4, 8)", "t(), t(3)", "t(), t()", "t(2, 0), t(3, 3)", "t(3), t(2, 2, dtype=torch.float64)"]
