version: 1
family: reduce
ops:
  var:
    <<: &spread
      signature: &spread_signature >
        input: Tensor, dim: bool | ints = None, unbiased: bool = None, keepdim: bool = False, *,
        correction: float = None
      dtypes: [floats, complex]
      result: real
      row: reduce.rows:spread
      batch: {when: type(dim) is not bool, along: dim}
      fuses: saved
      samples: ["t(5, 72), 1", "t(3, 9001), 1, False", "t(2100, 24), 0, correction=2.5"]
    doc: The variance over some axes, or all, with n - correction degrees of freedom; n - 1 by default.
    formula: |
      mean, squares = deviations(input)
      freedom = maximum(row_length - real(correction), 0)
      squares / freedom
    saved: [mean]
    gradient: {input: 2 * grad / freedom * (input - mean)}
    reference: torch.var

  std:
    <<: *spread
    doc: The square root of var.
    formula: |
      mean, squares = deviations(input)
      freedom = maximum(row_length - real(correction), 0)
      variance = squares / freedom
      spread = 0 if variance == 0 else sqrt(variance)
      spread
    saved: [mean, spread]
    gradient:
      input: |
        g = grad if grad_spread is None else grad + grad_spread
        (0 if spread == 0 else g / spread) / freedom * (input - mean)
    reference: torch.std

  var_mean:
    <<: &with_mean
      signature: *spread_signature
      dtypes: [floats, complex]
      composite: reduce.covariance:with_mean
      gradient: composite
      batch: {when: type(dim) is not bool, along: dim}
      fuses: saved
      samples: ["t(5, 72), 1", "t(2100, 4), 0, correction=2.5"]
    doc: (var, mean), in one pass.
    outputs: [var, mean]
    traits: {spread: var}
    reference: torch.var_mean

  std_mean:
    <<: *with_mean
    doc: (std, mean), in one pass.
    outputs: [std, mean]
    traits: {spread: std}
    reference: torch.std_mean

  logsumexp:
    signature: "input: Tensor, dim: ints, keepdim: bool = False"
    doc: log(sum(exp(input))) over some axes, without overflow. Integers give float32.
    dtypes: [bool, ints, floats, complex]
    result: float
    formula: |
      peak, total = saturating_sum_exp(real(input))
      shift = 0.0 if isinf(peak) else peak
      log_total = log(sum(exp(input - shift)) if kind == 'complex' else total)
      (shift if kind == 'complex' else peak) + log_total
    row: reduce.rows:reduced
    saved: [shift, log_total]  # apart, since a huge shift would swallow the other
    constants: [shift]
    gradient:
      input: |
        g = grad if grad_log_total is None else grad + grad_log_total
        g * conj(exp(input - shift - log_total))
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
