version: 1
family: moe
defaults:
  dtypes: [halves, float32]
  module: moe.permute
ops:
  moe_topk_routing:
    signature: >
      logits: Tensor, k: int, *, score: str = 'softmax', bias: Tensor = None, groups: int = 1,
      top_groups: int = None, group_score: str = 'max', normalize: bool = True, scale: float = 1.0
    doc: >
      Each token's k best experts as int32, best first and the lower first among equals, and their
      weights as float32. The `score` is the 'softmax' or the 'sigmoid' of the logits. Experts are
      chosen by their score plus their `bias`, within the `top_groups` best of up to 32 equal
      `groups`; a group counts by the 'max' of its experts or by their 'top2_sum'. The weights are
      the scores without the bias, rescaled to add up to 1 if `normalize`, times `scale`. So the
      default is also a softmax of the k chosen logits.
    module: moe.routing
    outputs: [ids, weights]
    skus:
      - {backend: numpy, function: on_host}
      - {backend: kernel, planner: plan}
    gradient: gradient
    constants: [bias]
    batch: "logits: ... m? _"
    reference: references.moe.topk_routing
    samples:
      - t(9, 8), 2
      - t(2, 3, 70).round(), 40
      - torch.tensor([[0, -inf, 1, -inf], [1, nan, 2, 0], [-0.0, 0, -1, 0]]), 3
      - t(9, 12), 3, groups=4, top_groups=2, normalize=False, scale=16.0
      - t(9, 72), 5, score='sigmoid', bias=t(72, dtype=torch.float32), groups=3, top_groups=2, group_score='top2_sum', scale=2.5
      - t(9, 8), 2, score='sigmoid', normalize=False
      - t(9, 8), 3, bias=t(8) / 8

  moe_permute:
    signature: "x: Tensor, ids: Tensor, num_experts: int"
    doc: >
      A copy of each token for each of its experts, ordered by expert and then by token. Expert e
      has the rows from offsets[e] to offsets[e + 1], and choice j of token t is row
      permutation[t, j]. An id of -1 means no expert; such rows come last.
    dtypes: [int8, uint8, floats]
    outputs: [rows, offsets, permutation]
    infer: infer_permute
    skus: [{backend: [numpy, kernel], planner: plan_permute, bit_stable: true}]
    gradient: moe.gradients:permuted
    reference: references.moe.permute
    samples:
      - t(20, 16), index(4, 20, 2), 5
      - t(700, 2), index(4, 700, 3).int() - 1, 3
      - t(0, 8), index(2, 0, 2), 2

  moe_unpermute:
    signature: "rows: Tensor, permutation: Tensor, weights: Tensor = None"
    doc: For each token, the sum of its k rows, each times its weight, in float32 and in order.
    infer: infer_unpermute
    skus: [{backend: [numpy, kernel], planner: plan_unpermute}]
    gradient: moe.gradients:unpermuted
    kept_for: {rows: [weights]}
    batch: "permutation weights: n *"
    reference: "(rows[permutation] * (1 if weights is None else weights[..., None])).sum(1).to(rows.dtype)"
    samples:
      - t(40, 16), torch.randperm(40).view(20, 2).int(), t(20, 2, dtype=torch.float32)
      - t(15, 7), torch.randperm(15).view(3, 5)

  moe_gemm:
    signature: >
      x: Tensor, experts: Weight, ids: Tensor, weights: Tensor = None, *, format: str = None
    doc: >
      result[t, j] = weights[t, j] * experts[ids[t, j]] @ x[t], or x[t, j] if x has a row for each
      choice. An id of -1 gives zeros. `experts` is (E, N, K), dense or a QuantTensor, or with a
      `format` such as 'Q4_K', GGUF blocks (E, N, row bytes). Quantised weights are rounded as in
      `gguf_matmul`. GGUF's and MXFP4 are decoded in the product's kernel up to a mean of 128 rows an
      expert (32 of f32), and beyond that into about 512 MiB of workspace, a few experts at a time.
      Other formats, and the gradient of x, decode them all at once.
    module: moe.grouped
    infer: infer_routed
    skus:
      - {backend: [numpy, kernel], planner: plan_routed}
      - {backend: kernel, planner: plan_routed, dtypes: [halves], math: 16-bit weights}
    gradient: moe.gradients:routed
    kept_for: {x: [experts, weights], experts: [x, weights]}
    batch: "x ids weights: n *"
    reference: references.moe.gemm
    samples:
      - t(9, 72), t(4, 80, 72), index(5, 9, 2) - 1, t(9, 2)
      - t(50, 3, 20), t(2, 7, 20), index(2, 50, 3).int()
    sampler: references.moe.gguf_samples
    tolerances:
      - &sums {dtypes: [float32], ulps_of_largest: 4, reason: "a sum's rounding error follows the size of its terms, however they cancel"}
      - {dtypes: [halves], gradient_only: true, ulps_of_largest: 1, reason: "as in the unfused steps, each choice's term is rounded to x's dtype"}

  moe_mlp:
    signature: >
      x: Tensor, gate_up: Weight, down: Weight, ids: Tensor, weights: Tensor,
      gate_up_bias: Tensor = None, down_bias: Tensor = None, activation: str = 'silu', *,
      alpha: float = None, limit: float = None, interleaved: bool = False
    doc: >
      A layer of experts. For each of a token's `ids` (..., k), `gate_up` (E, 2I, H) projects x to a
      gate and an up projection, and `down` (E, H, I) projects activation(gate) * up; the results are
      summed with `weights`. An id of -1 or E adds nothing. The gate is the first I outputs or, if
      `interleaved`, the even ones. The activation is 'silu', 'relu', 'gelu', 'gelu_tanh' or
      'sigmoid'. A `limit` first clamps the gate from above, and up from both sides.
      'clamped_swiglu' is `clamped_silu_mul`, with its `alpha` and `limit`. Either stack may be a
      transposed view or a QuantTensor, and is rounded to x's dtype. The backward pass keeps the two
      projections. Nothing is read back from the device.
    module: moe.mlp
    saved: [projections, order]
    skus: &experts
      - {backend: [numpy, kernel], planner: plan}
      - {backend: kernel, planner: plan, dtypes: [halves], math: 16-bit weights}
    gradient: moe.mlp_backward:gradient
    kept_for: {x: [gate_up]}
    saved_gradient: moe.mlp_plain:saved_gradient
    autocast: lower
    uncast: [gate_up, down, weights]
    reference: references.moe.mlp
    sampler: references.moe.mlp_samples
    tolerances:
      - {dtypes: halves, ulps_of_largest: 2, reason: "the projections, their product and each choice's result are rounded"}
      - {dtypes: float32, ulps_of_largest: 8, reason: the terms of three sums cancel}

  moe_mlp_backward:
    signature: >
      grad: Tensor, projections: Tensor, order: Tensor, x: Tensor | None, gate_up: Weight,
      down: Weight, ids: Tensor, weights: Tensor, down_bias: Tensor | None, activation: str,
      alpha: float | None, limit: float | None, interleaved: bool, needs: Any
    doc: The gradients of moe_mlp that `needs` names.
    serves: [moe_mlp]
    module: moe.mlp_backward
    outputs: [d_x, d_gate_up, d_down, d_weights, d_gate_up_bias, d_down_bias]
    skus: *experts
    composite: moe.mlp_plain:backward
    gradient: composite

  grouped_mm:
    signature: >
      mat_a: Tensor, mat_b: Tensor, *, offs: Tensor = None, bias: None = None,
      out_dtype: dtype = None
    doc: >
      A product for each group. A 3-D operand has a matrix for each; `offs` holds where each ends
      along the rows of a 2-D `mat_a`, the columns of a 2-D `mat_b` or, if both are 2-D, the summed
      axis. Rows or columns past the last group are zeros. Nothing is read back from the device.
    departures: ["There is no `bias`, which PyTorch declares and refuses."]
    module: moe.grouped
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    kept_for: {mat_a: [mat_b], mat_b: [mat_a]}
    batch: {when: offs is None, axes: "n _ _"}
    reference: references.moe.grouped_mm
    samples:
      - t(40, 72), t(4, 24, 72).mT, offs=torch.tensor([5, 5, 33, 38]).int()
      - t(150, 13), t(2, 13, 70), offs=torch.tensor([81, 150]).int()
      - t(3, 8, 16), t(16, 21), offs=torch.tensor([0, 9, 20]).int()
      - t(9, 50), t(50, 8), offs=torch.tensor([3, 3, 47]).int()
      - t(2, 4, 8), t(2, 8, 4)
      - t(5, 8), t(0, 8, 4), offs=torch.zeros(0).int()
      - t(5, 8), t(8, 4), offs=torch.zeros(0).int()
      - t(4, 0), t(2, 0, 8), offs=torch.tensor([1, 4]).int()
    tolerances: [*sums]
