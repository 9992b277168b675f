version: 1
family: reduce
defaults:
  dtypes: [bool, ints, uints, floats, complex]
  dtype_from: promoted
  departures:
    - >-
      The result is a 0-d bool tensor, so the call waits for nothing and can be traced. `if` and
      `assert` take it as they take PyTorch's bool.
ops:
  equal:
    signature: "input: Tensor, other: Tensor"
    doc: Whether two tensors have the same shape and equal elements. NaN equals nothing.
    composite: reduce.sums:equal
    reference: torch.equal
    samples:
      - "*[t(5, 24)] * 2"
      - "*(torch.arange(9001).clamp(max=n).to(dtype) for n in (9000, 8999))"
      - t(0, 3), t(0, 3)

  allclose:
    signature: >
      input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08,
      equal_nan: bool = False
    doc: Whether `isclose` holds for every pair of elements.
    composite: all(isclose(input, other, rtol, atol, equal_nan))
    reference: torch.allclose
    samples:
      - t(5, 24), t(24), 0, 20
      - t(5, 24), t(24)
      - "*[t(9).sqrt()] * 2, equal_nan=True"
