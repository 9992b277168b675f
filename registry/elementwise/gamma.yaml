version: 1
family: elementwise
defaults:
  signature: "input: Tensor"
  dtypes: [bool, ints, floats]
  result: float
ops:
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

  polygamma:
    signature: "n: int, input: Tensor"
    doc: The derivative number n of digamma, for n up to 170, past which n! overflows float64.
    departures: &limits At a pole or at infinity it is the limit, which PyTorch's may miss.
    checks:
      0 <= n <= 170: "'n' is {n}; it must lie in [0, 170]"
    formula: polygamma(n, input)
    gradient: derived
    reference: torch.polygamma
    opinfo_call: args[1], args[0]
    samples: ["2, t(7, 149, domain=(0.05, 9))", "0, t(33, domain=(0.05, 9))"]
    domain: {input: [0.05, 9]}
    skips:
      - when: n == 1 and ((input < 0) & (input.double().frac() == 0)).any()
        reason: PyTorch's trigamma is finite at the negative poles, where its pi * input rounds.

  mvlgamma:
    signature: "input: Tensor, p: int"
    doc: The logarithm of the gamma function of p dimensions, for input > (p - 1) / 2.
    dtypes: [ints, floats]
    checks:
      1 <= p <= 1 << 20: "'p' is {p}; it must lie in [1, 2^20]"
    formula: multigamma(0, p, input) + p * (p - 1) * 0.28618247146235004  # log(pi) / 4
    gradient: derived
    reference: torch.mvlgamma
    samples: ["t(7, 149, domain=(1.5, 9)), 3"]
    domain: {input: [1.5, 9]}

  igamma:
    signature: &incomplete "input: Tensor, other: Tensor"
    doc: The regularised lower incomplete gamma function of shape input, up to other.
    departures: &nan A NaN gives NaN, even beside a 0 or an infinity.
    dtypes: [floats]
    formula: igamma(input, other)
    gradient: {other: "grad * gamma_density(input, other)"}
    reference: torch.igamma
    domain: &positive {input: [0.05, 9], other: [0.05, 9]}

  igammac:
    signature: *incomplete
    doc: 1 - igamma(input, other), accurate in the tail.
    departures: *nan
    dtypes: [floats]
    formula: igammac(input, other)
    gradient: {other: "-grad * gamma_density(input, other)"}
    reference: torch.igammac
    domain: *positive

  betainc:
    signature: "a: Operand, b: Operand, x: Operand"
    doc: The regularised incomplete beta function of shapes a and b, up to x.
    dtypes: [floats]
    formula: betainc(a, b, x)
    gradient: {x: "grad * beta_density(a, b, x)"}
    reference: references.elementwise.betainc
    domain: {a: [0.2, 9], b: [0.2, 9], x: [0.02, 0.98]}

  special_zeta:
    signature: "input: Operand, other: Operand"
    doc: Hurwitz's zeta function, the sum of (other + k)^-input over k >= 0.
    departures: *limits
    dtypes: [bool, ints, uints, floats]
    formula: zeta(input, other)
    gradient: {other: "-grad * input * zeta(input + 1, other)"}
    reference: torch.special.zeta
    domain: {input: [1.5, 6], other: [0.5, 9]}
