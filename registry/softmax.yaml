version: 1
family: softmax
defaults:
  dtypes: [floats]
  batch: {when: dim is not None, along: dim}
ops:
  softmax:
    <<: &softmax
      signature: "input: Tensor, dim: int = None, _stacklevel: int = 3, dtype: dtype = None"
      dtype_from: output
      rounds_operands: true
      saved: [peak, total]
      constants: [peak]
      row: int(input.ndim not in (0, 1, 3)) if dim is None else dim
      samples:
        - t(37, 64), -1
        - t(5, 1001), 1
        - t(9, 33), 1
        - t(2, 4096), 1
        - t(2, 40001), 1
        - t(40, 3, 17), 0
        - t(3, 8).masked_fill(torch.arange(8) < 5, -inf), 1
    doc: exp(input) / sum(exp(input)) along an axis. `dtype` converts the input first.
    formula: peak, total = sum_exp(input); exp_approx(input - peak) * (1 / total)
    gradient:
      input: |
        along = sum(grad * output)
        output * (grad - (along if grad_total is None else along - grad_total * total))
    autocast: {cuda: float32}
    reference: torch.nn.functional.softmax
    opinfo: softmax
    tolerances: &from_rounded
      - {dtypes: halves, gradient_only: true, ulps_of_largest: 1, reason: it starts from the rounded result}

  softmin:
    <<: *softmax
    doc: softmax(-input).
    formula: peak, total = sum_exp(-input); exp_approx(-input - peak) * (1 / total)
    gradient:
      input: |
        along = sum(grad * output)
        output * ((along if grad_total is None else along - grad_total * total) - grad)
    autocast: {cuda: float32}
    reference: torch.nn.functional.softmin
    samples: ["t(37, 64), -1", "t(40, 3, 17), 0", "t(3, 8).masked_fill(torch.arange(8) < 5, inf), 1"]
    tolerances: *from_rounded

  log_softmax:
    <<: *softmax
    doc: input - log(sum(exp(input))) along an axis. `dtype` converts the input first.
    formula: peak, total = sum_exp(input); input - peak - log(total)
    gradient:
      input: |
        mass = sum(grad) if grad_total is None else sum(grad) - grad_total * total
        grad - exp_approx(output) * mass
    autocast: {cuda: float32}
    reference: torch.nn.functional.log_softmax
    opinfo: log_softmax
    tolerances:
      - {dtypes: halves, gradient_only: true, ulps_of_largest: 2, reason: it starts from the rounded result}

  sparsemax:
    signature: "input: Tensor, dim: int = -1"
    doc: max(input - tau, 0) along an axis, with tau such that the results sum to 1.
    module: softmax.sparsemax
    skus: [{backend: kernel, planner: plan}, {backend: numpy, function: on_host}]
    gradient: gradient
    reference: references.softmax.sparsemax
    samples:
      - t(37, 64)
      - t(5, 1001) / 50
      - t(1, 20000) / 8
      - t(9, 3, 5), 0
      - torch.full((2, 7), 3e4, dtype=dtype)
      - t(3, 8).masked_fill(torch.arange(8) < 5, -inf)

  gumbel_softmax:
    signature: >
      logits: Tensor, tau: Scalar = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1, *,
      generator: Generator = None
    doc: >
      softmax((logits + Gumbel noise) / tau). With `hard` the result is one-hot at its greatest
      entry, and has the gradient of the soft one. `eps` has no effect.
    scalar_gradients: [tau]
    saved: [soft]
    module: softmax.gumbel
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    saved_gradient: gradient
    reference: references.softmax.gumbel_softmax
    samples: ["t(9, 40), 0.7", "t(9, 40), 2.0, True", "t(5, 3, 4), hard=True, dim=0", "t(3, 9), torch.tensor(0.6)"]
