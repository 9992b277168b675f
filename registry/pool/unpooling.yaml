version: 1
family: pool
defaults:
  signature: >
    input: Tensor, indices: Tensor, kernel_size: ints, stride: ints = None, padding: ints = 0,
    output_size: ints = None
  dtypes: [floats]
  module: pool.unpooling
  skus:
    - {backend: kernel, planner: plan, deterministic: false}
    - {backend: [numpy, kernel], planner: plan}
  gradient: gradient
  batch: {when: output_size is None, axes: "input indices: n *"}
  autocast: {cpu: float32}
ops:
  max_unpool1d:
    doc: Zeros, with each element at the flat position that max_pool1d gave for it.
    traits: {rank: 1}
    reference: references.pool.max_unpool1d
    opinfo: nn.functional.max_unpool1d
    samples: ["*F.max_pool1d(t(2, 3, 20), 2, return_indices=True), 2"]

  max_unpool2d:
    doc: Zeros, with each element at the flat position that max_pool2d gave for it.
    traits: {rank: 2}
    reference: references.pool.max_unpool2d
    opinfo: nn.functional.max_unpool2d
    samples:
      - "*F.max_pool2d(t(2, 3, 8, 8), 2, return_indices=True), 2"
      - "*F.max_pool2d(t(2, 8, 7, 4).movedim(3, 1), 3, 2, 1, return_indices=True), 3, 2, 1, (2, 4, 8, 7)"

  max_unpool3d:
    doc: Zeros, with each element at the flat position that max_pool3d gave for it.
    traits: {rank: 3}
    reference: references.pool.max_unpool3d
    opinfo: nn.functional.max_unpool3d
    samples: ["*F.max_pool3d(t(2, 2, 4, 4, 6), 2, return_indices=True), 2"]
