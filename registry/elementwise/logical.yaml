version: 1
family: elementwise
defaults:
  signature: "input: Tensor, other: Tensor"
  dtypes: [bool, ints, uints, floats, complex]
  result: bool
ops:
  logical_and:
    doc: Whether both are nonzero.
    formula: input and other
    reference: torch.logical_and

  logical_or:
    doc: Whether either is nonzero.
    formula: input or other
    reference: torch.logical_or

  logical_xor:
    doc: Whether exactly one is nonzero.
    formula: (not input) != (not other)
    reference: torch.logical_xor

  logical_not:
    signature: "input: Tensor"
    doc: Whether input is zero.
    formula: not input
    reference: torch.logical_not
