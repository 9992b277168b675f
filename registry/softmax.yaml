version: 1
family: softmax
defaults:
  dtypes: [floats]
  module: softmax.softmax
ops:
  softmax:
    signature: "input: Tensor, dim: int = None, _stacklevel: int = 3, dtype: dtype = None"
    doc: exp(input) / sum(exp(input)) along an axis. `dtype` converts the input first.
    dtype_from: output
    skus:
      - {backend: kernel, planner: plan_rows, in_place: input}
      - {backend: [numpy, kernel], planner: plan_any_axis}
    gradient: gradient
    reference: torch.nn.functional.softmax
    opinfo: softmax
    tolerances:
      - {dtypes: halves, gradient_only: true, ulps_of_largest: 1, reason: it starts from the rounded result}
    samples:
      - t(37, 64), -1
      - t(5, 1001), 1
      - t(2, 4096), 1
      - t(2, 40001), 1
      - t(40, 3, 17), 0
      - t(3, 8).masked_fill(torch.arange(8) < 5, -inf), 1

  softmax_backward:
    signature: "grad: Tensor, input: Tensor, dim: int | None"
    doc: The gradient of softmax; `input` is softmax's result.
    serves: [softmax]
    infer: infer_backward
    skus:
      - {backend: kernel, planner: plan_backward_rows}
      - {backend: [numpy, kernel], planner: plan_backward_any_axis}
