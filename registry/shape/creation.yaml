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
    signature: &sized "*size: ints, dtype: dtype = None, device: device = None"
    doc: A tensor of zeros.
    traits: {constant: 0}
    infer: infer_full
    skus: *fill
    fuses: recomputed
    reference: torch.zeros
    samples: &sizes ["(3, 50), dtype=dtype", "()", "7", "2, 0"]

  ones:
    signature: *sized
    doc: A tensor of ones.
    traits: {constant: 1}
    infer: infer_full
    skus: *fill
    fuses: recomputed
    reference: torch.ones
    samples: *sizes

  empty:
    signature: *sized
    doc: A tensor whose memory is left as it is found. The deterministic SKU gives zeros.
    traits: {constant: 0}
    infer: infer_full
    skus: &unfilled
      - {backend: [numpy, kernel], planner: plan_empty, strided_outputs: true, deterministic: false}
      - {backend: [numpy, kernel], planner: plan_full, strided_outputs: true, bit_stable: true}
    fuses: recomputed
    reference: torch.empty
    canonical: references.shape.without_values
    samples: *sizes

  zeros_like:
    doc: Zeros with the input's shape, and by default its dtype, device and order in memory.
    traits: {constant: 0}
    <<: &like
      signature: >
        input: Tensor, *, dtype: dtype = None, device: device = None, memory_format: Any = None
      infer: shape.likes:infer
      skus: *fill
      constants: [input]
      layout_only: [input]
      batch: {when: memory_format is None, axes: "input: ..."}
      fuses: recomputed
      samples: ["t(6, 5).T", "t(3), dtype=torch.int32"]
    reference: torch.zeros_like

  ones_like:
    doc: Ones with the input's shape, and by default its dtype, device and order in memory.
    traits: {constant: 1}
    <<: *like
    reference: torch.ones_like

  empty_like:
    doc: As `empty`, with the input's shape, and by default its dtype, device and order in memory.
    traits: {constant: 0}
    <<: *like
    skus: *unfilled
    reference: references.shape.empty_like
    opinfo: empty_like
    canonical: references.shape.without_values

  full_like:
    doc: One value in the input's shape, and by default its dtype, device and order in memory.
    <<: *like
    signature: >
      input: Tensor, fill_value: Scalar, *, dtype: dtype = None, device: device = None,
      memory_format: Any = None
    reference: torch.full_like
    samples: ["t(6, 5).T, 2", "t(3), 2.5, dtype=torch.int32"]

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

  logspace:
    signature: >
      start: Scalar, end: Scalar, steps: int, base: float = 10.0, *, dtype: dtype = None,
      device: device = None
    doc: "`base` to the power of each number of `linspace`."
    dtypes: [ints, floats, complex]
    infer: infer_linspace
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_linspace, strided_outputs: true}]
    gradient: logspace_gradient
    scalar_gradients: [start, end]
    reference: torch.logspace
    upcast: false
    samples: ["0, 6, 7, 2, dtype=dtype", "-30, 30, 77", "1j, 2, 5"]

  broadcasted_iota:
    signature: "dtype: dtype, shape: ints, dimension: int, *, device: device = None"
    doc: Each element's coordinate along one axis.
    dtypes: [ints, uints, floats, complex]
    infer: infer_iota
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_iota, strided_outputs: true, bit_stable: true}]
    reference: references.shape.broadcasted_iota
    samples: ["dtype, (3, 9, 2), 1", "dtype, (0, 2), 0"]

  tril_indices:
    doc: The rows and the columns of what `tril` keeps of a matrix, in row-major order, as two rows.
    traits: {side: -1}
    <<: &triangle
      signature: "row: int, col: int, offset: int = 0, *, dtype: dtype = None, device: device = None"
      dtypes: [int32, int64]
      module: shape.coordinates
      infer: infer_triangle
      skus: [{backend: [numpy, kernel], planner: plan_triangle, strided_outputs: true, bit_stable: true}]
      samples: ["40, 17, 3, dtype=dtype", "5, 9, -2", "3, 3, 2**40", "3, 3, -2**40"]
    reference: torch.tril_indices

  triu_indices:
    doc: The rows and the columns of what `triu` keeps of a matrix, in row-major order, as two rows.
    traits: {side: 1}
    <<: *triangle
    reference: torch.triu_indices

  unravel_index:
    signature: "indices: Tensor, shape: ints"
    doc: The int64 coordinates of row-major positions, a tensor for each axis. Positions wrap around.
    dtypes: [ints, uints]
    dtype_from: indices
    composite: shape.coordinates:unravel_index
    reference: torch.unravel_index
    samples: ["index(99, 4, 5).to(dtype), (3, 7, 5)"]
