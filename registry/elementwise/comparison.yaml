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
    dtypes: [bool, ints, floats, complex]
    formula: isnan(input)
    reference: torch.isnan

  isinf:
    signature: "input: Tensor"
    doc: Whether input, or either part of it, is infinite.
    dtypes: [bool, ints, floats, complex]
    formula: isinf(input)
    reference: torch.isinf

  isfinite:
    signature: "input: Tensor"
    doc: Whether input is neither infinite nor NaN.
    dtypes: [bool, ints, floats, complex]
    formula: isfinite(input)
    reference: torch.isfinite
