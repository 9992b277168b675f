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
    reference: torch.var

  std:
    <<: *spread
    doc: The square root of var.
    traits: {root: true}
    reference: torch.std
