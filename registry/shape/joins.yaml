version: 1
family: shape
defaults:
  dtypes: [all]
  dtype_from: promoted
  promotes: [tensors]
  module: shape.joining
ops:
  cat:
    signature: "tensors: Tensors, dim: int = 0"
    doc: Joins tensors along an axis that they have. If all are channels-last, so is the result.
    infer: infer_cat
    skus: [{backend: [numpy, kernel], planner: plan_cat, strided_outputs: true, bit_stable: true}]
    gradient: cat_gradient
    batch: {along: dim}
    fuses: recomputed
    reference: torch.cat
    samples:
      - "[t(3, 16), t(3, 0), t(3, 32), t(3, 48)], 1"
      - "[t(n % 7, 3) for n in range(90)]"
      - "[t(2, 4, 5, c).permute(0, 3, 1, 2) for c in (3, 8)], 1"
      - "[t(40, 33).T, t(2, 40), t(5, 40, dtype=torch.int8), t(0)]"
      - "[t(700, 9), t(700, 1)], -1"

  stack:
    signature: "tensors: Tensors, dim: int = 0"
    doc: Joins tensors of one shape along a new axis.
    infer: infer_stack
    skus: [{backend: [numpy, kernel], planner: plan_stack, strided_outputs: true, bit_stable: true}]
    gradient: stack_gradient
    batch: {at: dim}
    fuses: recomputed
    reference: torch.stack
    samples: ["[t(3, 16), t(3, 16)], 1", "[t(), t(), t()]", "[t(50, 50), t(50, 50)], -1"]

  hstack:
    doc: Joins tensors along axis 1, or vectors and 0-d tensors end to end.
    traits: {way: horizontal}
    <<: &stacking
      signature: "tensors: Tensors"
      module: shape.stacking
      skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}]
      composite: composite
      gradient: gradient
      fuses: recomputed
    reference: torch.hstack
    samples: ["[t(3, 4), t(3, 2)]", "[t(3), t(), t(2, dtype=torch.int8 if dtype == torch.float32 else dtype)]"]

  vstack:
    doc: Joins tensors along axis 0. A vector is a row.
    traits: {way: vertical}
    <<: *stacking
    reference: torch.vstack
    samples: ["[t(3, 4), t(4)]"]

  dstack:
    doc: Joins tensors along axis 2, after `atleast_3d`.
    traits: {way: depth}
    <<: *stacking
    reference: torch.dstack
    samples: ["[t(3, 4), t(3, 4, 2)]", "[t(3), t(3)]"]

  column_stack:
    doc: Joins tensors along axis 1. A vector is a column.
    traits: {way: column}
    <<: *stacking
    reference: torch.column_stack
    samples: ["[t(3, 4), t(3)]"]

  block_diag:
    signature: "*tensors: Tensors"
    doc: Matrices along the diagonal of a matrix of zeros. A vector is a row.
    module: shape.stacking
    infer: infer_blocks
    skus: [{backend: [numpy, kernel], planner: plan_blocks, bit_stable: true}]
    gradient: blocks_gradient
    reference: torch.block_diag
    samples: ["t(3, 4), t(2), t(), t(0, 2), t(3, 2).T"]

  cartesian_prod:
    signature: "*tensors: Tensors"
    doc: A row for each way to take one element from every vector. One vector gives a copy of itself.
    composite: shape.tuples:cartesian_prod
    gradient: composite
    reference: torch.cartesian_prod
    samples: ["t(3), t(5), t(2)"]

  combinations:
    signature: "input: Tensor, r: int = 2, with_replacement: bool = False"
    doc: A row for each way to choose `r` elements of a vector, in their order.
    dtypes: [bool, ints, floats, complex]
    promotes: [input]
    composite: shape.tuples:combinations
    gradient: composite
    reference: torch.combinations
    samples: ["t(6), 3", "t(4), 3, True"]
