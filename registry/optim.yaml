version: 1
family: optim
defaults:
  dtypes: [floats]
  module: optim.steps
  opinfo: []
ops:
  adam_step: &adam
    signature: >
      params: Tensors, grads: Tensors, exp_avgs: Tensors, exp_avg_sqs: Tensors, steps: Tensors, *,
      lr: Scalar = 1e-3, beta1: Scalar = 0.9, beta2: Scalar = 0.999, eps: Scalar = 1e-8,
      weight_decay: Scalar = 0.0, maximize: bool = False, max_exp_avg_sqs: Tensors = None,
      master_params: Tensors = None, follow_params: bool = False, grad_scale: Scalar = None,
      found_inf: Scalar = None
    doc: >
      One step of Adam, in place. Each list has a tensor for each parameter, of any float dtype;
      `steps` are 0-d counters, which start at 0 and are advanced here. `max_exp_avg_sqs` selects
      AMSGrad. With `master_params`, those are updated and `params` become their rounded copies;
      with `follow_params`, an element of `params` that is no longer such a copy first replaces its
      master. Gradients are divided by `grad_scale` as they are read, and nothing changes if
      `found_inf` is not zero.
    departures: It is the step of torch.optim.Adam as a function; baracuda_torch.optim has the class.
    mutates: [params, exp_avgs, exp_avg_sqs, steps, max_exp_avg_sqs, master_params]
    skus: [{backend: [numpy, kernel], planner: plan_adam}]
    reference: references.optim.adam_step
    sampler: references.optim.adam_samples

  adamw_step:
    <<: *adam
    signature: >
      params: Tensors, grads: Tensors, exp_avgs: Tensors, exp_avg_sqs: Tensors, steps: Tensors, *,
      lr: Scalar = 1e-3, beta1: Scalar = 0.9, beta2: Scalar = 0.999, eps: Scalar = 1e-8,
      weight_decay: Scalar = 1e-2, maximize: bool = False, max_exp_avg_sqs: Tensors = None,
      master_params: Tensors = None, follow_params: bool = False, grad_scale: Scalar = None,
      found_inf: Scalar = None
    doc: As `adam_step`, but weight decay shrinks the parameters and stays out of the moments.
    departures: It is the step of torch.optim.AdamW as a function; baracuda_torch.optim has the class.
    traits: {decoupled: true}
    reference: references.optim.adamw_step

  sgd_step:
    signature: >
      params: Tensors, grads: Tensors, momentum_buffers: Tensors = None, steps: Tensors = None, *,
      lr: Scalar = 1e-3, momentum: Scalar = 0.0, dampening: Scalar = 0.0,
      weight_decay: Scalar = 0.0, nesterov: bool = False, maximize: bool = False,
      master_params: Tensors = None, follow_params: bool = False, grad_scale: Scalar = None,
      found_inf: Scalar = None
    doc: >
      One step of gradient descent, in place, with momentum if there are `momentum_buffers`, which
      start as zeros. With `steps`, the first step is not dampened, as in PyTorch. The other
      arguments are as in `adam_step`.
    departures: It is the step of torch.optim.SGD as a function; baracuda_torch.optim has the class.
    mutates: [params, momentum_buffers, steps, master_params]
    infer: infer_sgd
    skus: [{backend: [numpy, kernel], planner: plan_sgd}]
    reference: references.optim.sgd_step
    sampler: references.optim.sgd_samples

  adagrad_step:
    signature: >
      params: Tensors, grads: Tensors, state_sums: Tensors, steps: Tensors, *, lr: Scalar = 1e-2,
      lr_decay: Scalar = 0.0, eps: Scalar = 1e-10, weight_decay: Scalar = 0.0,
      maximize: bool = False, master_params: Tensors = None, follow_params: bool = False,
      grad_scale: Scalar = None, found_inf: Scalar = None
    doc: >
      One step of Adagrad, in place. `state_sums` collect the squared gradients. The other arguments
      are as in `adam_step`.
    departures: It is the step of torch.optim.Adagrad as a function.
    mutates: [params, state_sums, steps, master_params]
    skus: [{backend: [numpy, kernel], planner: plan_adagrad}]
    reference: references.optim.adagrad_step
    sampler: references.optim.adagrad_samples

  lamb_step:
    signature: >
      params: Tensors, grads: Tensors, exp_avgs: Tensors, exp_avg_sqs: Tensors, steps: Tensors, *,
      lr: Scalar = 1e-3, beta1: Scalar = 0.9, beta2: Scalar = 0.999, eps: Scalar = 1e-6,
      weight_decay: Scalar = 1e-2, maximize: bool = False, master_params: Tensors = None,
      follow_params: bool = False, grad_scale: Scalar = None, found_inf: Scalar = None
    doc: >
      One step of LAMB, in place. With u the bias-corrected Adam direction plus weight_decay * p,
      p -= lr * u * norm(p) / norm(u). Norms are of each tensor, and their ratio counts as 1 if
      either is zero. The arguments are as in `adam_step`.
    mutates: [params, exp_avgs, exp_avg_sqs, steps, master_params]
    skus: [{backend: [numpy, kernel], planner: plan_lamb}]
    reference: references.optim.lamb_step
    sampler: references.optim.lamb_samples

  muon_step:
    signature: >
      params: Tensors, grads: Tensors, momentum_buffers: Tensors, *, lr: Scalar = 1e-3,
      weight_decay: Scalar = 0.1, momentum: Scalar = 0.95, nesterov: bool = True,
      ns_coefficients: floats = (3.4445, -4.775, 2.0315), eps: Scalar = 1e-7, ns_steps: int = 5,
      adjust_lr_fn: str = None, maximize: bool = False, master_params: Tensors = None,
      follow_params: bool = False, grad_scale: Scalar = None, found_inf: Scalar = None
    doc: >
      One step of Muon on matrices, in place. Each one's momentum, which starts as zeros, is
      orthogonalised by `ns_steps` Newton-Schulz iterations in bfloat16. Its rate is multiplied by
      sqrt(max(1, rows / columns)), or if `adjust_lr_fn` is 'match_rms_adamw' by
      0.2 * sqrt(max(rows, columns)). The last five arguments are as in `adam_step`.
    departures:
      - It is the step of torch.optim.Muon as a function; baracuda_torch.optim has the class.
      - Without `nesterov`, PyTorch leaves a bfloat16 momentum divided by its norm. This does not.
    mutates: [params, momentum_buffers, master_params]
    module: optim.muon
    skus: [{backend: [numpy, kernel], planner: plan}]
    reference: references.optim.muon_step
    tolerances:
      - {dtypes: floats, atol: 5.0e-4, reason: "the iteration amplifies bfloat16's roundings, to 5% of a sample's rate"}
    sampler: references.optim.muon_samples

  grad_unscale_clip:
    signature: "grads: Tensors, scale: Scalar = 1.0, max_norm: Scalar = None"
    doc: >
      Divides gradients by the loss scale, and limits their joint L2 norm as
      torch.nn.utils.clip_grad_norm_ does. Returns (gradients, the norm before clipping, found_inf).
      `found_inf` is 1.0 if that norm is not finite, and the gradients are then not clipped. To work
      in place, pass `out=(grads, norm, found_inf)`.
    outputs: [gradients, norm, found_inf]
    module: optim.scaling
    infer: infer_unscaled
    skus:
      - {backend: [numpy, kernel], planner: plan_unscaled, strided_outputs: true, in_place: grads}
    reference: references.optim.grad_unscale_clip
    samples:
      - "[t(70, 131), t(5), t(0, 3), t()], 8.0, 1.5"
      - "[t(9000), t(3, 4, dtype=torch.bfloat16)], torch.tensor(0.5)"
      - "[t(5), t(4) / 0], 2.0, 1.0"
      - "[t(5)], 1.0, 100.0"

  update_loss_scale:
    signature: >
      scale: Tensor, growth_tracker: Tensor, found_inf: Tensor, growth_factor: Scalar = 2.0,
      backoff_factor: Scalar = 0.5, growth_interval: int = 2000
    doc: >
      Dynamic loss scaling, in place. The scale backs off if `found_inf` is not zero, and grows after
      `growth_interval` steps in a row without that, unless it would overflow. `growth_tracker`, an
      int32, counts those steps.
    departures: It returns nothing.
    dtypes: [float32]
    mutates: [scale, growth_tracker]
    module: optim.scaling
    infer: infer_scale
    skus: [{backend: [numpy, kernel], planner: plan_scale, bit_stable: true}]
    reference: references.optim.update_loss_scale
    upcast: false
    sampler: references.optim.loss_scale_samples
