version: 1
family: shape
defaults:
  dtypes: [all]
  module: shape.boxes
ops:
  dynamic_slice:
    signature: >
      operand: Tensor, start_indices: Tensor | Operands, slice_sizes: ints, *,
      allow_negative_indices: bool | ints = True
    doc: >
      A copy of a box whose corner is read when the op runs. A negative start counts from the end,
      on all axes or on those that allow it, and each is then clamped so that the box fits.
    infer: infer_slice
    skus: [{backend: [numpy, kernel], planner: plan_slice, strided_outputs: true, bit_stable: true}]
    composite: gathered_slice
    gradient: slice_gradient
    reference: references.shape.dynamic_slice
    samples:
      - "t(3, 9, 8), [1, torch.tensor(3), 0], (2, 4, 8)"
      - "t(9, 8), torch.tensor([-2, 7], dtype=torch.int32), (4, 3)"
      - "t(9, 8), [-3, -3], (2, 2), allow_negative_indices=[False, True]"
      - "t(), [], ()"

  dynamic_slice_in_dim:
    signature: >
      operand: Tensor, start_index: Operand, slice_size: int, axis: int = 0, *,
      allow_negative_indices: bool = True
    doc: "`dynamic_slice` along one axis, with the others whole."
    infer: infer_in_dim
    skus: [{backend: composite, planner: in_dim, bit_stable: true}]
    composite: in_dim
    gradient: in_dim_gradient
    batch: {axes: "operand: ...", along: axis}
    reference: references.shape.dynamic_slice_in_dim
    samples: ["t(4, 9), torch.tensor(-4), 3, 1", "t(9, 2), 8, 3"]

  dynamic_update_slice:
    signature: >
      operand: Tensor, update: Tensor, start_indices: Tensor | Operands, *,
      allow_negative_indices: bool | ints = True
    doc: >
      A copy of the operand with `update` in the box that `dynamic_slice` would read. Only the box is
      written if `out` is the operand.
    infer: infer_update
    skus:
      - {backend: [numpy, kernel], planner: plan_update, in_place: operand, strided_outputs: true, bit_stable: true}
    gradient: update_gradient
    reference: references.shape.dynamic_update_slice
    samples:
      - "t(3, 9, 8), t(2, 4, 8), [1, torch.tensor(3), 0]"
      - "t(9, 8), t(4, 3), torch.tensor([-2, 2], dtype=torch.int32)"
      - "t(9, 8), t(4, 3), [-3, 2**40], allow_negative_indices=False"
      - "t(20), t(4), [torch.tensor(-7, dtype=torch.int8)]"
      - "t(4, 4), t(0, 2), [1, 1]"
      - "t(), t(), []"
