version: 1
family: shape
defaults:
  dtypes: [all]
  view: true
  module: shape.views
  skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
ops:
  contiguous:
    signature: "input: Tensor"
    doc: The input in row-major order; a copy only if it is not so already.
    module: map.copies
    infer: infer_contiguous
    skus:
      - {backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}
    gradient: gradient
    batch: "..."
    reference: torch.Tensor.contiguous
    opinfo: []
    samples: ["t(3, 5)", "t(6, 5).T", "t(2, 40, 72).transpose(1, 2)", "t(70, 33).T", "t()", "t(0, 3)"]

  permute:
    signature: "input: Tensor, dims: ints"
    doc: The axes in another order.
    infer: permute
    gradient: permute_gradient
    reference: torch.permute

  transpose:
    signature: "input: Tensor, dim0: int, dim1: int"
    doc: Two axes swapped.
    infer: transpose
    gradient: transpose_gradient
    reference: torch.transpose

  movedim:
    signature: "input: Tensor, source: ints, destination: ints"
    doc: Some axes in new places. The others keep their order.
    infer: movedim
    gradient: movedim_gradient
    reference: torch.movedim

  reshape:
    signature: "input: Tensor, shape: ints"
    doc: The same elements in another shape, where one size may be -1. A view if the strides allow.
    infer: reshape
    gradient: reshape_gradient
    batch: {axes: "input shape: ...", core: input.ndim + len(shape)}
    reference: torch.reshape

  flatten:
    signature: "input: Tensor, start_dim: int = 0, end_dim: int = -1"
    doc: The axes from `start_dim` to `end_dim`, both included, as one. A view if the strides allow.
    infer: flatten
    gradient: reshape_gradient
    reference: torch.flatten

  ravel:
    signature: "input: Tensor"
    doc: The elements as a dense vector, in row-major order. A view if they lie so already.
    infer: ravel
    gradient: reshape_gradient
    reference: torch.ravel

  unflatten:
    signature: "input: Tensor, dim: int, sizes: ints"
    doc: One axis as several, of which one size may be -1.
    infer: unflatten
    gradient: reshape_gradient
    reference: torch.unflatten

  squeeze:
    signature: "input: Tensor, dim: ints = None"
    doc: Drops the axes of length 1, or those of them that `dim` names.
    infer: squeeze
    gradient: reshape_gradient
    reference: torch.squeeze

  unsqueeze:
    signature: "input: Tensor, dim: int"
    doc: Adds an axis of length 1.
    infer: unsqueeze
    gradient: reshape_gradient
    reference: torch.unsqueeze

  broadcast_to:
    signature: "input: Tensor, size: ints"
    doc: The input repeated along new axes and those of length 1.
    infer: broadcast_to
    gradient: map.copies:gradient
    reference: torch.broadcast_to

  narrow:
    signature: "input: Tensor, dim: int, start: int | Tensor, length: int"
    doc: >
      A run of positions along one axis. A 0-d tensor as `start` is read back from its device;
      `dynamic_slice_in_dim` reads nothing back, and copies.
    dynamic_size: {parameter: start, count: "shape.slicing:read_start"}
    infer: shape.slicing:narrow
    gradient: shape.slicing:narrow_gradient
    batch: {along: dim}
    reference: torch.narrow

  slice:
    signature: "input: Tensor, dim: int = 0, start: int = None, end: int = None, step: int = 1"
    doc: The positions `start:end:step` of one axis, as Python counts them. `step` is positive.
    infer: shape.slicing:sliced
    gradient: shape.slicing:slice_gradient
    batch: {along: dim}
    reference: torch.ops.aten.slice
    opinfo: slice
    samples:
      - t(4, 9), 1, 1, None, 2
      - t(9, 2), 0, None, -1, 3
      - t(2, 11), -1, 5, 99, 5
      - t(5), 0, 4, 2, 2
      - t(5), 0, -2, None, 2**40

  select:
    signature: "input: Tensor, dim: int, index: int"
    doc: One position of an axis, without that axis.
    infer: shape.slicing:select
    gradient: shape.slicing:select_gradient
    batch: {along: dim}
    reference: torch.select

  diagonal:
    signature: "input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1"
    doc: The diagonal of two axes, as a new last axis. A positive offset lies above the main one.
    infer: diagonal
    gradient: shape.diagonals:diagonal_gradient
    batch: {along: {dim1: dim1, dim2: dim2}}
    reference: torch.diagonal

  linalg_diagonal:
    signature: "A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1"
    doc: "`diagonal`, of the last two axes by default."
    infer: linalg_diagonal
    gradient: shape.diagonals:linalg_gradient
    batch: {along: {dim1: dim1, dim2: dim2}}
    reference: torch.linalg.diagonal

  meshgrid:
    signature: "*tensors: Tensors, indexing: str = None"
    doc: >
      Each vector along an axis of its own, broadcast over those of the others. `indexing` is 'ij',
      or 'xy' to swap the first two axes.
    infer: shape.aligning:meshgrid
    gradient: shape.aligning:meshgrid_gradient
    reference: torch.meshgrid
    samples: ["[t(3), t(5), t(2)], indexing='xy'"]

  broadcast_tensors:
    signature: "*tensors: Tensors"
    doc: Each tensor, broadcast to the shape that they have together.
    infer: shape.aligning:broadcast_tensors
    gradient: shape.aligning:broadcast_gradient
    reference: torch.broadcast_tensors
    samples: ["t(3, 1), t(2, 1, 4), t(4, dtype=torch.int32)", "t(2)"]

  atleast_1d:
    doc: Each tensor with at least one axis. One tensor gives one, and several give a tuple.
    traits: {rank: 1}
    <<: &at_least
      signature: "*tensors: Tensors"
      departures: ["A list of one tensor gives a tensor too."]
      infer: shape.aligning:at_least
      gradient: shape.aligning:reshaped_gradients
      samples: ["t(5)", "t(), t(3), t(2, 3).T, t(2, 3, 4)"]
    reference: torch.atleast_1d

  atleast_2d:
    doc: Each tensor with at least two axes; a vector becomes a row.
    traits: {rank: 2}
    <<: *at_least
    reference: torch.atleast_2d

  atleast_3d:
    doc: Each tensor with at least three axes; (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1).
    traits: {rank: 3}
    <<: *at_least
    reference: torch.atleast_3d

  view_as_real:
    signature: "input: Tensor"
    doc: The real and the imaginary part of each number, along a new last axis.
    dtypes: [complex]
    infer: shape.complex_pairs:as_real
    gradient: shape.complex_pairs:as_real_gradient
    batch: "..."
    reference: torch.view_as_real

  view_as_complex:
    signature: "input: Tensor"
    doc: Complex numbers from the pairs along the last axis.
    departures:
      - Where the pairs do not lie as complex numbers do, the result is a copy, not an error.
      - There is no complex32, so float16 gives a copy in complex64.
    dtypes: [float16, float32, float64]
    module: shape.complex_pairs
    infer: as_complex
    skus: [{backend: [numpy, kernel], planner: plan_complex, bit_stable: true}]
    gradient: as_complex_gradient
    batch: "... _"
    reference: torch.view_as_complex
    skips:
      - {when: layout == 'strided', reason: the reference refuses it}
      - {when: dtype == torch.float16, reason: the reference gives complex32}
