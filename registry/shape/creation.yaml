version: 1
family: shape
defaults:
  dtypes: [all]
  dtype_from: output
  module: shape.creation
ops:
  full:
    signature: "size: ints, fill_value: Scalar, *, dtype: dtype = None, device: device = None"
    doc: A tensor filled with one value.
    infer: infer_full
    skus: &fill
      - {backend: [numpy, kernel], planner: plan_full, strided_outputs: true, bit_stable: true}
    gradient: full_gradient
    scalar_gradients: fill_value
    fuses: recomputed
    reference: torch.full
    opinfo: []
    samples: ["(3, 5), 2, dtype=dtype", "(), 1, dtype=dtype", "(0, 2), 1.5", "(300,), True"]

  zeros:
    signature: &sized "size: ints, *, dtype: dtype = None, device: device = None"
    doc: A tensor of zeros.
    departures: &one_size ["`size` is one int or one sequence, not several arguments."]
    traits: {constant: 0}
    infer: infer_full
    skus: *fill
    fuses: recomputed
    reference: torch.zeros
    samples: &sizes ["(3, 50), dtype=dtype", "()", "7", "(2, 0)"]

  ones:
    signature: *sized
    doc: A tensor of ones.
    departures: *one_size
    traits: {constant: 1}
    infer: infer_full
    skus: *fill
    fuses: recomputed
    reference: torch.ones
    samples: *sizes

  eye:
    signature: "n: int, m: int = None, *, dtype: dtype = None, device: device = None"
    doc: An n by m matrix with ones on its diagonal, and zeros elsewhere.
    dtypes: [bool, ints, floats, complex, fp8]
    infer: infer_eye
    skus: [{backend: [numpy, kernel], planner: plan_eye, strided_outputs: true, bit_stable: true}]
    fuses: recomputed
    reference: torch.eye
    samples: ["5, 16, dtype=dtype", "3"]

  arange:
    signature: >
      start: int | float = None, end: int | float = None, step: int | float = 1, *,
      dtype: dtype = None, device: device = None
    doc: The numbers from start, in steps, short of end. One bound alone is the end, from 0.
    departures: ["The bounds and the step are numbers, never tensors."]
    dtypes: [ints, floats]
    infer: infer_arange
    skus: [{backend: [numpy, kernel], planner: plan_arange, strided_outputs: true}]
    fuses: recomputed
    reference: torch.arange
    samples:
      - 3, 100, 2, dtype=dtype
      - "5"
      - 2**60, 2**60 + 7, 3
      - 0.5, -3, -0.25
      - end=4
      - 3.1, dtype=torch.int64
      - 3.1, dtype=torch.int32
      - 0.5, 3.1, 1.5, dtype=torch.int64

  linspace:
    signature: >
      start: Scalar, end: Scalar, steps: int, *, dtype: dtype = None, device: device = None
    doc: Evenly spaced numbers from start to end, both included.
    dtypes: [ints, floats, complex]
    infer: infer_linspace
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_linspace, strided_outputs: true}]
    gradient: linspace_gradient
    scalar_gradients: [start, end]
    reference: torch.linspace
    upcast: false
    samples: ["2, 66, 33, dtype=dtype", "1j, 2, 5", "-1, 1, 1"]
