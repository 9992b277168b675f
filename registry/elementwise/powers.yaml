version: 1
family: elementwise
defaults:
  signature: "input: Tensor"
  dtypes: [bool, ints, floats, complex]
  result: float
ops:
  square:
    doc: input * input.
    dtypes: [bool, ints, uints, floats, complex]
    result: number
    formula: input * input
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.square

  cube:
    doc: input * input * input.
    dtypes: [ints, floats, complex]
    result: []
    formula: input * input * input
    gradient: {input: 3 * grad * conj(input * input)}
    reference: input * input * input

  sqrt:
    doc: The square root.
    formula: sqrt(input)
    gradient: {input: grad / conj(2 * output)}
    reference: torch.sqrt
    domain: &positive {input: [0.05, 9]}

  rsqrt:
    doc: 1 / sqrt(input).
    formula: rsqrt(input)
    gradient: {input: r = rsqrt(input); -0.5 * grad * conj(r * r * r)}
    autocast: {cuda: float32}
    reference: torch.rsqrt
    domain: *positive

  cbrt:
    signature: "x: Tensor"
    doc: The real cube root.
    dtypes: [floats]
    formula: cbrt(x)
    gradient: {x: grad / (3 * cbrt(x) ** 2)}
    reference: references.elementwise.cbrt

  pow:
    signature: "input: Operand, exponent: Operand"
    doc: input to the power of exponent.
    departures: >-
      An integer to a negative power is truncated, to 0 unless the base is 1 or -1, whether the
      exponent is a tensor or a number.
    dtypes: [ints, uints, floats, complex]
    result: []
    exponential: true
    formula: &power >-
      uniform_pow(input, exponent) if kind == 'float' and 'exponent' in numbers
      else pow(input, exponent)
    gradient: &power_gradient
      input: >-
        lower = uniform_pow(input, exponent - 1) if kind == 'float' and 'exponent' in numbers
        else pow(input, exponent - 1);
        0 if exponent == 0 else grad * conj(exponent * lower)
      exponent: >-
        0 if input == 0 and imag(exponent) == 0 and real(exponent) >= 0
        else grad * conj(pow(input, exponent) * log(input))
    autocast: {cuda: float32}
    reference: torch.pow
    samples:
      - t(7, 149, domain=(0.1, 3)), t(7, 149, domain=(-2, 3))
      - 2, t(5, 16, domain=(0, 5))
    sampler: references.elementwise.uniform_powers
    domain: {input: [0.1, 3]}

  float_power:
    signature: "input: Operand, exponent: Operand"
    doc: input to the power of exponent, in float64 or complex128.
    result: double
    formula: *power
    gradient: *power_gradient
    reference: torch.float_power
    domain: {input: [0.1, 3]}

  integer_pow:
    signature: "x: Tensor, y: int"
    doc: x to the fixed power y, by repeated multiplication.
    dtypes: [ints, uints, floats, complex]
    result: []
    checks:
      y >= 0 or kind in ('float', 'complex'): >-
        'y' is {y}, but integers have no negative powers; convert 'x' to a float
    formula: integer_pow(x, y)
    gradient: {x: "0 if y == 0 else y * grad * conj(integer_pow(x, y - 1))"}
    reference: references.elementwise.integer_pow
    sampler: references.elementwise.integer_powers

  hypot:
    signature: "input: Tensor, other: Tensor"
    doc: sqrt(input^2 + other^2), with no overflow on the way.
    dtypes: [floats]
    formula: hypot(input, other)
    gradient:
      input: h = hypot(input, other); grad * (input / h)
      other: h = hypot(input, other); grad * (other / h)
    reference: torch.hypot

  exp:
    doc: e to the power of input.
    formula: exp(input)
    gradient: {input: grad * conj(output)}
    autocast: {cuda: float32}
    reference: torch.exp

  exp2:
    doc: 2 to the power of input.
    formula: exp2(input)
    gradient: {input: grad * conj(output) * 0.6931471805599453}
    reference: torch.exp2

  expm1:
    doc: exp(input) - 1, accurate near 0.
    formula: expm1(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.expm1

  ldexp:
    signature: "input: Tensor, other: Tensor"
    doc: input * 2^other.
    exponential: true
    formula: input * exp2(other) if kind == 'complex' else ldexp(input, other)
    gradient:
      input: grad * conj(exp2(other))
      other: grad * conj(input * exp2(other)) * 0.6931471805599453
    reference: torch.ldexp

  frexp:
    doc: The mantissa, whose magnitude lies in [0.5, 1), and the int32 exponent that ldexp undoes.
    dtypes: [floats]
    outputs: [mantissa, exponent]
    formula: mantissa_of(input), exponent_of(input)
    gradient: {input: "ldexp(grad, -exponent)"}
    reference: torch.frexp

  log:
    doc: The natural logarithm.
    formula: log(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.log
    domain: *positive

  log2:
    doc: The logarithm to base 2.
    formula: log2(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.log2
    domain: *positive

  log10:
    doc: The logarithm to base 10.
    formula: log10(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.log10
    domain: *positive

  log1p:
    doc: log(1 + input), accurate near 0.
    formula: log1p(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.log1p
    domain: {input: [-0.9, 3]}

  logaddexp:
    signature: "input: Tensor, other: Tensor"
    doc: log(exp(input) + exp(other)), with no overflow on the way.
    dtypes: [floats, complex]
    formula: logaddexp(input, other)
    gradient: derived
    reference: torch.logaddexp

  logaddexp2:
    signature: "input: Tensor, other: Tensor"
    doc: log2(2^input + 2^other), with no overflow on the way.
    dtypes: [floats]
    formula: |
      gap = 0 if input == other else -abs(input - other)  # equal infinities have no difference
      maximum(input, other) + log1p(exp2(gap)) * 1.4426950408889634
    gradient:
      input: grad * sigmoid((input - other) * 0.6931471805599453)
      other: grad * sigmoid((other - input) * 0.6931471805599453)
    reference: torch.logaddexp2

  xlogy:
    signature: "input: Operand, other: Operand"
    doc: input * log(other), and 0 where input is 0 and other is not NaN.
    dtypes: [bool, ints, floats]
    formula: xlogy(input, other)
    gradient:
      input: 0 if input == 0 and other <= 0 else xlogy(grad, other)
      other: grad * input / other
    reference: torch.xlogy
    domain: {other: [0.05, 9]}
