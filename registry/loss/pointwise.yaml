version: 1
family: loss
defaults:
  dtypes: [floats]
  dtype_from: promoted
  row: loss.pointwise:rows
  result: [float, real]
  fuses: saved
  batch:
    when: size_average is None and reduce is None
    axes: "..."
    broadcasts: true
    totals: {output: reduction}
  autocast: float32
ops:
  mse_loss:
    <<: &weighted
      signature: >
        input: Tensor, target: Tensor, size_average: bool = None, reduce: bool = None,
        reduction: str = 'mean', weight: Tensor = None
      saved: [divisor, average]
      traits: {mean_by_weight: true}
      checks: &weight_shape
        not weight or weight.shape == input.shape: "'weight' has shape {weight.shape}, not {input.shape}"
      gradient: derived
      samples:
        - t(7, 149), t(7, 149)
        - t(5, 8), t(5, 8), weight=t(5, 8).abs()
        - t(8), t(5, 8), weight=t(8).abs()
        - t(5, 8), t(5, 8), reduction='none', weight=t(5, 8).abs()
    doc: (input - target)^2.
    formula: share = 1 if weight is None else weight; d = input - target; share * (d * d)
    reference: torch.nn.functional.mse_loss

  l1_loss:
    <<: *weighted
    doc: abs(input - target).
    dtypes: [floats, complex]
    formula: share = 1 if weight is None else real(weight); share * abs(input - target)
    reference: torch.nn.functional.l1_loss

  smooth_l1_loss:
    signature: >
      input: Tensor, target: Tensor, size_average: bool = None, reduce: bool = None,
      reduction: str = 'mean', beta: float = 1.0
    doc: With d = input - target, d^2 / (2 * beta) where |d| < beta, and |d| - beta / 2 elsewhere.
    checks: {beta >= 0: "'beta' must not be negative"}
    formula: |
      d = input - target; slope = sign(d) if abs(d) >= beta else d * (1 / beta)
      abs(d) - 0.5 * beta if abs(d) >= beta else 0.5 * d * slope
    gradient: {input: grad * slope, target: -grad * slope}
    reference: torch.nn.functional.smooth_l1_loss
    samples: ["t(7, 149), t(7, 149), beta=0.5"]

  huber_loss:
    signature: >
      input: Tensor, target: Tensor, reduction: str = 'mean', delta: float = 1.0,
      weight: Tensor = None
    doc: With d = input - target, d^2 / 2 where |d| < delta, and delta * (|d| - delta / 2) elsewhere.
    checks: {<<: *weight_shape, delta > 0: "'delta' must be positive"}
    formula: |
      d = input - target; slope = minimum(maximum(d, -delta), delta)
      w = 1 if weight is None else weight; loss = slope * (d - 0.5 * slope)
      w * loss
    gradient: {input: grad * w * slope, target: -grad * w * slope, weight: grad * loss}
    reference: torch.nn.functional.huber_loss
    samples: ["t(7, 149), t(7, 149), delta=0.5", "t(5, 8), t(5, 8), weight=t(5, 8).abs()"]

  binary_cross_entropy:
    signature: >
      input: Tensor, target: Tensor, weight: Tensor = None, size_average: bool = None,
      reduce: bool = None, reduction: str = 'mean'
    doc: The cross-entropy of probabilities in [0, 1]. Logarithms are clamped at -100.
    promotes: [input]
    traits: {within: [weight]}
    checks: &target_shape
      target.shape == input.shape: "'target' has shape {target.shape}, not {input.shape}"
    formula: |
      t = cast(target); w = 1 if weight is None else cast(weight); yes = log(input); no = log1p(-input)
      loss = (t - 1) * maximum(no, -100.0) - t * maximum(yes, -100.0)
      w * loss if 0 <= input <= 1 and 0 <= t <= 1 else invalid("'input' and 'target' must lie in [0, 1]")
    gradient:
      input: grad * w * ((input - t) / maximum((1 - input) * input, 1e-12))
      target: grad * w * (no - yes)
      weight: grad * loss
    reference: references.loss.binary_cross_entropy
    opinfo: nn.functional.binary_cross_entropy
    samples:
      - t(7, 149, domain=(0.01, 0.99)), t(7, 149, domain=(0, 1)), t(149).abs()
      - t(6, domain=(0, 1)).round(), t(6, domain=(0, 1)).round(), reduction='none'

  binary_cross_entropy_with_logits:
    signature: >
      input: Tensor, target: Tensor, weight: Tensor = None, size_average: bool = None,
      reduce: bool = None, reduction: str = 'mean', pos_weight: Tensor = None
    doc: The cross-entropy of sigmoid(input). `pos_weight` scales the positive class's term.
    promotes: [input, target]
    traits: {within: [weight, pos_weight]}
    checks: *target_shape
    formula: |
      w = 1 if weight is None else cast(weight); k = 1 if pos_weight is None else cast(pos_weight)
      up = softplus(input); down = softplus(-input); loss = (1 - target) * up + k * target * down
      w * loss
    gradient:
      input: grad * w * ((1 + (k - 1) * target) * sigmoid(input) - k * target)
      target: grad * w * (k * down - up)
      weight: grad * loss
      pos_weight: grad * w * target * down
    reference: references.loss.binary_cross_entropy_with_logits
    opinfo: nn.functional.binary_cross_entropy_with_logits
    samples:
      - t(7, 149), t(7, 149, domain=(0, 1)), t(149).abs(), pos_weight=t(149).abs()
      - t(9) * 200, t(9, domain=(0, 1)).round(), reduction='none'

  multilabel_soft_margin_loss:
    signature: >
      input: Tensor, target: Tensor, weight: Tensor = None, size_average: bool = None,
      reduce: bool = None, reduction: str = 'mean'
    doc: The cross-entropy of sigmoid(input), averaged over each sample's classes (the last axis).
    traits: {averages_last: true}
    formula: |
      w = 1 if weight is None else weight
      loss = (1 - target) * softplus(input) + target * softplus(-input)
      mean(w * loss)
    gradient:
      input: grad / row_length * w * (sigmoid(input) - target)
      target: -grad / row_length * w * input
      weight: grad / row_length * loss
    batch:
      when: size_average is None and reduce is None
      axes: "... _?"
      broadcasts: true
      totals: {output: reduction}
    autocast: {cuda: float32}
    reference: torch.nn.functional.multilabel_soft_margin_loss
    samples:
      - t(7, 149), t(7, 149, domain=(0, 1)), t(149).abs(), reduction='none'
      - t(5, 8), index(2, 5, 8), reduction='sum'

  kl_div:
    signature: >
      input: Tensor, target: Tensor, size_average: bool = None, reduce: bool = None,
      reduction: str = 'mean', log_target: bool = False
    doc: >
      target * (log(target) - input), for log-probabilities `input`. The reduction 'batchmean'
      divides the sum by the first axis, and gives the Kullback-Leibler divergence.
    traits: {reductions: [batchmean]}
    formula: |
      q = exp(target) if log_target else target
      q * (target - input) if log_target else xlogy(q, q) - q * input
    gradient:
      input: -grad * q
      target: grad * (q * (target - input + 1) if log_target else log(q) + q / q - input)
    batch:
      - when: "size_average is None and reduce is None and reduction != 'batchmean'"
        axes: "..."
        broadcasts: true
        totals: {output: reduction}
      - when: size_average is None and reduce is None and input.shape == target.shape
        axes: n *
        totals: {output: reduction}
    reference: torch.nn.functional.kl_div
    samples:
      - t(7, 149).log_softmax(1), t(7, 149, domain=(0.01, 1)), reduction='batchmean'
      - t(5, 8), t(5, 8).relu(), reduction='none'

  poisson_nll_loss:
    signature: >
      input: Tensor, target: Tensor, log_input: bool = True, full: bool = False,
      size_average: bool = None, eps: float = 1e-08, reduce: bool = None, reduction: str = 'mean'
    doc: >
      rate - target * log(rate), where the rate is exp(input) or input. `full` adds Stirling's
      approximation of log(target!).
    dtypes: [ints, floats]
    formula: |
      log_rate = input if log_input else log(input + eps)
      stirling = target * log(target) - target + 0.5 * log(2 * pi * target)
      loss = (exp(input) if log_input else input) - target * log_rate
      loss + (stirling if full and target > 1 else 0)
    gradient:
      input: grad * (exp(input) - target if log_input else 1 - target / (input + eps))
      target: grad * ((log(target) + 0.5 / target if full and target > 1 else 0) - log_rate)
    reference: torch.nn.functional.poisson_nll_loss
    samples: ["t(7, 149, domain=(0, 3)), t(7, 149, domain=(1, 9)), full=True"]

  gaussian_nll_loss:
    signature: >
      input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: float = 1e-06,
      reduction: str = 'mean'
    doc: >
      (log(v) + (input - target)^2 / v) / 2, with v = max(var, eps). `var` may lack the last axis.
      `full` adds log(2 * pi) / 2.
    traits: {per_sample: var, within: [var]}
    formula: |
      d = input - target; v = maximum(var, eps); z = d / v
      invalid("'var' must not be negative") if var < 0 else 0.5 * (log(2 * pi * v if full else v) + d * z)
    gradient: {input: grad * z, target: -grad * z, var: grad * 0.5 * (1 / v - z * z)}
    batch: {when: input.shape == target.shape, totals: {output: reduction}}
    autocast: {cuda: float32}
    reference: torch.nn.functional.gaussian_nll_loss
    samples:
      - t(7, 149), t(7, 149), t(7, 149, domain=(0.5, 2))
      - t(5, 5), t(5, 5), t(5, domain=(0.5, 2)), True, reduction='none'
      - t(5, 8), t(5, 8), 0.5

  hinge_embedding_loss:
    signature: >
      input: Tensor, target: Tensor, margin: float = 1.0, size_average: bool = None,
      reduce: bool = None, reduction: str = 'mean'
    doc: input where the target is 1, and max(0, margin - input) where it is -1.
    promotes: [input]
    formula: (input if target != -1 else 0) + (maximum(margin - input, 0.0) if target != 1 else 0)
    gradient: {input: grad * (cast(target != -1) - cast(target != 1 and input <= margin))}
    constants: [target]
    reference: torch.nn.functional.hinge_embedding_loss
    samples: ["t(7, 149), t(7, 149).sign(), 0.5"]

  soft_margin_loss:
    signature: >
      input: Tensor, target: Tensor, size_average: bool = None, reduce: bool = None,
      reduction: str = 'mean'
    doc: log(1 + exp(-target * input)), without overflow.
    promotes: [input]
    traits: {within: [target]}
    formula: |
      z = -cast(target) * input; slope = -sigmoid(z)
      maximum(z, 0.0) + log1p(exp(-abs(z)))
    gradient: {input: grad * slope * cast(target), target: grad * slope * input}
    reference: references.loss.soft_margin_loss
    opinfo: nn.functional.soft_margin_loss
    samples: ["t(7, 149), t(7, 149).sign()", "t(5, 8) * 99, t(8).sign(), reduction='none'"]

  margin_ranking_loss:
    signature: >
      input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: bool = None,
      reduce: bool = None, reduction: str = 'mean'
    doc: max(0, margin - target * (input1 - input2)).
    departures: ["Integers are converted to float32 first, so their differences do not wrap."]
    dtypes: [ints, floats]
    checks:
      input2.ndim == input1.ndim: "'input2' needs as many axes as 'input1'"
      target.ndim == input1.ndim: "'target' needs as many axes as 'input1'"
    formula: d = input1 - input2; z = margin - target * d; active = cast(z >= 0); maximum(z, 0.0)
    gradient: {input1: -grad * active * target, input2: grad * active * target, target: -grad * active * d}
    reference: torch.nn.functional.margin_ranking_loss
    skips: [{when: dtype == torch.uint8, reason: the reference's differences wrap}]
    samples: ["t(7, 149), t(7, 149), t(7, 149).sign(), 0.5"]
