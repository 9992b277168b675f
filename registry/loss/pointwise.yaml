# Traits, besides the formulas `let`, `loss` and `slopes`:
#   same_shape, same_rank, within   operands that must match the first, or broadcast to its shape
#   positive, non_negative          conditions on numbers
#   invalid                         data that is an error: `when`, and what to `say`
#   mean_by_weight                  a mean divides by the sum of the weights
#   averages_last                   a sample's loss is the mean over the last axis
#   per_sample                      an operand that may lack the last axis
#   reductions                      more values of `reduction`
version: 1
family: loss
defaults:
  dtypes: [floats]
  dtype_from: promoted
  module: loss.pointwise
  skus: [{backend: [numpy, kernel], planner: plan}]
  fuses: saved
  gradient: gradient
  batch:
    when: size_average is None and reduce is None
    axes: "..."
    broadcasts: true
    totals: {output: reduction}
  composite: batched:reduced_loss
  autocast: float32
ops:
  mse_loss:
    <<: &weighted
      signature: >
        input: Tensor, target: Tensor, size_average: bool = None, reduce: bool = None,
        reduction: str = 'mean', weight: Tensor = None
      saved: [weight_sum, mean]
      samples:
        - t(7, 149), t(7, 149)
        - t(5, 8), t(5, 8), weight=t(5, 8).abs()
        - t(8), t(5, 8), weight=t(8).abs()
        - t(5, 8), t(5, 8), reduction='none', weight=t(5, 8).abs()
    doc: (input - target)^2.
    traits:
      let: d = input - target
      loss: d * d
      slopes: {input: 2 * d, target: -2 * d}
      same_shape: [weight]
      mean_by_weight: true
    saved_gradient: second_order.saved:weighted_mean
    reference: torch.nn.functional.mse_loss

  l1_loss:
    <<: *weighted
    doc: abs(input - target).
    dtypes: [floats, complex]
    traits:
      let: d = input - target
      loss: abs(d)
      slopes: {input: sign(d), target: -sign(d)}
      same_shape: [weight]
      mean_by_weight: true
    saved_gradient: second_order.saved:weighted_mean
    reference: torch.nn.functional.l1_loss

  smooth_l1_loss:
    signature: >
      input: Tensor, target: Tensor, size_average: bool = None, reduce: bool = None,
      reduction: str = 'mean', beta: float = 1.0
    doc: With d = input - target, d^2 / (2 * beta) where |d| < beta, and |d| - beta / 2 elsewhere.
    traits:
      let: d = input - target; slope = sign(d) if abs(d) >= beta else d * (1 / beta)
      loss: abs(d) - 0.5 * beta if abs(d) >= beta else 0.5 * d * slope
      slopes: {input: slope, target: -slope}
      non_negative: [beta]
    reference: torch.nn.functional.smooth_l1_loss
    samples: ["t(7, 149), t(7, 149), beta=0.5"]

  huber_loss:
    signature: >
      input: Tensor, target: Tensor, reduction: str = 'mean', delta: float = 1.0,
      weight: Tensor = None
    doc: With d = input - target, d^2 / 2 where |d| < delta, and delta * (|d| - delta / 2) elsewhere.
    traits:
      let: d = input - target; slope = minimum(maximum(d, -delta), delta)
      loss: slope * (d - 0.5 * slope)
      slopes: {input: slope, target: -slope}
      same_shape: [weight]
      positive: [delta]
    reference: torch.nn.functional.huber_loss
    samples: ["t(7, 149), t(7, 149), delta=0.5", "t(5, 8), t(5, 8), weight=t(5, 8).abs()"]

  binary_cross_entropy:
    signature: >
      input: Tensor, target: Tensor, weight: Tensor = None, size_average: bool = None,
      reduce: bool = None, reduction: str = 'mean'
    doc: The cross-entropy of probabilities in [0, 1]. Logarithms are clamped at -100.
    traits:
      promotes: [input]
      let: yes = log(input); no = log1p(-input)
      loss: (target - 1) * maximum(no, -100.0) - target * maximum(yes, -100.0)
      slopes: {input: "(input - target) / maximum((1 - input) * input, 1e-12)", target: no - yes}
      same_shape: [target]
      within: [weight]
      invalid:
        when: not (0 <= input <= 1 and 0 <= target <= 1)
        say: "'input' and 'target' must lie in [0, 1]"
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
    traits:
      promotes: [input, target]
      let: k = 1 if pos_weight is None else pos_weight; up = softplus(input); down = softplus(-input)
      loss: (1 - target) * up + k * target * down
      slopes:
        input: (1 + (k - 1) * target) * sigmoid(input) - k * target
        target: k * down - up
        pos_weight: target * down
      same_shape: [target]
      within: [weight, pos_weight]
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
    traits:
      loss: (1 - target) * softplus(input) + target * softplus(-input)
      slopes: {input: sigmoid(input) - target, target: -input}
      averages_last: true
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
    traits:
      let: q = exp(target) if log_target else target
      loss: q * (target - input) if log_target else xlogy(q, q) - q * input
      slopes:
        input: -q
        target: q * (target - input + 1) if log_target else log(q) + q / q - input
      reductions: [batchmean]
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
    traits:
      let: |
        log_rate = input if log_input else log(input + eps)
        stirling = target * log(target) - target + 0.5 * log(2 * pi * target)
      loss: >
        (exp(input) if log_input else input) - target * log_rate +
        (stirling if full and target > 1 else 0)
      slopes:
        input: exp(input) - target if log_input else 1 - target / (input + eps)
        target: (log(target) + 0.5 / target if full and target > 1 else 0) - log_rate
    reference: torch.nn.functional.poisson_nll_loss
    samples: ["t(7, 149, domain=(0, 3)), t(7, 149, domain=(1, 9)), full=True"]

  gaussian_nll_loss:
    signature: >
      input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: float = 1e-06,
      reduction: str = 'mean'
    doc: >
      (log(v) + (input - target)^2 / v) / 2, with v = max(var, eps). `var` may lack the last axis.
      `full` adds log(2 * pi) / 2.
    traits:
      let: d = input - target; v = maximum(var, eps); z = d / v
      loss: 0.5 * (log(2 * pi * v if full else v) + d * z)
      slopes: {input: z, target: -z, var: 0.5 * (1 / v - z * z)}
      per_sample: var
      within: [var]
      invalid: {when: var < 0, say: "'var' must not be negative"}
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
    traits:
      promotes: [input]
      loss: (input if target != -1 else 0) + (maximum(margin - input, 0.0) if target != 1 else 0)
      slopes: {input: cast(target != -1) - cast(target != 1 and input <= margin)}
    constants: [target]
    reference: torch.nn.functional.hinge_embedding_loss
    samples: ["t(7, 149), t(7, 149).sign(), 0.5"]

  margin_ranking_loss:
    signature: >
      input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: bool = None,
      reduce: bool = None, reduction: str = 'mean'
    doc: max(0, margin - target * (input1 - input2)).
    departures: ["Integers are converted to float32 first, so their differences do not wrap."]
    dtypes: [ints, floats]
    traits:
      let: d = input1 - input2; z = margin - target * d; active = cast(z >= 0)
      loss: maximum(z, 0.0)
      slopes: {input1: -active * target, input2: active * target, target: -active * d}
      same_rank: [input2, target]
    reference: torch.nn.functional.margin_ranking_loss
    skips: [{when: dtype == torch.uint8, reason: the reference's differences wrap}]
    samples: ["t(7, 149), t(7, 149), t(7, 149).sign(), 0.5"]
