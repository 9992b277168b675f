version: 1
family: scan
defaults:
  gradient: composite
ops:
  diff:
    signature: >
      input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor = None, append: Tensor = None
    doc: >
      The differences of neighbours along an axis, taken `n` times, after `prepend` and `append` are
      joined to its ends. Bools give whether they differ.
    dtypes: [bool, ints, uints, floats, complex]
    composite: scan.differences:diff
    reference: torch.diff
    samples: ["t(5, 72)", "t(9, 16), 2, 0, t(1, 16), t(2, 16)"]
