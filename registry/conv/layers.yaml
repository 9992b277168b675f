version: 1
family: conv
defaults:
  dtypes: [floats, complex]
  module: conv.convolution
ops:
  conv1d:
    doc: The cross-correlation of ([N,] C, L) with a weight (O, C / groups, k), plus a bias.
    traits: {rank: 1, transposed: false}
    <<: &convolution
      signature: >
        input: Tensor, weight: Tensor, bias: Tensor = None, stride: ints = 1,
        padding: str | ints = 0, dilation: ints = 1, groups: int = 1
      skus: &skus
        - &tf32 {backend: cudnn, planner: plan, dtypes: [float32], math: tf32}
        - &cudnn {backend: cudnn, planner: plan, dtypes: [floats]}
        - &lowered {backend: [kernel, numpy], planner: plan}
      gradient: gradient
      kept_for: {input: [weight], weight: [input]}
      departures: &departures
        - TF32 is off unless it is allowed for matrix products; torch.backends.cudnn has no say.
      tolerances: &tolerances
        - dtypes: [float32, complex64]
          ulps_of_largest: 16
          reason: a sum's error follows the size of its terms, and cuDNN's transforms enlarge those
        - dtypes: [halves]
          ulps_of_largest: 1
          reason: as in PyTorch, the sum is rounded to 16 bits before the bias is added
    batch: &conv1d_batch
      - {when: input.ndim == weight.ndim, axes: "input: n *"}
      - {when: input.ndim < weight.ndim, axes: "input: ...", core: input.ndim}
      - {when: groups == 1, axes: "weight: c *; bias: c"}
    autocast: lower
    reference: torch.nn.functional.conv1d
    samples:
      - "t(3, 8, 21), t(16, 4, 3), t(16), 2, 1, 1, 2"
      - "t(4, 11), t(4, 1, 4), None, padding='same', dilation=3, groups=4"
      - "t(2, 8, 3).mT, t(5, 3, 3), None, 3, 4"

  conv2d:
    doc: >
      The cross-correlation of ([N,] C, H, W) with a weight (O, C / groups, kH, kW), plus a bias. The
      result is channels-last if the input or the weight is.
    traits: {rank: 2, transposed: false}
    <<: *convolution
    skus: &planar_skus
      - {backend: kernel, planner: plan_depthwise, dtypes: [halves, float32]}
      - *tf32
      - *cudnn
      - *lowered
    batch: *conv1d_batch
    autocast: lower
    reference: torch.nn.functional.conv2d
    samples:
      - "t(2, 9, 10, 8).permute(0, 3, 1, 2), t(16, 8, 3, 3), t(16), padding=1"
      - "t(2, 6, 9, 11), t(12, 1, 3, 2), None, (2, 3), (2, 0), (2, 2), 6"
      - "t(2, 3, 5, 6), t(4, 3, 2, 4), t(4), padding='same'"
      - "t(2, 1, 1, 8).permute(0, 3, 1, 2), t(4, 8, 1, 1)"
      - "t(2, 9, 10, 16).permute(0, 3, 1, 2), t(16, 1, 7, 7), t(16), padding=3, groups=16"

  conv3d:
    doc: conv2d in three dimensions.
    traits: {rank: 3, transposed: false}
    <<: *convolution
    batch: *conv1d_batch
    autocast: lower
    reference: torch.nn.functional.conv3d
    samples:
      - "t(2, 4, 5, 6, 8).permute(0, 4, 1, 2, 3), t(8, 4, 2, 3, 3), t(8), (1, 2, 1), 1, (2, 1, 1), 2"

  conv_transpose1d:
    doc: The adjoint of conv1d, with a weight (C, O / groups, k), plus a bias.
    traits: {rank: 1, transposed: true}
    <<: &transposed
      signature: >
        input: Tensor, weight: Tensor, bias: Tensor = None, stride: ints = 1, padding: ints = 0,
        output_padding: ints = 0, groups: int = 1, dilation: ints = 1
      skus: *skus
      gradient: gradient
      kept_for: {input: [weight], weight: [input]}
      departures: *departures
      tolerances: *tolerances
    batch: &conv_transpose1d_batch
      - {when: input.ndim == weight.ndim, axes: "input: n *"}
      - {when: input.ndim < weight.ndim, axes: "input: ...", core: input.ndim}
      - {when: groups == 1, axes: "weight: _ c *; bias: c"}
    autocast: lower
    reference: torch.nn.functional.conv_transpose1d
    samples:
      - "t(3, 8, 9), t(8, 4, 3), t(8), 2, 1, 1, 2"
      - "t(2, 5), t(2, 3, 3), None, 1, 0, 2, 1, 3"
      - "t(1, 2, 5), t(2, 3, 5), None, 6, 1, 3, 1, 4"

  conv_transpose2d:
    doc: The adjoint of conv2d, with a weight (C, O / groups, kH, kW), plus a bias.
    traits: {rank: 2, transposed: true}
    <<: *transposed
    skus: *planar_skus
    batch: *conv_transpose1d_batch
    autocast: lower
    reference: torch.nn.functional.conv_transpose2d
    samples:
      - "t(2, 5, 6, 8).permute(0, 3, 1, 2), t(8, 8, 4, 4), t(8), 2, 1"
      - "t(2, 6, 4, 5), t(6, 1, 3, 2), None, (3, 2), (2, 0), (2, 1), 6, (2, 3)"
      - "t(2, 5, 6, 16).permute(0, 3, 1, 2), t(16, 1, 3, 3), t(16), padding=(0, 2), groups=16"

  conv_transpose3d:
    doc: conv_transpose2d in three dimensions.
    traits: {rank: 3, transposed: true}
    <<: *transposed
    batch: *conv_transpose1d_batch
    autocast: lower
    reference: torch.nn.functional.conv_transpose3d
    samples: ["t(2, 4, 3, 4, 5), t(4, 3, 2, 3, 3), t(6), (1, 2, 2), (0, 1, 1), (0, 1, 0), 2"]

  convolve:
    signature: >
      image: Tensor | None, weight: Tensor | None, features: Tensor | None, shape: ints,
      stride: ints, padding: ints, dilation: ints, ieee: bool = False
    doc: >
      Whichever of a convolution's image, weight and features is None, from the other two. `ieee` rules
      TF32 out.
    serves: [conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d]
    dtype_from: output
    infer: infer_convolved
    skus:
      - {backend: kernel, planner: plan_convolved_depthwise, dtypes: [halves, float32]}
      - {backend: cudnn, planner: plan_convolved, dtypes: [float32], math: tf32, deterministic: false}
      - {backend: cudnn, planner: plan_convolved, dtypes: [float32], math: tf32}
      - {backend: cudnn, planner: plan_convolved, dtypes: [floats], deterministic: false}
      - {backend: cudnn, planner: plan_convolved, dtypes: [floats]}
      - {backend: [kernel, numpy], planner: plan_convolved}
    gradient: convolved_gradient
    batch:
      - {when: weight, axes: "image features shape: n *"}
      - {when: not weight, axes: "image features: n *", totals: sum}

  unfold:
    doc: The sliding windows of ([N,] C, H, W), as the columns of ([N,] C * kH * kW, windows).
    traits: {rank: 2, adjoint: fold}
    <<: &unfold
      signature: "input: Tensor, kernel_size: ints, dilation: ints = 1, padding: ints = 0, stride: ints = 1"
      dtypes: [bool, floats, complex]
      module: conv.patches
      infer: infer_unfold
      skus: [{backend: [kernel, numpy], planner: plan_unfold, bit_stable: true}]
      gradient: gradient
    batch: "n *"
    reference: torch.nn.functional.unfold
    samples: ["t(2, 5, 6, 10), 3, 1, 1", "t(3, 14, 9), (3, 2), (4, 1), (2, 3), (6, 2)"]

  fold:
    doc: The adjoint of unfold. Where windows overlap they are summed, in a fixed order.
    traits: {rank: 2, adjoint: unfold}
    <<: &fold
      signature: >
        input: Tensor, output_size: ints, kernel_size: ints, dilation: ints = 1, padding: ints = 0,
        stride: ints = 1
      dtypes: [bool, floats, complex]
      module: conv.patches
      infer: infer_fold
      skus: [{backend: [kernel, numpy], planner: plan_fold}]
      gradient: gradient
    batch: "n *"
    reference: torch.nn.functional.fold
    samples:
      - "t(2, 45, 60), (6, 10), 3, 1, 1"
      - "t(18, 14), (14, 9), (3, 2), (4, 1), (2, 3), (6, 2)"
      - "t(1, 16, 8), (17, 12), 4, (3, 2), (0, 1), (5, 2)"

  unfold1d:
    doc: The sliding windows of ([N,] C, L), as the columns of ([N,] C * k, windows).
    traits: {rank: 1, adjoint: fold1d}
    <<: *unfold
    batch: "n *"
    reference: references.conv.unfold1d
    samples: ["t(2, 5, 20), 3, 1, 1", "t(3, 14), 3, 4, 2, 6"]

  fold1d:
    doc: The adjoint of unfold1d. Where windows overlap they are summed, in a fixed order.
    traits: {rank: 1, adjoint: unfold1d}
    <<: *fold
    batch: "n *"
    reference: references.conv.fold1d
    samples: ["t(2, 15, 20), 20, 3, 1, 1", "t(9, 2), 14, 3, 4, 2, 6"]
