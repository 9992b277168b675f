version: 1
family: norm
defaults:
  dtypes: [floats]
ops:
  rms_norm:
    signature: "input: Tensor, normalized_shape: ints, weight: Tensor = None, eps: Scalar = None"
    doc: >
      input / sqrt(mean(input^2) + eps) * weight, over the last axes. eps defaults to the epsilon of
      float32, or of float64 for such input.
    dtypes: [floats, complex]
    formula: |
      rstd = rsqrt(mean(input * input) + (epsilon if eps is None else eps))
      input * rstd * (1 if weight is None else weight)
    saved: [rstd]
    kept_for: {rstd: []}  # the backward pass finds it again, in the reduction that it has anyway
    <<: &last_axes
      row: range(-len(normalized_shape), 0)
      gradient: derived
      scalar_gradients: [eps]
      batch: {axes: "input: ...", core: len(normalized_shape)}
      autocast: {cuda: float32}
    promotes: [input]
    checks: &shapes
      normalized_shape and input.shape[-len(normalized_shape):] == normalized_shape: >-
        'normalized_shape' is {normalized_shape}; it must be the last axes of {input.shape}
      not weight or weight.shape == normalized_shape: >-
        'weight' has shape {weight.shape}, not {normalized_shape}
    type_checks: &weight_kind
      not weight or weight.dtype.kind == kind: "'weight' is {weight.dtype}; convert it to a {kind}"
    reference: torch.nn.functional.rms_norm
    tolerances:
      - {dtypes: complex, ulps_of_largest: 32, reason: a mean of complex squares cancels}
    samples:
      - t(37, 64), (64,), t(64), 1e-6
      - t(5, 1001), (1001,), t(1001), 1e-6
      - t(19, 4096), (4096,), t(4096), 1e-6
      - t(2, 36000), (36000,), t(36000), 1e-6
      - t(3, 0, 8), (8,), t(8), 1e-6

  layer_norm:
    signature: >
      input: Tensor, normalized_shape: ints, weight: Tensor = None, bias: Tensor = None,
      eps: Scalar = 1e-05
    doc: (input - mean) / sqrt(variance + eps) * weight + bias, over the last axes.
    formula: |
      mean, variance = moments(input)
      rstd = rsqrt(variance + eps)
      y = (input - mean) * rstd * (1 if weight is None else weight)
      y if bias is None else y + bias
    saved: [mean, rstd]
    <<: *last_axes
    promotes: [input]
    checks:
      <<: *shapes
      not bias or bias.shape == normalized_shape: >-
        'bias' has shape {bias.shape}, not {normalized_shape}
    type_checks: &both_kinds
      <<: *weight_kind
      not bias or bias.dtype.kind == kind: "'bias' is {bias.dtype}; convert it to a {kind}"
    reference: torch.nn.functional.layer_norm
    samples:
      - t(37, 64), (64,), t(64), t(64)
      - t(29, 1001), (1001,), t(1001), t(1001)
      - t(19, 4096), (4096,), t(4096), t(4096)
      - t(2, 36000), (36000,), None, t(36000)
      - t(3, 0, 8), (8,), t(8), t(8)

  add_rms_norm:
    signature: "x: Tensor, residual: Tensor, weight: Tensor = None, eps: Scalar = None"
    doc: (rms_norm(h), h) with h = x + residual, over the axes that `weight` covers, or the last.
    formula: |
      h = promoted(x + residual)
      rstd = rsqrt(mean(h * h) + (epsilon if eps is None else eps))
      h * rstd * (1 if weight is None else weight), h
    row: range(-weight.ndim if weight else -1, 0)
    saved: [rstd]
    <<: &added
      outputs: [output, sum]
      gradient: derived
      scalar_gradients: [eps]
      batch: "x residual: ... _"
      autocast: {cuda: float32}
      tolerances:
        - {dtypes: halves, ulps_of_largest: 1, reason: "h is normalised as it is returned, rounded"}
    promotes: [x, residual]
    checks: &added_shapes
      x.ndim: "'x' needs at least one axis"
      residual.shape == x.shape: "'residual' has shape {residual.shape}, not {x.shape}"
      not weight or weight.shape == x.shape[-max(weight.ndim, 1):]: >-
        'weight' has shape {weight.shape}, not the last axes of {x.shape}
    type_checks: &added_kinds
      <<: *weight_kind
      x.dtype.kind == kind: "'x' is {x.dtype}; convert it to {residual.dtype}"
      residual.dtype.kind == kind: "'residual' is {residual.dtype}; convert it to {x.dtype}"
    reference: references.norm.add_rms_norm
    samples:
      - t(37, 64), t(37, 64), t(64), 1e-6
      - t(5, 1001), t(5, 1001), None, 1e-6
      - t(3, 2, 2048), t(3, 2, 2048), t(2, 2048), 1e-6

  add_layer_norm:
    signature: >
      x: Tensor, residual: Tensor, weight: Tensor = None, bias: Tensor = None, eps: Scalar = 1e-05
    doc: (layer_norm(h), h) with h = x + residual, over the axes that `weight` covers, or the last.
    formula: |
      h = promoted(x + residual)
      mean, variance = moments(h)
      rstd = rsqrt(variance + eps)
      y = (h - mean) * rstd * (1 if weight is None else weight)
      y if bias is None else y + bias, h
    row: range(-(weight or bias).ndim if weight or bias else -1, 0)
    saved: [mean, rstd]
    <<: *added
    promotes: [x, residual]
    checks:
      <<: *added_shapes
      not bias or bias.shape == x.shape[-max((weight or bias).ndim, 1):]: >-
        'bias' has shape {bias.shape}; it must cover the same last axes of {x.shape} as any weight
    type_checks: {<<: [*added_kinds, *both_kinds]}
    reference: references.norm.add_layer_norm
    samples:
      - t(37, 64), t(37, 64), t(64), t(64)
      - t(5, 1001), t(5, 1001), t(1001)
      - t(3, 4096), t(3, 4096)

  group_norm:
    signature: >
      input: Tensor, num_groups: int, weight: Tensor = None, bias: Tensor = None, eps: Scalar = 1e-05
    doc: Normalises each group of channels (axis 1) in each sample. The result lies as the input does.
    <<: &by_channel
      saved: [mean, rstd]
      module: norm.channel
      skus:
        - {backend: kernel, planner: plan_rows, in_place: input}
        - {backend: [numpy, kernel], planner: plan_in_passes}
      gradient: norm.channel_backward:gradient
      scalar_gradients: [eps]
    infer: infer_group
    fuses: saved
    composite: batched:scaled_norm
    saved_gradient: second_order.norms:channel_statistics
    batch: "input: n *"
    autocast: {cuda: float32}
    reference: torch.nn.functional.group_norm
    samples:
      - t(3, 12, 4, 4), 4, t(12), t(12)
      - t(2, 6, 7, 7), 2, t(6), t(6)
      - t(3, 5, 5, 12).permute(0, 3, 1, 2), 3, t(12), t(12)
      - t(1, 5, 5, 12).permute(0, 3, 1, 2), 3
      - t(1, 5, 64, 64), 1, t(5)

  instance_norm:
    signature: >
      input: Tensor, running_mean: Tensor = None, running_var: Tensor = None, weight: Tensor = None,
      bias: Tensor = None, use_input_stats: bool = True, momentum: Scalar = 0.1, eps: Scalar = 1e-05
    doc: >
      Normalises each channel (axis 1) of each sample by its own statistics, whose mean over the
      batch it blends into any running ones. Without `use_input_stats` it uses the running ones.
    <<: *by_channel
    mutates: [running_mean, running_var]
    stateful_if: use_input_stats
    constants: [momentum]
    infer: infer_instance
    composite: batched:scaled_norm
    saved_gradient: second_order.norms:channel_statistics
    batch: {axes: "input: n *", totals: same}
    reference: torch.nn.functional.instance_norm
    samples:
      - t(3, 4, 24), t(4), t(4).abs() + 1, t(4), t(4)
      - t(3, 4, 5, 5), None, None, t(4), t(4)
      - t(3, 5, 5, 8).permute(0, 3, 1, 2), None, None, t(8)
      - t(3, 4, 9), t(4), t(4).abs() + 1, t(4), t(4), False

  batch_norm:
    signature: >
      input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor = None,
      bias: Tensor = None, training: bool = False, momentum: Scalar = 0.1, eps: Scalar = 1e-05
    doc: >
      Normalises each channel (axis 1): in training by the batch's statistics, which it blends into
      the running ones, and otherwise by the running ones.
    <<: *by_channel
    mutates: [running_mean, running_var]
    stateful_if: training
    constants: [momentum]
    traits: {across_batch: true}
    infer: infer_batch
    skus: [{backend: [numpy, kernel], planner: plan_in_passes}]
    composite: batched:scaled_norm
    saved_gradient: second_order.norms:channel_statistics
    batch:
      - {when: not training, axes: "input: n *", totals: same}
      - "input: _ c *; running_mean running_var weight bias: c"
    reference: torch.nn.functional.batch_norm
    samples:
      - t(4, 3, 5), t(3), t(3).abs() + 1, t(3), t(3), True
      - t(4, 5, 5, 8).permute(0, 3, 1, 2), t(8), t(8).abs() + 1, t(8), t(8), True
      - t(4, 3, 8), t(3), t(3).abs() + 1, t(3), t(3)

  channel_norm_backward:
    signature: >
      grad: Tensor, input: Tensor, weight: Tensor | None, mean: Tensor, rstd: Tensor, measured: bool,
      dtype: dtype
    doc: >
      The gradients of a norm by channels, with the weight's and the bias's in `dtype`. `measured`
      statistics came from the input.
    serves: [batch_norm, instance_norm, group_norm]
    outputs: [grad_input, grad_weight, grad_bias]
    module: norm.channel_backward
    skus: [{backend: [numpy, kernel], planner: plan}]
    composite: second_order.norms:channel_backward
    gradient: composite
    batch:
      - {when: "not measured", axes: "grad input: n *", totals: sum}
      - {axes: "grad input mean rstd: n *", totals: sum}

  normalize:
    signature: "input: Tensor, p: float = 2.0, dim: ints | None = 1, eps: Scalar = 1e-12"
    doc: input / max(its p-norm along some axes, eps).
    dtypes: [floats, complex]
    formula: |
      length = norm(input, p); divisor = maximum(length, real(eps)); r = 1 / divisor
      input * r if p == '2' else input / divisor
    row: reduce.rows:normalize
    saved: [length]
    gradient:
      input: |
        pull = sum(real(conj(grad) * input)) * r if length >= real(eps) else 0
        dx = (grad - norm_backward(input, length, p, pull)) * r
        dx if grad_length is None else dx + norm_backward(input, length, p, grad_length)
      eps: -sum(real(conj(grad) * input)) * r * r if length < real(eps) else 0
    batch: {along: dim}
    autocast: {cuda: float32}
    reference: torch.nn.functional.normalize
    samples:
      - t(37, 65)
      - t(4, 9, 3), 1.0
      - (index(7, 4, 9) - 3).to(dtype), inf
      - t(4, 9), 3.0, 0
      - t(4, 9) * (torch.arange(4) > 1)[:, None], eps=0.5

  local_response_norm:
    signature: "input: Tensor, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0"
    doc: >
      input / (k + alpha * m)^beta, where m is the mean square over `size` neighbouring channels of
      (N, C, ...). Those past the ends count as zeros.
    module: norm.local
    infer: infer
    composite: response
    gradient: composite
    autocast: float32
    batch: "n *"
    reference: torch.nn.functional.local_response_norm
    samples: ["t(2, 7, 3, 8), 5, 0.5", "t(2, 3, 4, 9).movedim(3, 1), 4, 2.0, 0.5, 2.0"]
