version: 1
family: reduce
defaults:
  module: reduce.extrema
  dtypes: [bool, ints, uints, floats]
  batch: {along: dim}
ops:
  amax:
    <<: &value
      signature: "input: Tensor, dim: ints = None, keepdim: bool = False"
      infer: infer_value
      skus: [{backend: [numpy, kernel], planner: plan_value}]
      gradient: value_gradient
      sampler: references.reduce.ties
    doc: The greatest element over some axes, or all. NaN is greatest, and ties share the gradient.
    traits: {greatest: true}
    fuses: saved
    reference: torch.amax

  amin:
    <<: *value
    doc: The least element over some axes, or all. NaN is least, and ties share the gradient.
    traits: {greatest: false}
    fuses: saved
    reference: torch.amin

  aminmax:
    signature: "input: Tensor, *, dim: int = None, keepdim: bool = False"
    doc: (min, max), as `amin` and `amax` give them along an axis or of all, in one pass.
    dtypes: [bool, ints, floats]
    outputs: [min, max]
    composite: amin(input, dim, keepdim), amax(input, dim, keepdim)
    gradient: composite
    fuses: saved
    # torch.aminmax has no gradient in PyTorch 2.11.
    reference: (torch.amin(input, dim, keepdim), torch.amax(input, dim, keepdim))
    opinfo: aminmax
    samples: ["t(5, 72), dim=1", "index(9, 9001).to(dtype)"]

  amax_to_size:
    <<: *value
    signature: "input: Tensor, size: ints"
    doc: amax over the axes along which `size` broadcasts to the input's shape.
    traits: {greatest: true}
    batch: {axes: "input size: ...", broadcasts: size}
    reference: references.reduce.amax_to_size
    sampler: references.reduce.sizes

  amin_to_size:
    <<: *value
    signature: "input: Tensor, size: ints"
    doc: amin over the axes along which `size` broadcasts to the input's shape.
    traits: {greatest: false}
    batch: {axes: "input size: ...", broadcasts: size}
    reference: references.reduce.amin_to_size
    sampler: references.reduce.sizes

  argmax:
    <<: &index
      signature: "input: Tensor, dim: int = None, keepdim: bool = False"
      dtypes: [ints, uints, floats]
      infer: infer_index
      skus: [{backend: [numpy, kernel], planner: plan_index, bit_stable: true}]
    doc: The position of the first greatest element, along an axis or in all. NaN is greatest.
    traits: {greatest: true}
    fuses: saved
    reference: torch.argmax
    sampler: references.reduce.long_axes

  argmin:
    <<: *index
    doc: The position of the first least element, along an axis or in all. NaN is least.
    traits: {greatest: false}
    fuses: saved
    reference: torch.argmin
    sampler: references.reduce.ties

  max:
    <<: &either
      signature: "input: Tensor, dim: int | Tensor = None, keepdim: bool = False"
      outputs: [values, indices]
      skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
      gradient: gradient
      sampler: references.reduce.ties
    doc: >
      The greatest element; with an axis, (values, indices) along it; with a second tensor, the
      greater of each pair.
    traits: {greatest: true}
    batch: &max_batch
      - {when: "hasattr(dim, 'shape')", broadcasts: true}
      - {when: "not hasattr(dim, 'shape')", along: dim}
    fuses: saved
    reference: torch.max

  min:
    <<: *either
    doc: >
      The least element; with an axis, (values, indices) along it; with a second tensor, the lesser
      of each pair.
    traits: {greatest: false}
    batch: *max_batch
    fuses: saved
    reference: torch.min

  place_along_axis:
    signature: "input: Tensor, indices: Tensor, shape: ints, dim: int"
    doc: Zeros, with one value put at each index along an axis.
    serves: [max, min]
    dtypes: [floats]
    infer: infer_placed
    skus: [{backend: [numpy, kernel], planner: plan_placed, bit_stable: true}]
    gradient: second_order.adjoints:gathered
    batch: {axes: "input indices shape: ...", along: dim}
