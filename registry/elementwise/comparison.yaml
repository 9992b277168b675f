version: 1
family: elementwise
defaults:
  signature: "input: Tensor, other: Operand"
  dtypes: [bool, ints, uints, floats]
  result: bool
  rounds_operands: true
ops:
  eq:
    doc: input == other.
    dtypes: [bool, ints, uints, floats, complex]
    formula: input == other
    reference: torch.eq

  ne:
    doc: input != other.
    dtypes: [bool, ints, uints, floats, complex]
    formula: input != other
    reference: torch.ne

  gt:
    doc: input > other.
    formula: input > other
    reference: torch.gt

  ge:
    doc: input >= other.
    formula: input >= other
    reference: torch.ge

  lt:
    doc: input < other.
    formula: input < other
    reference: torch.lt

  le:
    doc: input <= other.
    formula: input <= other
    reference: torch.le

  isnan:
    signature: "input: Tensor"
    doc: Whether input, or either part of it, is NaN.
    dtypes: [bool, ints, uints, floats, complex]
    formula: isnan(input)
    reference: torch.isnan

  isinf:
    signature: "input: Tensor"
    doc: Whether input, or either part of it, is infinite.
    dtypes: [bool, ints, uints, floats, complex]
    formula: isinf(input)
    reference: torch.isinf

  isfinite:
    signature: "input: Tensor"
    doc: Whether input is neither infinite nor NaN.
    dtypes: [bool, ints, uints, floats, complex]
    formula: isfinite(input)
    reference: torch.isfinite

  isposinf:
    signature: "input: Tensor"
    doc: Whether input is +inf.
    formula: input == inf
    reference: torch.isposinf

  isneginf:
    signature: "input: Tensor"
    doc: Whether input is -inf.
    formula: input == -inf
    reference: torch.isneginf

  isreal:
    signature: "input: Tensor"
    doc: Whether the imaginary part is 0.
    dtypes: [bool, ints, uints, floats, complex]
    formula: imag(input) == 0
    reference: torch.isreal

  signbit:
    signature: "input: Tensor"
    doc: Whether the sign bit is set, as that of -0.0 is.
    formula: signbit(input)
    reference: torch.signbit

  isclose:
    signature: >-
      input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08,
      equal_nan: bool = False
    doc: Whether |input - other| <= atol + rtol * |other|. An infinity is close only to itself.
    dtypes: [bool, ints, uints, floats, complex]
    result: [float, bool]
    rounds_operands: false
    checks:
      rtol >= 0: "'rtol' is {rtol}; it must be at least 0"
      atol >= 0: "'atol' is {atol}; it must be at least 0"
    type_checks:
      input.dtype == other.dtype: "'other' has dtype {other.dtype}; convert it to {input.dtype}"
    formula: |
      error = abs(promoted(input - other))
      allowed = real(promoted(atol + abs(promoted(real(rtol) * other))))
      both_nan = equal_nan and isnan(input) and isnan(other)
      input == other or both_nan or (isfinite(error) and error <= allowed)
    reference: torch.isclose
    upcast: false
