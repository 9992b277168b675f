version: 1
family: reduce
ops:
  var:
    <<: &spread
      signature: >
        input: Tensor, dim: bool | ints = None, unbiased: bool = None, keepdim: bool = False, *,
        correction: float = None
      dtypes: [floats, complex]
      saved: [mean, spread]
      module: reduce.moments
      skus: [{backend: [numpy, kernel], planner: plan}]
      gradient: gradient
      samples: ["t(5, 72), 1", "t(3, 9001), 1, False", "t(2100, 24), 0, correction=2.5"]
    doc: The variance over some axes, or all, with n - correction degrees of freedom; n - 1 by default.
    traits: {root: false}
    saved_gradient: second_order.saved:variance
    batch: {when: type(dim) is not bool, along: dim}
    fuses: saved
    reference: torch.var

  std:
    <<: *spread
    doc: The square root of var.
    traits: {root: true}
    saved_gradient: second_order.saved:variance
    batch: {when: type(dim) is not bool, along: dim}
    fuses: saved
    reference: torch.std

  logsumexp:
    signature: "input: Tensor, dim: ints, keepdim: bool = False"
    doc: log(sum(exp(input))) over some axes, without overflow. Integers give float32.
    dtypes: [bool, ints, floats, complex]
    saved: [shift, log_total]
    constants: [shift]
    module: reduce.exponential
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    saved_gradient: second_order.saved:logsumexp
    batch: {along: dim}
    autocast: {cuda: float32}
    fuses: saved
    reference: torch.logsumexp
    samples: ["t(5, 24), 1", "t(3, 9001), 1", "t(700, 24), 0, True"]

  cov:
    signature: >
      input: Tensor, *, correction: int = 1, fweights: Tensor = None, aweights: Tensor = None
    doc: The covariance matrix of the rows. Columns are observations, which may be weighted.
    dtypes: [ints, floats, complex]
    module: reduce.covariance
    composite: cov
    gradient: composite
    reference: torch.cov
    samples: ["t(3, 20)", "t(3, 9, dtype=torch.half), aweights=torch.rand(9)"]
    departures: [Weights that sum to zero give NaN and no error.]
    tolerances:
      - dtypes: [float32, complex64]
        rtol: 1.0e-4
        atol: 1.0e-4
        reason: >
          with weights, the degrees of freedom are a difference that may cancel to a hundredth of
          its terms, and a weight's gradient is a difference of terms as large as the covariance

  corrcoef:
    signature: "input: Tensor"
    doc: Pearson's correlation matrix of the rows.
    dtypes: [ints, floats, complex]
    module: reduce.covariance
    composite: corrcoef
    gradient: composite
    reference: torch.corrcoef
    samples: ["t(3, 20)"]

  checked_weights:
    signature: "input: Tensor, name: str"
    doc: A copy, in which a negative element is an error that names the argument.
    serves: [cov]
    dtypes: [float32, float64]
    module: reduce.covariance
    infer: infer_checked
    skus: [{backend: [numpy, kernel], planner: plan_checked, bit_stable: true}]
    gradient: map.copies:gradient
    batch: "..."
