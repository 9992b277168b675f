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

  special_erfcx:
    doc: exp(input^2) * erfc(input), with no underflow on the way.
    dtypes: &unsigned_too [bool, ints, uints, floats]
    formula: erfcx(input)
    gradient: derived
    reference: torch.special.erfcx

  special_ndtr:
    doc: The standard normal distribution function, accurate in the tail.
    dtypes: *unsigned_too
    formula: normal_cdf(input)
    gradient: derived
    reference: torch.special.ndtr

  special_log_ndtr:
    doc: The logarithm of special_ndtr, accurate in both tails.
    dtypes: *unsigned_too
    formula: |
      t = input * 0.7071067811865476
      log(0.5 * erfcx(-t)) - 0.5 * input * input if input < -1 else log1p(-0.5 * erfc(t))
    gradient:
      input: >-
        grad * (0.7978845608028654 / erfcx(input * -0.7071067811865476) if input < 0
        else 0.3989422804014327 * exp(-0.5 * input * input) / normal_cdf(input))
    reference: torch.special.log_ndtr

  special_ndtri:
    doc: The inverse of special_ndtr.
    dtypes: *unsigned_too
    formula: normcdfinv(input)
    gradient: derived
    reference: torch.special.ndtri
    domain: {input: [0.01, 0.99]}

  special_entr:
    doc: -input * log(input), which is 0 at 0 and -inf below.
    dtypes: *unsigned_too
    formula: -inf if input < 0 else 0 if input == 0 else -input * log(input)
    gradient: {input: -grad * (1 + log(input))}
    reference: torch.special.entr
    domain: {input: [0.05, 9]}

  special_xlog1py:
    signature: "input: Operand, other: Operand"
    doc: input * log1p(other), and 0 where input is 0 and other is not NaN.
    dtypes: *unsigned_too
    formula: 0 if input == 0 and not isnan(other) else input * log1p(other)
    gradient:
      input: 0 if input == 0 and other <= -1 else special_xlog1py(grad, other)
      other: grad * input / (1 + other)
    reference: torch.special.xlog1py
    domain: {other: [-0.9, 3]}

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
