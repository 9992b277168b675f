version: 1
family: elementwise
defaults:
  signature: "input: Operand, other: Operand"
  dtypes: [ints, floats, complex]
ops:
  add:
    signature: "input: Operand, other: Operand, *, alpha: Scalar = 1"
    doc: input + alpha * other.
    dtypes: [bool, ints, uints, floats, complex]
    formula: input + alpha * other
    gradient: derived
    scalar_gradients: [alpha]
    reference: torch.add

  sub:
    signature: "input: Operand, other: Operand, *, alpha: Scalar = 1"
    doc: input - alpha * other.
    dtypes: [ints, uints, floats, complex]
    formula: input - alpha * other
    gradient: derived
    scalar_gradients: [alpha]
    reference: torch.sub

  rsub:
    signature: "input: Tensor, other: Operand, *, alpha: Scalar = 1"
    doc: other - alpha * input.
    formula: other - alpha * input
    gradient: derived
    scalar_gradients: [alpha]
    reference: torch.rsub

  mul:
    doc: input * other.
    dtypes: [bool, ints, uints, floats, complex]
    formula: input * other
    gradient: derived
    reference: torch.mul

  div:
    signature: "input: Operand, other: Operand, *, rounding_mode: str = None"
    doc: input / other, rounded towards zero if rounding_mode is 'trunc', and down if it is 'floor'.
    departures: &by_zero An integer divided by zero gives 0, on every device.
    dtypes: [bool, ints, floats, complex]
    result: float
    keeps_integers_if: rounding_mode
    checks:
      rounding_mode in (None, 'trunc', 'floor'): >-
        'rounding_mode' is {rounding_mode!r}; use None, 'trunc' or 'floor'
    type_checks:
      not rounding_mode or kind not in ('bool', 'complex'): >-
        a {kind} quotient cannot be rounded; leave out 'rounding_mode'
    formula: >-
      floor_divide(input, other) if rounding_mode == 'floor'
      else trunc_divide(input, other) if rounding_mode == 'trunc'
      else uniform_divide(input, other) if 'other' in numbers else input / other
    gradient:
      input: >-
        0 if rounding_mode else uniform_divide(grad, other) if 'other' in numbers
        else grad / conj(other)
      other: 0 if rounding_mode else -grad * conj(input / other / other)
    reference: torch.div

  floor_divide:
    doc: input // other, as in Python.
    departures: *by_zero
    dtypes: [ints, uints, floats]
    formula: input // other
    constants: [input, other]
    reference: torch.floor_divide
    domain: &divisor {other: [1, 5]}

  remainder:
    doc: input % other, as in Python, with the sign of other.
    departures: *by_zero
    dtypes: [ints, uints, floats]
    rounds_operands: true
    formula: copysign(input % other, other) if kind == 'float' else input % other
    gradient: {input: grad, other: -grad * (input // other)}
    reference: torch.remainder
    domain: *divisor

  fmod:
    doc: The remainder of a division rounded towards zero, with the sign of input.
    departures: *by_zero
    dtypes: [ints, uints, floats]
    rounds_operands: true
    formula: fmod(input, other)
    gradient: derived
    reference: torch.fmod
    domain: *divisor

  neg:
    signature: "input: Tensor"
    doc: -input.
    dtypes: [ints, uints, floats, complex]
    formula: -input
    gradient: derived
    reference: torch.neg

  positive:
    signature: "input: Tensor"
    doc: +input, which is the input itself.
    dtypes: [ints, uints, floats, complex]
    view: true
    module: map.copies
    infer: infer_alias
    skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}]
    gradient: gradient
    batch: "..."
    reference: torch.positive

  gcd:
    signature: "input: Tensor, other: Tensor"
    doc: The greatest common divisor. That of two zeros is 0.
    dtypes: [ints, uints]
    formula: gcd(input, other)
    reference: torch.gcd

  lcm:
    signature: "input: Tensor, other: Tensor"
    doc: The least common multiple, and 0 if either is 0.
    dtypes: [ints, uints]
    formula: |
      factor = trunc_divide(input, gcd(input, other))
      abs((int32(factor) if promoted in ('int8', 'int16') else factor) * other)
    reference: torch.lcm

  reciprocal:
    signature: "input: Tensor"
    doc: 1 / input.
    dtypes: [bool, ints, floats, complex]
    result: float
    formula: 1 / input
    gradient: {input: -grad / conj(input) / conj(input)}
    autocast: {cuda: float32}
    reference: torch.reciprocal

  affine:
    signature: "x: Tensor, a: Scalar, b: Scalar"
    doc: a * x + b, for numbers a and b.
    formula: a * x + b
    gradient: derived
    scalar_gradients: [a, b]
    reference: a * x + b
    samples: ["t(7, 149), 3, 2", "t(5), -1, 0"]

  fma:
    signature: "a: Tensor, b: Tensor, c: Tensor"
    doc: >
      a * b + c, rounded once. On the CPU, float64 is rounded twice where a factor is above 1e300 or
      the product below 1e-290.
    dtypes: [floats]
    formula: |
      odd = add_to_odd(a * b, c)  # the product of 16-bit floats is exact, unless it overflows
      odd if narrow and isfinite(odd) else fma(a, b, c)
    gradient: {a: grad * b, b: grad * a, c: grad}
    reference: a * b + c

  addcmul:
    signature: "input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1"
    doc: input + value * tensor1 * tensor2.
    formula: input + value * tensor1 * tensor2
    gradient: derived
    scalar_gradients: [value]
    reference: torch.addcmul

  addcdiv:
    signature: "input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1"
    doc: input + value * tensor1 / tensor2.
    dtypes: [floats, complex]
    formula: input + value * (tensor1 / tensor2)
    gradient: derived
    scalar_gradients: [value]
    reference: torch.addcdiv
    domain: {tensor2: [0.5, 4]}

  lerp:
    signature: "input: Tensor, end: Tensor, weight: Operand"
    doc: input + weight * (end - input), which is exactly end where weight is 1.
    dtypes: [floats, complex]
    formula: |
      span = end - input
      input + weight * span if abs(weight) < 0.5 else end - (1 - weight) * span
    gradient:
      input: grad * conj(1 - weight)
      end: grad * conj(weight)
      weight: grad * conj(end - input)
    reference: torch.lerp
