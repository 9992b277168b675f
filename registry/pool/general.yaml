version: 1
family: pool
ops:
  reduce_window:
    signature: >
      operand: Tensor, init_value: int | float | Tensor, computation: str, window_dimensions: ints,
      window_strides: ints = None, padding: Any = 'VALID', base_dilation: ints = None,
      window_dilation: ints = None
    doc: >
      The 'add', 'mul', 'max' or 'min' of `init_value` and each window, as jax.lax.reduce_window.
      `padding` is as for conv_general_dilated, on every axis. It and the holes of `base_dilation` take
      no part. Of equal extremes, the first gets the gradient.
    dtypes: [bool, ints, uints, floats, complex]
    type_checks:
      kind != 'bool' or computation in ('max', 'min'): "'operand' is bool, which has only 'max' and 'min'"
      kind != 'complex' or computation in ('add', 'mul'): "'operand' is complex, which has only 'add' and 'mul'"
    composite: pool.general:reduce_window
    gradient: composite
    departures: ["The computation is named, and there is one operand."]
    reference: references.pool.reduce_window
    samples:
      - "t(2, 8, 7, 8), 0, 'max' if dtype == torch.bool else 'add', (1, 3, 3, 1), (1, 2, 2, 1), 'SAME'"
      - "index(3, 2, 3, 8, 9).to(dtype), -inf, 'max', (1, 1, 3, 2), (1, 1, 2, 1), 'SAME'"
      - "t(3, 4, 3, 5), inf, 'min', (2, 1, 2, 3), None, [(0, 1), (-1, 0), (2, 0), (1, -1)]"
      - "t(5, 6), 0.5, 'max', (2, 3), (2, 1), 'SAME_LOWER', (2, 1), (1, 2)"
      - "t(5, 6), t(), 'add', (2, 3), (2, 1), [(1, 2), (-3, 0)], (1, 3), (2, 2)"
      - "t(4, 7), 1, 'mul', (2, 3), (1, 2), 'SAME'"
      - "index(9, 4, 7) - 9, -2**63, 'max', (2, 3), (1, 1), 'SAME', None, (2, 1)"
      - "t(3), 0, 'add', (5,)"
