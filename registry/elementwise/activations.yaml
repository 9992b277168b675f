version: 1
family: elementwise
defaults:
  signature: "input: Tensor, inplace: bool = False"
  dtypes: [floats]
ops:
  relu:
    doc: max(input, 0).
    dtypes: [ints, floats]
    formula: relu(input)
    gradient: {input: "relu_backward(output, grad)"}
    reference: torch.nn.functional.relu

  relu6:
    doc: input, clamped to [0, 6].
    dtypes: [ints, floats]
    formula: minimum(relu(input), cast(6))
    gradient: {input: 0 if output <= 0 or output >= 6 else grad}
    reference: torch.nn.functional.relu6

  leaky_relu:
    signature: "input: Tensor, negative_slope: Scalar = 0.01, inplace: bool = False"
    doc: input where it is positive, and negative_slope * input elsewhere.
    formula: input if input > 0 else negative_slope * input
    gradient:
      input: grad if input > 0 else negative_slope * grad
      negative_slope: 0 if input > 0 else grad * input
    reference: torch.nn.functional.leaky_relu

  prelu:
    signature: "input: Tensor, weight: Tensor"
    doc: leaky_relu with a learned slope, either one in all or one for each channel (axis 1).
    formula: input if input > 0 else weight * input
    row: map.prelu:rows
    promotes: [input]
    skus:
      - {backend: [numpy, kernel], planner: "map.entry:plan", strided_outputs: true, in_place: input, bit_stable: true}
    gradient: derived
    batch:
      - {when: weight.size == 1, axes: "input: ..."}
      - {when: input.ndim > 1, axes: "input: n c *; weight: c?", broadcasts: weight}
    autocast: lower
    fuses: recomputed
    reference: torch.nn.functional.prelu
    samples: ["t(3, 5, 16), t(5)", "t(9, 24), t(1)"]

  elu:
    signature: "input: Tensor, alpha: Scalar = 1.0, inplace: bool = False"
    doc: input where it is positive, and alpha * (exp(input) - 1) elsewhere.
    formula: input if input > 0 else alpha * expm1(input)
    gradient:
      input: grad * alpha * exp(input) if input <= 0 else grad
      alpha: 0 if input > 0 else grad * expm1(input)
    reference: torch.nn.functional.elu

  celu:
    signature: "input: Tensor, alpha: float = 1.0, inplace: bool = False"
    doc: input where it is positive, and alpha * (exp(input / alpha) - 1) elsewhere.
    checks:
      alpha != 0: "'alpha' is 0, and divides the input; pass another number"
    formula: input if input > 0 else alpha * expm1(input * (1 / alpha))
    gradient: {input: grad * exp(input * (1 / alpha)) if input <= 0 else grad}
    reference: torch.nn.functional.celu
    samples: ["t(7, 149)", "t(7, 149), 0.3"]

  selu:
    doc: 1.0507 * elu(input, 1.6733), which keeps a mean of 0 and a variance of 1.
    formula: 1.0507009873554805 * input if input > 0 else 1.7580993408473766 * expm1(input)
    gradient: {input: grad * (1.7580993408473766 * exp(input) if input <= 0 else 1.0507009873554805)}
    reference: torch.nn.functional.selu

  gelu:
    signature: "input: Tensor, approximate: str = 'none'"
    doc: input times the normal distribution function of it, or with 'tanh' the usual approximation.
    checks:
      approximate in ('none', 'tanh'): "'approximate' is {approximate!r}; use 'none' or 'tanh'"
    formula: gelu(input)
    gradient: {input: "gelu_backward(input, grad)"}
    reference: torch.nn.functional.gelu
    samples: ["3 * t(7, 149)", "3 * t(7, 149), approximate='tanh'"]

  silu:
    doc: input * sigmoid(input).
    dtypes: [floats, complex]
    formula: silu(input)
    gradient: {input: "silu_backward(input, grad)"}
    reference: input * torch.sigmoid(input) if input.is_complex() else F.silu(input)
    opinfo: nn.functional.silu

  mish:
    doc: input * tanh(softplus(input)).
    formula: |
      e = exp(minimum(input, 20))
      n = e * (e + 2)  # tanh(log(1 + e)) = n / (n + 2)
      input * (n / (n + 2))
    gradient:
      input: |
        e = exp(minimum(input, 20))
        n = e * (e + 2)
        r = 1 / (n + 2)
        grad * r * (n + 4 * minimum(input, 20) * e * (e + 1) * r)
    reference: torch.nn.functional.mish

  sigmoid:
    signature: "input: Tensor"
    doc: 1 / (1 + exp(-input)).
    dtypes: [bool, ints, floats, complex]
    result: float
    formula: logistic(input)
    gradient: {input: "logistic_backward(input, grad)"}
    reference: torch.sigmoid

  logsigmoid:
    signature: "input: Tensor"
    doc: log(sigmoid(input)).
    formula: -softplus(-input)
    gradient: {input: grad * logistic(-input)}
    reference: torch.nn.functional.logsigmoid

  softplus:
    signature: "input: Tensor, beta: Scalar = 1.0, threshold: Scalar = 20.0"
    doc: log(1 + exp(beta * input)) / beta, and input itself where beta * input passes threshold.
    formula: input if beta * input > threshold else softplus(beta * input) * (1 / beta)
    gradient:
      input: grad if beta * input > threshold else grad * logistic(beta * input)
      beta: |
        z = beta * input
        0 if z > threshold else grad * (z * logistic(z) - softplus(z)) / (beta * beta)
    constants: threshold
    autocast: {cuda: float32}
    reference: torch.nn.functional.softplus

  softsign:
    signature: "input: Tensor"
    doc: input / (1 + |input|).
    dtypes: [bool, ints, floats, complex]
    result: float
    formula: input / (1 + abs(input))
    gradient:
      input: |
        r = 1 / (1 + abs(input))
        r * (grad - r * real(conj(grad) * input) * sign(input) if kind == 'complex' else r * grad)
    reference: F.softsign(input.byte() if input.dtype == torch.bool else input)
    opinfo: nn.functional.softsign

  tanhshrink:
    signature: "input: Tensor"
    doc: input - tanh(input).
    dtypes: [ints, floats, complex]
    result: float
    formula: input - tanh(input)
    gradient: {input: grad * conj(tanh(input) ** 2)}
    reference: torch.nn.functional.tanhshrink

  hardsigmoid:
    doc: relu6(input + 3) / 6.
    formula: minimum(relu(input + 3), 6) * 0.16666666666666666
    gradient: {input: grad * 0.16666666666666666 if -3 < input < 3 else 0}
    reference: torch.nn.functional.hardsigmoid
    domain: &past_the_knees {input: [-5, 5]}

  hardswish:
    doc: input * hardsigmoid(input).
    formula: input * (minimum(relu(input + 3), 6) * 0.16666666666666666)
    gradient:
      input: 0 if input <= -3 else grad * (input * 0.3333333333333333 + 0.5) if input < 3 else grad
    reference: torch.nn.functional.hardswish
    domain: *past_the_knees

  hardtanh:
    signature: "input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False"
    doc: input, clamped to [min_val, max_val].
    dtypes: [ints, floats]
    checks:
      not min_val > max_val: "'min_val' is {min_val}; it must not exceed 'max_val', {max_val}"
      kind != 'uint' or min_val >= 0: "'min_val' is {min_val}, but 'input' is unsigned"
    formula: minimum(maximum(input, min_val), max_val)
    gradient: {input: 0 if input <= min_val or input >= max_val else grad}
    reference: torch.nn.functional.hardtanh
    samples: ["t(7, 149), 0, 2"]

  hardshrink:
    signature: "input: Tensor, lambd: float = 0.5"
    doc: input, with what lies in [-lambd, lambd] set to 0.
    rounds_operands: true
    formula: 0 if abs(input) <= lambd else input
    gradient: derived
    reference: torch.nn.functional.hardshrink
    upcast: false

  softshrink:
    signature: "input: Tensor, lambd: float = 0.5"
    doc: input, moved by lambd towards 0 but not past it.
    checks:
      lambd >= 0: "'lambd' is {lambd}; it must not be negative"
    formula: 0 if abs(input) <= lambd else input - copysign(lambd, input)
    gradient: derived
    reference: torch.nn.functional.softshrink

  threshold:
    signature: "input: Tensor, threshold: float, value: float, inplace: bool = False"
    doc: value where input is at most threshold, and input elsewhere.
    dtypes: [ints, floats]
    rounds_operands: true
    formula: value if input <= threshold else input
    gradient: derived
    reference: torch.nn.functional.threshold
    samples: ["t(7, 149), 0.5, 3"]
