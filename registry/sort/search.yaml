version: 1
family: sort
defaults:
  dtypes: [ints, floats]
ops:
  searchsorted:
    signature: >
      sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, right: bool = False,
      side: str = None, sorter: Tensor = None
    doc: >
      Where each value would go in a sequence that ascends along its last axis: before its equals,
      or with `right`, after them. `sorter` holds the indices that sort the sequence.
    departures: NaN at the end of the sequence counts as greatest; PyTorch's search may step past it.
    dtypes: [ints, uints, floats]
    module: sort.search
    skus: &searching [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    batch:
      - {when: sorted_sequence.ndim == 1, axes: "input: ..."}
      - {when: "hasattr(input, 'shape') and input.ndim == sorted_sequence.ndim", axes: "... _"}
    reference: torch.searchsorted
    samples:
      - t(3, 70).sort().values, t(3, 400)
      - torch.arange(9).to(dtype), torch.tensor([nan, 3, 3.5, -inf]), side="right"
      - torch.tensor([3, 1, 2]).to(dtype), 2, sorter=torch.tensor([1, 2, 0]), out_int32=True

  bucketize:
    signature: "input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False"
    doc: The bucket of each value, as `searchsorted` finds it in a vector of ascending boundaries.
    dtype_from: boundaries
    checks:
      boundaries.ndim == 1: "'boundaries' has shape {boundaries.shape}; it must have 1 axis"
    composite: searchsorted(boundaries, input, out_int32=out_int32, right=right)
    reference: torch.bucketize
    samples: ["t(3, 40), t(9).sort().values", "2, torch.arange(4).to(dtype), right=True"]

  isin:
    signature: >
      elements: Operand, test_elements: Operand, *, assume_unique: bool = False,
      invert: bool = False
    doc: >
      Whether each element equals one of `test_elements`, or with `invert`, none. NaN equals nothing.
      `assume_unique` changes nothing.
    dtypes: [bool, ints, uints, floats]
    dtype_from: promoted
    module: sort.membership
    skus: *searching
    batch: "elements: ..."
    reference: references.sort.isin
    opinfo: isin
    samples:
      - index(6, 5, 24).to(dtype), index(6, 3).to(dtype)
      - index(90, 5, 24).to(dtype), index(90, 4, 10).to(dtype), invert=True
      - torch.tensor([nan, -0.0, 9, 8]), torch.tensor([nan, 0, 9, nan]).repeat(3).to(dtype)
      - 2, torch.arange(4).to(dtype)
      - index(3, 9).to(dtype), 2, invert=True
      - t(3), t(0)

  interp:
    signature: >
      x: Operand, xp: Tensor, fp: Tensor, left: float | str | Tensor = None,
      right: float | str | Tensor = None, period: Scalar = None
    doc: >
      The line through the points (xp, fp), at `x`. `xp` must ascend. Beyond its ends stand `left`
      and `right`: by default the end values, or with "extrapolate", the end segments. With a
      `period` the points repeat, and may come in any order.
    dtype_from: xp
    composite: sort.interpolation:interp
    gradient: composite
    scalar_gradients: [period]
    reference: references.sort.interp
    samples:
      - t(3, 24), (2 * torch.arange(5) - 4).clamp(min=0).to(dtype), t(5)
      - 2 * t(30), torch.linspace(-1, 1, 5), t(5, dtype=torch.complex64), "extrapolate", 3
      - 2 * t(30), torch.linspace(-1, 1, 5), t(5), t(30), "extrapolate"
      - t(30), torch.tensor([2.25, 0.5, -1]), t(3), period=-2
      - 0.5, t(1), t(1)
