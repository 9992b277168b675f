version: 1
family: shape
defaults:
  dtypes: [all]
ops:
  contiguous:
    signature: "input: Tensor"
    doc: The input in row-major order; a copy only if it is not so already.
    view: true
    module: map.copies
    infer: infer_contiguous
    skus:
      - {backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}
    gradient: gradient
    reference: torch.Tensor.contiguous
    opinfo: []
    samples: ["t(3, 5)", "t(6, 5).T", "t(2, 40, 72).transpose(1, 2)", "t(70, 33).T", "t()", "t(0, 3)"]

  cat:
    signature: "tensors: Tensors, dim: int = 0"
    doc: Joins tensors along an axis that they have.
    dtype_from: promoted
    traits: {promotes: [tensors]}
    module: shape.joining
    skus:
      - {backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}
    gradient: gradient
    reference: torch.cat

  full:
    signature: "size: ints, fill_value: Scalar, *, dtype: dtype = None, device: device = None"
    doc: A tensor filled with one value.
    dtype_from: output
    module: shape.creation
    infer: infer_full
    skus:
      - {backend: [numpy, kernel], planner: plan_full, strided_outputs: true, bit_stable: true}
    reference: torch.full
    opinfo: []
    samples: ["(3, 5), 2, dtype=dtype", "(), 1, dtype=dtype", "(0, 2), 1.5", "(300,), True"]

  permute:
    signature: "input: Tensor, dims: ints"
    doc: The axes in another order.
    <<: &view
      view: true
      module: shape.views
      skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    infer: permute
    gradient: permute_gradient
    reference: torch.permute

  transpose:
    signature: "input: Tensor, dim0: int, dim1: int"
    doc: Two axes swapped.
    <<: *view
    infer: transpose
    gradient: transpose_gradient
    reference: torch.transpose

  reshape:
    signature: "input: Tensor, shape: ints"
    doc: The same elements in another shape, where one size may be -1. A view if the strides allow.
    <<: *view
    infer: reshape
    gradient: reshape_gradient
    reference: torch.reshape

  broadcast_to:
    signature: "input: Tensor, size: ints"
    doc: The input repeated along new axes and those of length 1.
    <<: *view
    infer: broadcast_to
    gradient: map.copies:gradient
    reference: torch.broadcast_to

  narrow:
    signature: "input: Tensor, dim: int, start: int, length: int"
    doc: A run of positions along one axis.
    <<: *view
    infer: narrow
    gradient: narrow_gradient
    reference: torch.narrow
    departures: ["`start` is an int, never a tensor."]
    skips: [{when: "torch.is_tensor(start)", reason: "a view's offset cannot depend on data"}]
