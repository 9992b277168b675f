version: 1
family: loss
defaults:
  dtypes: [floats]
ops:
  linear_cross_entropy:
    signature: >
      input: Tensor, linear_weight: Tensor, target: Tensor, *, linear_bias: Tensor = None,
      weight: Tensor = None, reduction: str = 'mean', ignore_index: int = None,
      label_smoothing: float = 0.0, chunk_size: int = None, widen: bool = False,
      logit_scale: float = 1.0, softcap: float = None, z_loss: float = 0.0,
      return_accuracy: bool = False
    doc: >
      cross_entropy(linear(input, linear_weight, linear_bias), target), holding the logits of only
      `chunk_size` tokens at a time: by default, up to 1 GiB. The forward pass finds the wanted
      gradients of the input, the weight and the bias, in three matrix products, or two if the weight
      is frozen. With float16, probabilities as targets or no reduction, the backward pass takes the
      logits again instead, which makes four. The chunks' shares of a gradient are summed in float32.
      With `widen`, the loss of 16-bit floats is float32. Logits are multiplied by `logit_scale`, and
      then become softcap * tanh(logits / softcap). `z_loss` adds that many times the square of their
      log-sum-exp to a token's loss, times its class's weight. With `return_accuracy` the result is
      (loss, accuracy): the share of the tokens not ignored whose argmax is their target, or with no
      reduction a 1 or a 0 for each.
    departures: ["It always works in chunks, and takes `chunk_size` in place of `options`."]
    outputs: [output, accuracy]
    constants: [accuracy]
    saved: [divisor, input_slope, weight_slope, bias_slope]
    module: loss.head.cross_entropy
    skus: &planned [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    kept_for: &slopes {input_slope: [input], weight_slope: [linear_weight], bias_slope: [linear_bias]}
    batch:
      when: reduction == 'none' or not return_accuracy
      axes: "input: n? _; target: n? *"
      weights: divisor
      totals: &totals {output: reduction, divisor: sum, input_slope: reduction, weight_slope: reduction, bias_slope: reduction}
    reference: references.loss.linear_cross_entropy
    tolerances:
      - {dtypes: halves, ulps_of_largest: 2, reason: "logits are rounded, as `linear` rounds them"}
    samples:
      - t(11, 16), t(72, 16) / 4, index(72, 11), chunk_size=4
      - >
        t(11, 16), t(9, 16) / 4, index(9, 11), linear_bias=t(9), weight=t(9).abs(), ignore_index=2,
        label_smoothing=0.1, chunk_size=5
      - t(7, 8), t(9, 8) / 4, index(9, 7), linear_bias=t(9), reduction='none', chunk_size=3
      - t(7, 8), t(9, 8) / 4, t(7, 9).softmax(1), weight=t(9).abs(), chunk_size=3
      - t(5, 8), t(4, 3, 8) / 4, index(4, 5, 3), linear_bias=t(4, 3), reduction='sum', chunk_size=2
      - >
        t(11, 16), t(9, 16), index(9, 11), linear_bias=t(9), ignore_index=2, logit_scale=0.5,
        softcap=2.0, z_loss=0.1, chunk_size=5
      - t(7, 8), t(9, 8) / 4, index(9, 7), weight=t(9).abs(), label_smoothing=0.1, z_loss=0.1
      - t(7, 8), t(9, 8), t(7, 9).softmax(1), reduction='none', logit_scale=0.25, z_loss=0.1
      - torch.eye(8).to(t(1)), t(3, 8), index(3, 8), ignore_index=1, return_accuracy=True, chunk_size=3
      - torch.eye(8).to(t(1)), t(3, 8), index(3, 8), reduction='none', return_accuracy=True
      - t(8), t(9, 8) / 4, index(9)
      - t(2, 4), t(33001, 4), index(33001, 2)
      - t(0, 8), t(9, 8), index(9, 0), reduction='sum'

  linear_cross_entropy_backward:
    signature: >
      grad: Tensor, input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None,
      target: Tensor, weight: Tensor | None, ignore_index: int | None, label_smoothing: float,
      chunk_size: int | None, logit_scale: float, softcap: float | None, z_loss: float, wanted: Any
    doc: The gradients of linear_cross_entropy, where its forward pass saved none.
    serves: [linear_cross_entropy]
    dtype_from: input
    outputs: [grad_input, grad_linear_weight, grad_linear_bias, grad_target, grad_weight]
    module: loss.head.cross_entropy
    <<: &backward
      infer: infer_backward
      skus: [{backend: [numpy, kernel], planner: plan_backward}]
    batch: {axes: "input: n? _; target grad: n? *", broadcasts: grad, totals: sum}

  linear_log_probs:
    signature: >
      input: Tensor, linear_weight: Tensor, target: Tensor, *, linear_bias: Tensor = None,
      temperature: float = 1.0, logit_scale: float = 1.0, softcap: float = None,
      ignore_index: int = -100, chunk_size: int = None
    doc: >
      (log_probs, entropy) of each token of input [..., features]: the log-probability of its
      `target` [...], and the entropy, under softmax(linear(input, linear_weight, linear_bias) /
      temperature). `logit_scale` and `softcap` act as in linear_cross_entropy, before the
      temperature. Both results are differentiable, and 0 where the target is `ignore_index`. For
      16-bit floats they are float32, as the logits are. No more logits are held at a time than
      `chunk_size` tokens have: by default, under 0.5 GiB for up to 65,536 tokens.
    outputs: [log_probs, entropy]
    saved: [peak, total, mean, input_slope]
    module: loss.head.log_probs
    skus: [{backend: [numpy, kernel], planner: plan, batch_invariant: true}]
    gradient: gradient
    kept_for: {input_slope: [input, not linear_weight, not linear_bias]}
    batch: "input: ... _; target: ..."
    autocast: lower
    reference: references.loss.linear_log_probs
    tolerances: &rounded
      - {dtypes: halves, gradient_only: true, ulps_of_largest: 2,
         reason: "the logits' gradient is rounded, as `linear` takes it"}
    skips:
      - {when: "layout == 'broadcast' and (dtype.itemsize == 2 or len(linear_weight) > 1000)",
         reason: "with equal classes the input's gradient is 0, and only the rounding of its terms is left"}
    samples:
      - t(11, 16), t(72, 16) / 4, index(72, 11), chunk_size=4
      - >
        t(2, 5, 16), t(201, 16), index(3, 2, 5) * 100, linear_bias=t(201), temperature=0.7,
        logit_scale=0.5, softcap=3.0, ignore_index=100
      - t(8), t(9, 8) / 4, index(9), temperature=2.0
      - t(2, 4), t(33001, 4), index(33001, 2)
      - t(0, 8), t(9, 8), index(9, 0)

  linear_log_probs_backward:
    signature: >
      grad: Tensor, grad_entropy: Tensor | None, peak: Tensor, total: Tensor, mean: Tensor,
      input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None, target: Tensor,
      temperature: float, logit_scale: float, softcap: float | None, ignore_index: int,
      chunk_size: int | None, wanted: Any
    doc: The gradients of linear_log_probs, where its forward pass saved none.
    serves: [linear_log_probs]
    dtype_from: input
    outputs: [grad_input, grad_linear_weight, grad_linear_bias]
    module: loss.head.log_probs
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward, batch_invariant: true}]
    batch: {axes: "input: ... _; grad grad_entropy peak total mean target: ...", totals: sum}

  linear_kl_div:
    signature: >
      input: Tensor, linear_weight: Tensor, teacher_input: Tensor, teacher_weight: Tensor, *,
      linear_bias: Tensor = None, teacher_bias: Tensor = None, mask: Tensor = None,
      labels: Tensor = None, beta: float = 0.0, temperature: float = 1.0, reduction: str = 'mean',
      logit_scale: float = 1.0, softcap: float = None, teacher_logit_scale: float = 1.0,
      teacher_softcap: float = None, ignore_index: int = -100, chunk_size: int = None,
      widen: bool = False
    doc: >
      The divergence between a student's q = softmax(linear(input, linear_weight, linear_bias) /
      temperature) and a teacher's p, whose hidden size may differ. It is KL(p || q) for a `beta` of
      0, and KL(q || p) for 1. In between it is beta * KL(p || m) + (1 - beta) * KL(q || m), with
      m = beta * p + (1 - beta) * q. A token counts unless its `mask` is 0 or its label is
      `ignore_index`, and 'mean' is over those that count, or 0 if none does. Scales, caps, chunks
      and `widen` are as in linear_cross_entropy. The teacher's tensors have gradients too, so detach
      them if it is not to learn.
    saved: [divisor, input_slope, weight_slope, bias_slope]
    module: loss.head.divergence
    skus: *planned
    gradient: gradient
    kept_for: *slopes
    batch:
      axes: "input teacher_input: ... _; mask labels: ..."
      weights: divisor
      totals: *totals
    autocast: lower
    reference: references.loss.linear_kl_div
    tolerances: *rounded
    samples:
      - t(11, 16), t(72, 16) / 4, t(11, 24), t(72, 24) / 4, chunk_size=4
      - >
        t(2, 5, 8), t(9, 8), t(2, 5, 16), t(9, 16), linear_bias=t(9), teacher_bias=t(9),
        labels=index(3, 2, 5), ignore_index=1, beta=0.3, temperature=2.0, logit_scale=0.5,
        softcap=3.0, teacher_logit_scale=0.25, teacher_softcap=2.0, chunk_size=4
      - t(7, 8), t(9, 8) / 4, t(7, 8), t(9, 8) / 4, mask=index(2, 7) > 0, beta=1.0, reduction='none'
      - t(8), t(9, 8) / 4, t(8), t(9, 8) / 4, reduction='sum'
      - t(0, 8), t(9, 8), t(0, 4), t(9, 4)

  linear_kl_div_backward:
    signature: >
      grad: Tensor, input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None,
      teacher_input: Tensor, teacher_weight: Tensor, teacher_bias: Tensor | None,
      mask: Tensor | None, labels: Tensor | None, beta: float, temperature: float,
      logit_scale: float, softcap: float | None, teacher_logit_scale: float,
      teacher_softcap: float | None, ignore_index: int, chunk_size: int | None, wanted: Any
    doc: The gradients of linear_kl_div that its forward pass did not save.
    serves: [linear_kl_div]
    dtype_from: input
    outputs: [grad_input, grad_linear_weight, grad_linear_bias, grad_teacher_input,
              grad_teacher_weight, grad_teacher_bias]
    module: loss.head.divergence
    <<: *backward
    batch: {axes: "input teacher_input: ... _; grad mask labels: ...", totals: sum}
