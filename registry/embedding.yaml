version: 1
family: embedding
defaults:
  module: embedding.lookup
ops:
  embedding:
    signature: >
      input: Tensor, weight: Tensor, padding_idx: int = None, max_norm: float = None,
      norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False
    doc: The rows of `weight` that the indices in `input` name.
    dtypes: [bool, ints, floats]
    dtype_from: weight
    skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    gradient: gradient
    reference: torch.nn.functional.embedding
    opinfo_call: "args[1], args[0], *args[2:], **kwargs"
    departures: ["`sparse` and `max_norm` are not offered."]
    samples: ["index(50, 4, 9), t(50, 72)", "index(5, 40).int(), t(5, 3), 2, scale_grad_by_freq=True"]
    skips:
      - {when: sparse or max_norm is not None, reason: not offered}

  embedding_backward:
    signature: "grad: Tensor, indices: Tensor, rows: int, skipped: int, by_frequency: bool"
    doc: The gradient of embedding for its table.
    serves: [embedding]
    dtypes: [floats]
    infer: infer_backward
    skus:
      - {backend: numpy, function: backward_on_host}
      - {backend: kernel, planner: plan_backward, deterministic: false}
