version: 1
family: moe
defaults:
  dtypes: [halves, float32]
  module: moe.routing
ops:
  moe_topk_routing:
    signature: "logits: Tensor, k: int"
    doc: >
      Each token's k likeliest experts as int32, best first and the lower first among equals, and
      their softmax weights as float32, rescaled to add up to 1.
    outputs: [ids, weights]
    infer: infer_routing
    skus:
      - {backend: numpy, function: routing_on_host}
      - {backend: kernel, planner: plan_routing}
    gradient: moe.gradients:routing
    batch: "... m? _"
    reference: references.moe.topk_routing
    samples:
      - t(9, 8), 2
      - t(2, 3, 70).round(), 40
      - torch.tensor([[0, -inf, 1, -inf], [1, nan, 2, 0], [-0.0, 0, -1, 0]]), 3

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
      x: Tensor, experts: Tensor, ids: Tensor, weights: Tensor = None, *, format: str = None
    doc: >
      result[t, j] = weights[t, j] * experts[ids[t, j]] @ x[t], or x[t, j] if x has a row for each
      choice. An id of -1 gives zeros. `experts` is (E, N, K) or, with a `format` such as 'Q4_K',
      GGUF blocks (E, N, row bytes), which are rounded as in `gguf_matmul`. They are decoded in the
      product's kernel up to a mean of 128 rows an expert (32 of f32), and beyond that into about
      512 MiB of workspace, a few experts at a time. The gradient of x decodes them all at once.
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
