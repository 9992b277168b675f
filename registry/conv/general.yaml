version: 1
family: conv
defaults:
  module: conv.general
  gradient: composite
  tolerances:
    - dtypes: [float32, complex64]
      ulps_of_largest: 16
      reason: a sum's error follows the size of its terms, and cuDNN's transforms enlarge those
ops:
  conv_general_dilated:
    signature: >
      lhs: Tensor, rhs: Tensor, window_strides: ints, padding: Any, lhs_dilation: ints = None,
      rhs_dilation: ints = None, dimension_numbers: Any = None, feature_group_count: int = 1,
      batch_group_count: int = 1, precision: Any = None, preferred_element_type: dtype = None
    doc: >
      The cross-correlation of lhs with rhs, as jax.lax.conv_general_dilated. `dimension_numbers` orders
      their axes and the result's, as ('NHWC', 'HWIO', 'NHWC'). `padding` is 'VALID', 'SAME',
      'SAME_LOWER', or a pair for each spatial axis, in which a negative count removes positions.
      `precision` is as for dot_general.
    dtypes: [floats, complex]
    composite: general
    departures: ["There are at most three spatial axes, and no `out_sharding`."]
    reference: references.conv.conv_general_dilated
    samples:
      - "t(2, 7, 8, 4), t(3, 3, 2, 6), (2, 2), 'SAME', None, None, ('NHWC', 'HWIO', 'NHWC'), 2"
      - "t(2, 4, 5, 4), t(6, 2, 3, 2), (1, 1), [(2, 5), (-1, 0)], (2, 3), (1, 2), None, 2"
      - "t(4, 3, 6), t(2, 4, 3), (2,), [(4, -2)], (3,), (2,), ('NCW', 'WOI', 'CWN'), 1, 2"
      - "t(1, 2, 3, 4, 5), t(3, 2, 2, 2, 2), (1, 1, 2), 'SAME_LOWER', precision='highest'"
      - "t(3, 4), t(5, 3), (), 'VALID', dimension_numbers=((1, 0), (0, 1), (1, 0))"
      - "t(1, 2, 3), t(2, 2, 5), (1,), 'valid'"
      - "t(1, 2, 3), t(2, 2, 2), (1,), [(-5, 7)], preferred_element_type=torch.promote_types(dtype, torch.float64)"
      - "t(1, 6, 7, 16), t(3, 3, 1, 16), (1, 1), [(0, 4), (2, -1)], None, None, ('NHWC', 'HWIO', 'NHWC'), 16"

  convolve1d:
    signature: >
      a: Tensor, v: Tensor, mode: str = 'full', *, precision: Any = None,
      preferred_element_type: dtype = None
    doc: >
      The convolution of two vectors, as jax.numpy.convolve: wherever they overlap ('full'), the middle
      of that with the longer one's length ('same'), or where one covers the other ('valid').
    dtypes: [bool, ints, uints, floats, complex]
    composite: convolve1d
    reference: references.conv.convolve1d
    samples: ["t(40), t(5)", "t(4), t(9), 'same'", "t(9), t(3, dtype=torch.int32), 'valid'"]
