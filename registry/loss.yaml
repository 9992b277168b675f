version: 1
family: loss
defaults:
  dtypes: [floats]
ops:
  cross_entropy:
    signature: >
      input: Tensor, target: Tensor, weight: Tensor = None, size_average: bool = None,
      ignore_index: int = -100, reduce: bool = None, reduction: str = 'mean',
      label_smoothing: float = 0.0
    doc: The cross-entropy of logits (classes on axis 1) against class indices or probabilities.
    saved: [statistics, divisor]
    module: loss.cross_entropy
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    constants: [weight]
    reference: torch.nn.functional.cross_entropy
    samples:
      - t(9, 1001), index(1001, 9)
      - t(9, 64), index(64, 9), t(64).abs(), ignore_index=3, label_smoothing=0.1
      - t(4, 7), index(7, 4), reduction='none', label_smoothing=0.2
      - t(4, 7), t(4, 7).softmax(1), t(7).abs(), label_smoothing=0.2
      - t(4, 7), torch.full((4,), -100), reduction='sum'
      - t(0, 7), index(7, 0), reduction='sum'

  cross_entropy_backward:
    signature: >
      grad: Tensor, statistics: Tensor, input: Tensor, target: Tensor, weight: Tensor | None,
      ignore_index: int, label_smoothing: float, of: str
    doc: The gradient of cross_entropy for its input, or for a target of probabilities.
    serves: [cross_entropy]
    dtype_from: input
    module: loss.cross_entropy
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
