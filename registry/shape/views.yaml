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

  reshape:
    signature: "input: Tensor, shape: ints"
    doc: The same elements in another shape, where one size may be -1. A view if the strides allow.
    infer: reshape
    gradient: reshape_gradient
    batch: {axes: "input shape: ...", core: input.ndim + len(shape)}
    reference: torch.reshape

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
    signature: "input: Tensor, dim: int, start: int, length: int"
    doc: A run of positions along one axis.
    infer: narrow
    gradient: narrow_gradient
    batch: {along: dim}
    reference: torch.narrow
    departures: ["`start` is an int, never a tensor."]
    skips: [{when: "torch.is_tensor(start)", reason: "a view's offset cannot depend on data"}]

  diagonal:
    signature: "input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1"
    doc: The diagonal of two axes, as a new last axis. A positive offset lies above the main one.
    infer: diagonal
    gradient: shape.diagonals:diagonal_gradient
    batch: {along: {dim1: dim1, dim2: dim2}}
    reference: torch.diagonal

  split:
    signature: "tensor: Tensor, split_size_or_sections: int | ints, dim: int = 0"
    doc: Pieces along an axis, of one size but for the last, or of the sizes listed.
    infer: shape.splitting:split
    gradient: shape.splitting:split_gradient
    batch: {along: dim}
    reference: torch.split
    samples: ["t(4, 7), 3, 1", "t(5, 2), [2, 0, 3]", "t(0, 2), 0"]

  chunk:
    signature: "input: Tensor, chunks: int, dim: int = 0"
    doc: At most so many pieces along an axis, of one size but for the last.
    infer: shape.splitting:chunk
    gradient: shape.splitting:split_gradient
    batch: {along: dim}
    reference: torch.chunk
    samples: ["t(4, 7), 3, 1", "t(4), 3", "t(0, 2), 3"]

  meshgrid:
    signature: "*tensors: Tensors, indexing: str = None"
    doc: >
      Each vector along an axis of its own, broadcast over those of the others. `indexing` is 'ij',
      or 'xy' to swap the first two axes.
    infer: shape.splitting:meshgrid
    gradient: shape.splitting:meshgrid_gradient
    reference: torch.meshgrid
    samples: ["[t(3), t(5), t(2)], indexing='xy'"]
