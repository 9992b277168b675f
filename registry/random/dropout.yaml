version: 1
family: random
defaults:
  dtypes: [floats]
  module: random.dropout
  stateful_if: training
  fuses: recomputed
ops:
  dropout:
    <<: &dropout
      signature: >
        input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *,
        generator: Generator = None
      skus:
        - {backend: [numpy, kernel], planner: plan, strided_outputs: true, in_place: input, bit_stable: true}
      gradient: gradient
    doc: In training, zeroes each element with probability p and scales the rest by 1 / (1 - p).
    batch: "..."
    reference: references.random.dropout
    opinfo: nn.functional.dropout
    samples: ["t(33, 40), 0.3", "t(1001), 0.9"]

  dropout2d:
    <<: *dropout
    doc: dropout of whole channels of (N, C, ...).
    traits: {channels: 2d}
    batch: "n *"
    reference: references.random.dropout2d
    opinfo: nn.functional.dropout2d
    samples: ["t(3, 7, 4, 8), 0.3", "t(2, 3, 5, 16).movedim(3, 1)"]

  dropout3d:
    <<: *dropout
    doc: dropout of whole channels of (N, C, D, H, W), or of (C, ...) at any other rank.
    traits: {channels: 3d}
    batch: "n *"
    reference: references.random.dropout3d
    opinfo: nn.functional.dropout3d
    samples: ["t(3, 7, 2, 2, 4), 0.3"]

  alpha_dropout:
    <<: &alpha
      signature: >
        input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False, *,
        generator: Generator = None
      composite: alpha
      gradient: composite
    doc: >
      In training, sets each element to selu's least value with probability p, then scales and shifts
      all so that a mean of 0 and a variance of 1 are kept.
    traits: {drop: dropout}
    batch: "..."
    reference: references.random.alpha_dropout
    opinfo: nn.functional.alpha_dropout
    samples: ["t(33, 40), 0.3, True"]

  feature_alpha_dropout:
    <<: *alpha
    doc: alpha_dropout of whole channels of (N, C, ...).
    dtypes: [bool, ints, floats, complex]
    type_checks:
      kind == 'float' or not training: "'input' is {input.dtype}; in training it must be floating point"
    traits: {drop: dropout2d}
    batch: "n *"
    reference: references.random.feature_alpha_dropout
    opinfo: nn.functional.feature_alpha_dropout
    samples: ["t(3, 7, 4, 8), 0.3, dtype.is_floating_point"]

  rrelu:
    signature: >
      input: Tensor, lower: float = 0.125, upper: float = 0.3333333333333333,
      training: bool = False, inplace: bool = False, *, generator: Generator = None
    doc: >
      leaky_relu with a slope for each element, uniform between the bounds in training, and else
      halfway between them.
    checks: {lower <= upper: "'lower' is {lower}, which must not exceed 'upper', {upper}"}
    composite: rrelu
    gradient: composite
    batch: "..."
    reference: references.random.rrelu
    opinfo: nn.functional.rrelu
    samples: ["t(33, 40), 0.1, 0.6, True"]
