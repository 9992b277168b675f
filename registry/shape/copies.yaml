version: 1
family: shape
defaults:
  dtypes: [all]
ops:
  clone:
    signature: "input: Tensor, *, memory_format: Any = None"
    doc: >
      A copy, whose axes lie in memory in the input's order. `memory_format` may be
      'contiguous_format', 'channels_last' or 'channels_last_3d', or PyTorch's object of that name.
    module: map.copies
    infer: shape.likes:infer
    skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}]
    gradient: gradient
    batch: {when: memory_format is None}
    fuses: recomputed
    reference: torch.clone
    samples: ["t(6, 5).T", "t(2, 3, 4, 5), memory_format=torch.channels_last"]

  flip:
    signature: "input: Tensor, dims: ints"
    doc: The positions along some axes, in reverse.
    <<: &flipping
      module: shape.flipping
      fuses: recomputed
      skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
      gradient: gradient
    batch: {along: dims}
    reference: torch.flip
    samples: ["t(3, 5, 16), (0, 2)", "t(5, 16), (0,)", "t(), (0,)"]

  fliplr:
    signature: "input: Tensor"
    doc: The positions along axis 1, in reverse.
    traits: {axis: 1}
    <<: *flipping
    composite: flip(input, 1)
    batch: "n _ *"
    reference: torch.fliplr

  flipud:
    signature: "input: Tensor"
    doc: The positions along axis 0, in reverse.
    traits: {axis: 0}
    <<: *flipping
    composite: flip(input, 0)
    batch: "_ n *"
    reference: torch.flipud

  rev:
    signature: "operand: Tensor, dimensions: ints"
    doc: "`flip`, by the name that it has in `jax.lax`."
    <<: *flipping
    batch: {along: dimensions}
    reference: references.shape.rev
    samples: ["t(3, 5, 4), (2, 0)", "t(4), ()"]

  rot90:
    signature: "input: Tensor, k: int = 1, dims: ints = (0, 1)"
    doc: Turned by k right angles, from the first of two axes towards the second.
    module: shape.flipping
    infer: infer_turn
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_turn, bit_stable: true}]
    gradient: turn_gradient
    batch: {along: dims}
    reference: torch.rot90
    samples: ["t(3, 5, 4), 1, (2, 0)"]

  roll:
    signature: "input: Tensor, shifts: ints, dims: ints = None"
    doc: Shifts positions along some axes, or in row-major order. What leaves one end enters the other.
    module: shape.shifting
    infer: infer_roll
    skus: [{backend: [numpy, kernel], planner: plan_roll, bit_stable: true}]
    gradient: roll_gradient
    batch: {along: dims}
    reference: torch.roll
    samples: ["t(5, 16), (2, -3), (0, 1)", "t(5, 16), 8, 1", "t(7, 6).T, 5", "t(9), (1, 3), (0, 0)"]

  pad:
    signature: "input: Tensor, pad: ints, mode: str = 'constant', value: int | float = None"
    doc: >
      Adds positions before and after the last axis, then the one before it, and so on; a negative
      count removes them. `mode` is 'constant', 'reflect', 'replicate' or 'circular'.
    departures: ["Every mode pads any number of axes, at any rank."]
    module: shape.padding
    skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    gradient: gradient
    batch: &pad_batch
      - {core: len(pad) // 2}
      - {when: "mode != 'constant'", axes: "n *"}
    fuses: recomputed
    reference: torch.nn.functional.pad
    samples:
      - "t(2, 5, 13), (1, 2, 0, 3), value=1"
      - "t(5, 16), (8, -4, -1, 2)"
      - "t(2, 5, 4, 8).permute(0, 3, 1, 2), (1, 2, 3, 0), 'reflect'"
      - "t(2, 3, 6), (-2, 5), 'reflect'"
      - "t(2, 3, 4, 5), (3, 4, 2, -1), 'replicate'"
      - "t(2, 3, 4, 5), (5, 2, -1, 3), 'circular'"
      - "t(2, 0), (1, 2), value=3"
      - "t(), ()"

  pad_backward:
    signature: "grad: Tensor, pad: ints, mode: str"
    doc: Adds each element of a padded tensor to the one that it is a copy of.
    serves: [pad]
    dtypes: [floats, complex]
    module: shape.padding
    infer: infer_backward
    skus:
      - {backend: numpy, function: backward_on_host}
      - {backend: kernel, planner: plan_backward}
    gradient: backward_gradient
    batch: *pad_batch

  tril:
    signature: &triangle_signature "input: Tensor, diagonal: int = 0"
    doc: Zeroes each matrix above a diagonal.
    traits: {side: -1}
    <<: &triangle
      module: shape.triangles
      fuses: recomputed
      skus:
        - {backend: kernel, planner: plan_dense, in_place: input, bit_stable: true}
        - {backend: [numpy, kernel], planner: plan, strided_outputs: true, in_place: input, bit_stable: true}
      gradient: gradient
      samples: ["t(2, 19, 32), 3", "t(24, 9).T, -2", "t(4, 4), 2**40", "t(3, 5, 4).permute(2, 1, 0)"]
    batch: "... _ _"
    reference: torch.tril

  triu:
    signature: *triangle_signature
    doc: Zeroes each matrix below a diagonal.
    traits: {side: 1}
    <<: *triangle
    batch: "... _ _"
    reference: torch.triu

  diag:
    signature: "input: Tensor, diagonal: int = 0"
    doc: A square matrix with a vector on one diagonal, or a copy of one diagonal of a matrix.
    module: shape.diagonals
    infer: infer_diag
    skus: [{backend: [numpy, kernel], planner: plan_diag, bit_stable: true}]
    gradient: diag_gradient
    reference: torch.diag

  diagflat:
    signature: "input: Tensor, offset: int = 0"
    doc: A square matrix with the input's elements on one diagonal.
    module: shape.diagonals
    infer: infer_diagflat
    skus: [{backend: [numpy, kernel], planner: plan_diagflat, bit_stable: true}]
    gradient: diagflat_gradient
    reference: torch.diagflat

  diag_embed:
    signature: "input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1"
    doc: Each vector along the last axis on one diagonal of a square matrix, whose axes are `dim1` and `dim2`.
    module: shape.diagonals
    infer: infer_embed
    skus: [{backend: [numpy, kernel], planner: plan_embed, bit_stable: true}]
    gradient: backward_gradient
    batch: {axes: "... _", at: {dim1: dim1, dim2: dim2}}
    reference: torch.diag_embed

  diagonal_scatter:
    signature: "input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1"
    doc: A copy of the input with `src` on a diagonal. Only that is written if `out` is the input.
    module: shape.diagonals
    infer: infer_scatter
    skus:
      - {backend: [numpy, kernel], planner: plan_scatter, in_place: input, strided_outputs: true, bit_stable: true}
    traits: {view: diagonal}
    gradient: shape.slicing:scatter_gradient
    batch:
      - {when: "(dim1, dim2) == (-2, -1)", axes: "input: ... _ _; src: ... _"}
      - {at: {dim1: dim1, dim2: dim2}, core: input.ndim}
    reference: references.shape.diagonal_scatter
    opinfo: diagonal_scatter
    samples: ["t(4, 5, 3), t(4, 2), 1, -2, -1"]

  diagonal_backward:
    signature: "grad: Tensor, size: ints, offset: int, dim1: int, dim2: int"
    doc: Zeros of a given size, but for one diagonal.
    serves: [diagonal, diag]
    module: shape.diagonals
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward, bit_stable: true}]
    gradient: backward_gradient
    batch: {axes: "grad size: ...", core: len(size), at: {dim1: dim1, dim2: dim2}}

  tile:
    signature: "input: Tensor, dims: ints"
    doc: The whole input, repeated so many times along each of the last axes.
    module: shape.repeating
    infer: infer_tile
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_tile, bit_stable: true}]
    gradient: tile_gradient
    batch: {when: len(dims) <= input.ndim, core: len(dims)}
    reference: torch.tile
    samples: ["t(3, 8), (2, 1, 3)"]

  repeat_interleave:
    signature: >
      input: Tensor, repeats: Tensor | int = None, dim: int = None, *, output_size: int = None
    doc: >
      Each slice across `dim`, or each element in row-major order, so many times in a row. Given a
      tensor of counts and their sum as `output_size`, it reads nothing back from the device. A
      vector alone is the counts, and repeats its own indices.
    dtypes: [bool, ints, uints, floats, complex]
    dynamic_size: {parameter: output_size, count: count}
    module: shape.repeating
    infer: infer_interleave
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_interleave, bit_stable: true}]
    gradient: interleave_gradient
    batch: {axes: "input: ...", along: dim}
    reference: torch.repeat_interleave
    samples:
      - "t(5, 8), torch.tensor([0, 3, 1, 0, 2]), 0"
      - "t(3, 4).T, 3"
      - "t(3, 4), torch.tensor([2], dtype=torch.int32), -1"
      - "t(2, 3), 0, 1"
      - "torch.tensor([2, 0, 3], dtype=torch.int32)"

  unfold_copy:
    signature: "input: Tensor, dimension: int, size: int, step: int"
    doc: The windows of a size that start at every step along an axis, each along a new last axis.
    module: shape.windows
    infer: infer_unfold
    skus: [{backend: [numpy, kernel], planner: plan_unfold, strided_outputs: true, bit_stable: true}]
    gradient: unfold_gradient
    batch: {along: dimension}
    reference: torch.unfold_copy
    samples: ["t(3, 20), 1, 5, 2", "t(20, 2), 0, 17, 2", "t(11), 0, 2, 4", "t(3), 0, 0, 2"]

  slice_scatter:
    signature: >
      input: Tensor, src: Tensor, dim: int = 0, start: int = None, end: int = None, step: int = 1
    doc: A copy of the input with `src` in the place of a slice. Only that is written if `out` is the input.
    module: shape.slicing
    infer: infer_scatter
    skus:
      - {backend: [numpy, kernel], planner: plan_scatter, in_place: input, strided_outputs: true, bit_stable: true}
    traits: {view: slice}
    fuses: saved
    gradient: scatter_gradient
    batch: {along: dim}
    reference: references.shape.slice_scatter
    opinfo: slice_scatter
    samples: ["t(9, 8), t(4, 8), 0, 2, -3", "t(3, 9), t(3, 3), -1, -8, 99, 3", "t(4), t(0), 0, 3, 1"]

  select_scatter:
    signature: "input: Tensor, src: Tensor, dim: int, index: int"
    doc: A copy of the input with `src` at one position of an axis. Only that is written if `out` is the input.
    module: shape.slicing
    infer: infer_select_scatter
    skus:
      - {backend: [numpy, kernel], planner: plan_select_scatter, in_place: input, strided_outputs: true, bit_stable: true}
    traits: {view: select}
    fuses: saved
    gradient: scatter_gradient
    batch:
      - {when: "dim not in (0, -input.ndim)", axes: "n *"}
      - {at: dim, core: input.ndim}
    reference: references.shape.select_scatter
    opinfo: select_scatter
    samples: ["t(4, 9, 8), t(4, 8), 1, -2"]
