version: 1
family: shape
defaults:
  dtypes: [all]
  view: true
  module: shape.splitting
  skus: [{backend: [numpy, kernel], planner: "shape.views:plan", bit_stable: true}]
ops:
  split:
    signature: "tensor: Tensor, split_size_or_sections: int | ints, dim: int = 0"
    doc: Pieces along an axis, of one size but for the last, or of the sizes listed.
    infer: split
    gradient: split_gradient
    batch: {along: dim}
    reference: torch.split
    samples: ["t(4, 7), 3, 1", "t(5, 2), [2, 0, 3]", "t(0, 2), 0"]

  chunk:
    signature: "input: Tensor, chunks: int, dim: int = 0"
    doc: At most so many pieces along an axis, of one size but for the last.
    infer: chunk
    gradient: split_gradient
    batch: {along: dim}
    reference: torch.chunk
    samples: ["t(4, 7), 3, 1", "t(4), 3", "t(0, 2), 3"]

  unbind:
    signature: "input: Tensor, dim: int = 0"
    doc: Each position of an axis, without that axis.
    infer: unbind
    gradient: unbind_gradient
    batch: {along: dim}
    reference: torch.unbind
    samples: ["t(4, 3), 1"]

  tensor_split:
    signature: "input: Tensor, indices_or_sections: int | ints | Tensor, dim: int = 0"
    doc: >
      So many pieces along an axis, of which the first are longer by one if they must be, or the
      pieces between some indices. A tensor of those is read back from its device.
    dynamic_size: {parameter: indices_or_sections, count: read_cuts}
    infer: tensor_split
    gradient: tensor_split_gradient
    batch: {along: dim}
    reference: torch.tensor_split
    samples: ["t(4, 7), 3, 1", "t(6, 2), [4, 1, -1, 9]"]

  hsplit:
    doc: tensor_split along axis 1, or a vector's only one. A number of pieces must divide it.
    traits: {axis: 1, least_rank: 1}
    <<: &fixed
      signature: "input: Tensor, indices_or_sections: int | ints"
      infer: fixed_split
      gradient: tensor_split_gradient
      samples: ["t(4, 6, 2), 2", "t(5, 5, 5), [3, 1, -1]"]
    batch: "n _ *"
    reference: torch.hsplit

  vsplit:
    doc: tensor_split along axis 0. A number of pieces must divide it.
    traits: {axis: 0, least_rank: 2}
    <<: *fixed
    batch: "_ n *"
    reference: torch.vsplit

  dsplit:
    doc: tensor_split along axis 2. A number of pieces must divide it.
    traits: {axis: 2, least_rank: 3}
    <<: *fixed
    batch: "m n _ *"
    reference: torch.dsplit
