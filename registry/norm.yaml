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
    saved: [rstd]
    module: norm.rms
    skus:
      - {backend: kernel, planner: plan, dtypes: floats, in_place: input}
      - {backend: [numpy, kernel], planner: plan_in_passes}
    gradient: gradient
    reference: torch.nn.functional.rms_norm
    tolerances:
      - {dtypes: complex, ulps_of_largest: 32, reason: a mean of complex squares cancels}
    samples:
      - t(37, 64), (64,), t(64), 1e-6
      - t(5, 1001), (1001,), t(1001), 1e-6
      - t(19, 4096), (4096,), t(4096), 1e-6
      - t(2, 36000), (36000,), t(36000), 1e-6
      - t(3, 0, 8), (8,), t(8), 1e-6

  rms_norm_backward:
    signature: "grad: Tensor, input: Tensor, weight: Tensor | None, rstd: Tensor, for_weight: bool"
    doc: The gradients of rms_norm.
    serves: [rms_norm]
    dtypes: [floats, complex]
    outputs: [grad_input, grad_weight]
    module: norm.rms
    infer: infer_backward
    skus:
      - {backend: kernel, planner: plan_backward, dtypes: floats}
      - {backend: [numpy, kernel], planner: plan_backward_in_passes}

  batch_norm:
    signature: >
      input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor = None,
      bias: Tensor = None, training: bool = False, momentum: Scalar = 0.1, eps: Scalar = 1e-05
    doc: >
      Normalises each channel (axis 1): in training by the batch's statistics, which it blends into
      the running ones, and otherwise by the running ones.
    saved: [mean, rstd]
    mutates: [running_mean, running_var]
    stateful_if: training
    module: norm.batch
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    reference: torch.nn.functional.batch_norm
    samples: ["t(4, 3, 5), t(3), t(3).abs() + 1, t(3), t(3), True"]

  batch_norm_backward:
    signature: >
      grad: Tensor, input: Tensor, weight: Tensor | None, mean: Tensor, rstd: Tensor, training: bool
    doc: The gradients of batch_norm.
    serves: [batch_norm]
    outputs: [grad_input, grad_weight, grad_bias]
    module: norm.batch
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
