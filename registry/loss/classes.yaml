version: 1
family: loss
defaults:
  dtypes: [floats]
ops:
  nll_loss:
    signature: >
      input: Tensor, target: Tensor, weight: Tensor = None, size_average: bool = None,
      ignore_index: int = -100, reduce: bool = None, reduction: str = 'mean'
    doc: Minus the log-probability (classes on axis 1) of each sample's class.
    formula: |
      kept = target != ignore_index
      share = 0.0 if not kept else cast(weight[target]) if weight is not None else (
          1.0 if 0 <= target < row_end else nan)
      -share * input[target] if kept else 0
    row: loss.classes:rows
    saved: [divisor, average]
    <<: &classes
      promotes: [input]
      gradient: derived
      batch:
        when: size_average is None and reduce is None
        axes: "input: n? _ *; target: n? *"
        totals: {output: reduction, divisor: sum, average: reduction}
        weights: divisor
      autocast: float32
      fuses: saved
    reference: references.loss.nll_loss
    opinfo: nn.functional.nll_loss
    samples:
      - t(9, 64), index(64, 9), t(64).abs()
      - t(4, 3, 5), index(3, 4, 5), ignore_index=1, reduction='none'
      - t(4, 3, 5), index(3, 4, 5), t(3).abs(), ignore_index=1, reduction='none'

  cross_entropy:
    signature: >
      input: Tensor, target: Tensor, weight: Tensor = None, size_average: bool = None,
      ignore_index: int = -100, reduce: bool = None, reduction: str = 'mean',
      label_smoothing: float = 0.0
    doc: The cross-entropy of logits (classes on axis 1) against class indices or probabilities.
    # The loss is the sum over classes of (own at the target + q) * (log(total) + peak - input).
    formula: |
      soft = ignore_index is None
      kept = soft or target != ignore_index
      s = 0 if label_smoothing is None else label_smoothing
      w = 1 if weight is None else cast(weight)
      share = 1.0 if soft else 0.0 if not kept else cast(weight[target]) if weight is not None else (
          1.0 if 0 <= target < row_end else nan)
      own = (1 - s) * share
      q = w * ((1 - s) * cast(target) + s / row_length if soft else s / row_length)
      peak, total = sum_exp(input)
      mass = sum(q) if soft else own if label_smoothing is None else own + (s if weight is None else sum(q))
      hit = 0 if soft else own * (peak - input[target]) if kept else 0
      spread = sum(q * (peak - input)) if soft or label_smoothing is not None else None
      mass * log(total) + (hit if spread is None else hit + spread) if kept else 0
    row: loss.classes:cross_entropy
    saved: [peak, total, mass, divisor, average]
    constants: [peak]
    <<: *classes
    reference: references.loss.cross_entropy
    opinfo: nn.functional.cross_entropy
    samples:
      - t(9, 1001), index(1001, 9)
      - t(9, 64), index(64, 9), t(64).abs(), ignore_index=3, label_smoothing=0.1
      - t(4, 7), index(7, 4), reduction='none', label_smoothing=0.2
      - t(4, 7), t(4, 7).softmax(1), t(7).abs(), label_smoothing=0.2
      - t(4, 7, 3), index(7, 4, 3), t(7).abs(), label_smoothing=0.2
      - t(2, 33001), index(33001, 2)
      - t(4, 7), torch.full((4,), -100), reduction='sum'
      - t(0, 7), index(7, 0), reduction='sum'

  multi_margin_loss:
    signature: >
      input: Tensor, target: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor = None,
      size_average: bool = None, reduce: bool = None, reduction: str = 'mean'
    doc: The mean over classes of max(0, margin - input[target] + input[other])^p.
    formula: |
      z = margin - input[target] + input
      known = 0 <= target < row_end
      counts = (z > 0 and position != target) or not known
      mean((z * z if p == 2 else z) if counts else 0) * (1 if weight is None else cast(weight[target]))
    row: loss.margin:multi
    promotes: [input]
    gradient: derived
    fuses: saved
    batch:
      when: size_average is None and reduce is None
      axes: "input: n? _; target: n?"
      totals: {output: reduction}
    autocast: float32
    reference: references.loss.multi_margin_loss
    opinfo: nn.functional.multi_margin_loss
    skips: &no_samples
      - {when: "layout == 'empty'", reason: the reference returns uninitialised memory for no samples}
    samples: ["t(9, 65), index(65, 9), 2, 0.5, t(65).abs()", "t(9, 8), index(8, 9), reduction='none'"]

  multilabel_margin_loss:
    signature: >
      input: Tensor, target: Tensor, size_average: bool = None, reduce: bool = None,
      reduction: str = 'mean'
    doc: >
      The sum of max(0, 1 - input[label] + input[other]) over each sample's labels, which end at the
      first -1, and its other classes; divided by the number of classes.
    composite: loss.margin:multilabel
    gradient: composite
    batch:
      when: size_average is None and reduce is None
      axes: "input target: n? _"
      totals: {output: reduction}
    autocast: float32
    reference: torch.nn.functional.multilabel_margin_loss
    skips: *no_samples
    samples: ["t(5, 150), index(20, 5, 150) - 1", "t(3, 4), index(4, 3, 4), reduction='none'"]

  multilabel_margins:
    signature: "input: Tensor, target: Tensor"
    doc: Each sample's multilabel_margin_loss, unrounded. It saves the loss's derivatives.
    serves: [multilabel_margin_loss]
    saved: [slopes]
    module: loss.margin
    infer: infer_multilabel
    skus: [{backend: [numpy, kernel], planner: plan_multilabel}]
    gradient: multilabel_gradient
    constants: [slopes]
    batch: "input target: n? _"

  ctc_loss:
    signature: >
      log_probs: Tensor, targets: Tensor, input_lengths: ints | Tensor,
      target_lengths: ints | Tensor, blank: int = 0, reduction: str = 'mean',
      zero_infinity: bool = False
    doc: >
      The connectionist temporal classification loss of log_probs (T, N, C), for targets that are
      padded (N, S) or joined in one row. It is deterministic. Lengths in tensors stay on the device,
      so the call can be captured; each new list of lengths is planned anew.
    departures: ["Tensors of lengths lie on the device of `log_probs`."]
    saved: [losses, paths, labels, lengths]
    module: loss.ctc
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    batch:
      when: type(input_lengths) is not tuple is not type(target_lengths)
      axes: "log_probs: _ n _; targets: n _; input_lengths target_lengths: n"
      totals: {output: reduction}
    autocast: {cpu: float32}
    reference: torch.nn.functional.ctc_loss
    tolerances:
      - {dtypes: float32, gradient_only: true, ulps_of_largest: 512,
         reason: "a share is exp(alpha + beta + loss), whose terms are in the hundreds and cancel"}
    sampler: references.loss.ctc_samples

  ctc_loss_backward:
    signature: >
      log_probs: Tensor, scales: Tensor, losses: Tensor, paths: Tensor, labels: Tensor,
      lengths: Tensor, blank: int, zero_infinity: bool
    doc: The gradient of ctc_loss.
    serves: [ctc_loss]
    module: loss.ctc
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
    batch: "log_probs: _ n _; scales losses labels lengths: n *; paths: _ n *"
