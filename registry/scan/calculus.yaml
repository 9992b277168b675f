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

  gradient:
    signature: >
      input: Tensor, *, spacing: Scalar | Operands = None, dim: ints = None, edge_order: int = 1
    doc: >
      A tuple of the derivatives along some axes, or all, by central differences, and at the ends by
      one-sided ones of the order 1 or 2. `spacing` is one step for all axes, 1 by default, or a list
      with a step or a vector of coordinates for each.
    dtypes: [int8, int16, int32, int64, floats, complex]
    composite: scan.differences:derivatives
    scalar_gradients: [spacing]
    reference: torch.gradient
    samples:
      - t(5, 24), spacing=0.5, dim=1
      - t(4, 3), spacing=[t(n, domain=(0.5, 1)).cumsum(0) for n in (4, 3)], edge_order=2
      - t(2)

  trapezoid:
    <<: &integral
      signature: "y: Tensor, x: Tensor = None, *, dx: Scalar = None, dim: int = -1"
      dtypes: [ints, floats, complex]
      module: scan.integrals
      type_checks:
        dx is None or dx.dtype.kind != 'complex': "'dx' is complex; it must be real"
      scalar_gradients: [dx]
      departures: ["Integer heights become floats first, so that no area wraps around."]
      skips:
        - when: >-
            not (y.is_floating_point() or y.is_complex())
            and (y.itemsize == 1 and x is not None or not y.numel())
          reason: PyTorch's areas wrap around, and with no points it gives integers
      autocast: {cuda: float32}
      samples:
        - t(5, 24), dx=0.5
        - t(9, 4), t(9), dim=0
        - t(3, 5), 2**40 + index(9, 3, 5).cumsum(1)
    doc: >
      The integral along an axis by the trapezoidal rule, over the coordinates `x` or over steps of
      `dx`, 1 by default. Integers give float32.
    composite: total
    reference: torch.trapezoid

  cumulative_trapezoid:
    <<: *integral
    doc: The integral, as `trapezoid` finds it, from the first point to each later one.
    skus: [{backend: [numpy, kernel], planner: plan_running, strided_outputs: true}]
    composite: running
    fuses: within
    reference: torch.cumulative_trapezoid
