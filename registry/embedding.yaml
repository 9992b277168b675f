version: 1
family: embedding
defaults:
  dtypes: [floats]
ops:
  embedding:
    signature: >
      input: Tensor, weight: Tensor, padding_idx: int = None, max_norm: float = None,
      norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False
    doc: The rows of `weight` that the indices in `input` name.
    dtypes: [bool, ints, floats]
    dtype_from: weight
    module: embedding.lookup
    skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    gradient: gradient
    batch: {when: not scale_grad_by_freq, axes: "input: ..."}
    fuses: recomputed
    reference: torch.nn.functional.embedding
    opinfo_call: &dense "args[1], args[0], *args[2:], **{**kwargs, 'sparse': False}"
    departures: &departures
      - "`sparse` gradients are not offered."
      - "`max_norm` scales the rows as they are read, and leaves `weight` itself unchanged."
    samples:
      - index(50, 4, 9), t(50, 72)
      - index(5, 40).int(), t(5, 3), 2, scale_grad_by_freq=True
    sampler: references.embedding.norm_samples

  embedding_backward:
    signature: "grad: Tensor, indices: Tensor, rows: int, skipped: int, by_frequency: bool"
    doc: The gradient of embedding for its table.
    serves: [embedding]
    module: embedding.lookup
    infer: infer_backward
    skus:
      - {backend: kernel, planner: plan_backward, deterministic: false}
      - {backend: [numpy, kernel], planner: plan_backward}
    gradient: second_order.adjoints:looked_up
    batch: {when: not by_frequency, axes: "grad: ... _; indices: ...", totals: sum}

  embedding_bag:
    signature: >
      input: Tensor, weight: Tensor, offsets: Tensor = None, max_norm: float = None,
      norm_type: float = 2.0, scale_grad_by_freq: bool = False, mode: str = 'mean',
      sparse: bool = False, per_sample_weights: Tensor = None, include_last_offset: bool = False,
      padding_idx: int = None
    doc: >
      The "sum", "mean" or "max" of the rows of `weight` that each bag names. Bags are the rows of
      `input`, or the parts of it that start at `offsets`. An empty bag gives zeros.
    dtype_from: weight
    module: embedding.bags
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    batch: {when: offsets is None and not scale_grad_by_freq, axes: "input per_sample_weights: n _"}
    reference: references.embedding.embedding_bag
    opinfo: nn.functional.embedding_bag
    opinfo_call: *dense
    departures: *departures
    samples:
      - index(50, 9, 7), t(50, 24)
      - index(9, 40).int(), t(9, 3), torch.tensor([0, 0, 7, 31]).int(), mode="max", padding_idx=2
      - index(90, 30), t(90, 8), torch.tensor([0, 9, 30]), mode="sum", per_sample_weights=t(30), include_last_offset=True
      - index(4, 12, 2), t(4, 8), padding_idx=-1, scale_grad_by_freq=True

  embedding_bag_backward:
    signature: >
      grad: Tensor, input: Tensor, weight: Tensor, offsets: Tensor | None, max_norm: float | None,
      norm_type: float, scale_grad_by_freq: bool, mode: str, per_sample_weights: Tensor | None,
      padding_idx: int | None, of: str
    doc: The gradient of embedding_bag for the argument that `of` names.
    serves: [embedding_bag]
    module: embedding.bags
    infer: infer_backward
    skus:
      - {backend: kernel, planner: plan_backward, deterministic: false}
      - {backend: [numpy, kernel], planner: plan_backward}
    batch:
      when: offsets is None and not scale_grad_by_freq
      axes: "grad input per_sample_weights: n _"
      totals: sum
