version: 1
family: elementwise
defaults:
  signature: "input: Tensor"
  dtypes: [bool, ints, floats]
  result: float
ops:
  erf:
    doc: The error function.
    formula: erf(input)
    gradient: derived
    reference: torch.erf

  erfc:
    doc: 1 - erf(input), accurate in the tail.
    formula: erfc(input)
    gradient: derived
    reference: torch.erfc

  erfinv:
    doc: The inverse of erf.
    formula: erfinv(input)
    gradient: {input: grad * exp(erfinv(input) ** 2) * 0.886226925452758}
    autocast: {cuda: float32}
    reference: torch.erfinv
    domain: {input: [-0.98, 0.98]}

  lgamma:
    doc: The logarithm of the gamma function's magnitude.
    formula: lgamma(input)
    gradient: derived
    reference: torch.lgamma
    domain: {input: [0.05, 9]}

  digamma:
    doc: The derivative of lgamma.
    formula: digamma(input)
    gradient: derived
    reference: torch.digamma
    domain: {input: [0.05, 9]}

  logit:
    signature: "input: Tensor, eps: float = None"
    doc: log(p / (1 - p)), where p is input, clamped to [eps, 1 - eps] if eps is given.
    formula: |
      p = input if eps is None else eps if input < eps else minimum(input, 1 - eps)
      log(p / (1 - p))
    gradient:
      input: |
        low = 0 if eps is None else eps
        outside = nan if eps is None else 0
        outside if input < low or input > 1 - low else grad / (input * (1 - input))
    reference: torch.logit
    domain: {input: [0.01, 0.99]}
