version: 1
family: elementwise
defaults:
  signature: "input: Tensor"
  dtypes: [ints, floats]
ops:
  abs:
    doc: The magnitude.
    dtypes: [bool, ints, uints, floats, complex]
    result: real
    formula: abs(input)
    gradient: derived
    reference: input if input.dtype == torch.bool else torch.abs(input)
    opinfo: abs

  sign:
    doc: -1, 0 or 1. NaN gives 0.
    dtypes: [bool, ints, uints, floats]
    formula: sign(input)
    gradient: derived
    reference: torch.sign

  copysign:
    signature: "input: Tensor, other: Operand"
    doc: The magnitude of input with the sign of other.
    dtypes: [bool, ints, floats]
    result: float
    formula: copysign(input, other)
    gradient: derived
    reference: torch.copysign

  floor:
    doc: Rounds down.
    formula: floor(input) if kind == 'float' else input
    gradient: derived
    reference: torch.floor

  ceil:
    doc: Rounds up.
    formula: ceil(input) if kind == 'float' else input
    gradient: derived
    reference: torch.ceil

  trunc:
    doc: Rounds towards zero.
    formula: trunc(input) if kind == 'float' else input
    gradient: derived
    reference: torch.trunc

  round:
    signature: "input: Tensor, *, decimals: int = 0"
    doc: Rounds to the nearest multiple of 10^-decimals, and ties to the even one.
    checks:
      -308 <= decimals <= 308: "'decimals' is {decimals}; it must lie in [-308, 308]"
    type_checks:
      decimals >= 0 or kind == 'float': "a negative 'decimals' needs a floating-point 'input'"
    formula: >-
      input if kind != 'float'
      else rint(input) if decimals == 0
      else rint(input * 10.0 ** decimals) / 10.0 ** decimals if decimals > 0
      else rint(input / 10.0 ** -decimals) * 10.0 ** -decimals
    gradient: derived
    reference: torch.round
    upcast: false

  reduce_precision:
    signature: "operand: Tensor, exponent_bits: int, mantissa_bits: int"
    doc: >
      Rounds to nearest even as a float with these fields would, and keeps the dtype. With fewer
      exponent bits, what would be subnormal becomes 0. The gradient is rounded likewise.
    dtypes: [floats]
    checks:
      exponent_bits >= 1: "'exponent_bits' is {exponent_bits}; it must be at least 1"
      mantissa_bits >= 0: "'mantissa_bits' is {mantissa_bits}; it must be at least 0"
    formula: reduce_precision(promoted(operand), exponent_bits, mantissa_bits)
    gradient: {operand: "reduce_precision(promoted(grad), exponent_bits, mantissa_bits)"}
    reference: references.elementwise.reduce_precision
    samples: ["t(7, 149), 4, 3", "100 * t(33), 2, 30"]
    upcast: false

  frac:
    doc: input - trunc(input).
    dtypes: [floats]
    formula: input - trunc(input)
    gradient: derived
    reference: torch.frac

  nextafter:
    signature: "input: Tensor, other: Tensor"
    doc: The next number of the dtype after input, in the direction of other.
    dtypes: [floats]
    formula: nextafter(promoted(input), promoted(other))
    gradient: {input: grad if input != other else 0, other: "0"}
    reference: references.elementwise.nextafter
    opinfo: nextafter
    upcast: false

  nan_to_num:
    signature: "input: Tensor, nan: float | None = 0.0, posinf: float = None, neginf: float = None"
    doc: Replaces NaN and the infinities; these by the dtype's extremes, unless values are given.
    dtypes: [bool, ints, floats]
    formula: >-
      input if kind != 'float'
      else (0 if nan is None else nan) if isnan(input)
      else (largest if posinf is None else posinf) if input == inf
      else (-largest if neginf is None else neginf) if input == -inf
      else input
    gradient: {input: grad if isfinite(input) else 0}
    reference: torch.nan_to_num
    upcast: false
