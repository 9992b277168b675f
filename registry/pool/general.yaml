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
    sampler: references.pool.window_samples
