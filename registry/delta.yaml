version: 1
family: delta
defaults:
  dtypes: [floats]
  module: delta.entry
ops:
  gated_delta_rule:
    signature: >
      q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, scale: float = None, *,
      initial_state: Tensor = None, output_final_state: bool = False,
      use_qk_l2norm_in_kernel: bool = False, cu_seqlens: Tensor = None, state_pool: Tensor = None,
      state_indices: Tensor = None
    doc: >
      The linear attention of Gated DeltaNet and Qwen3-Next. Each token does S = exp(g) * S,
      S += beta * outer(k, v - k @ S), and gives scale * q @ S. q and k are
      [batch, length, key heads, key size], and are first made unit vectors on request. v is
      [batch, length, heads, size], where neighbouring heads share a key head. beta is
      [batch, length, heads]. g is at most 0, and has that shape too, or a last axis of the key size
      (Kimi Delta Attention). `scale` is 1 / sqrt(key size) by default. The state S is
      [batch, heads, key size, size], in float32 or wider. With it, a length of 1 is one step of
      decoding. `cu_seqlens`, `state_pool` and `state_indices` are as in ssd_chunk_scan. A GPU takes
      keys of up to 256 channels, or 128 in float64. With float16, the state must stay within
      float16's range.
    outputs: [output, state]
    saved: [factors, solved, entering]
    mutates: [state_pool]
    stateful_if: state_pool
    no_gradient: [state_pool]
    kept_for: {state_pool: [], state_indices: []}
    stored: [k, v, g, beta]
    batch:
      axes: "q k v g beta initial_state: n *"
      when: cu_seqlens is None and state_pool is None
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    reference: references.delta.gated_delta_rule
    sampler: references.delta.samples
    canonical: references.delta.as_they_are
    tolerances:
      - dtypes: [float32]
        ulps_of_largest: 16
        reason: results are sums of products along the whole sequence, and some cancel to near zero
      - dtypes: [halves]
        ulps_of_largest: 1
        reason: tensor cores take the inverse, the scores, the errors and the state rounded to 16 bits

  gated_delta_rule_backward:
    signature: >
      grad: Tensor, grad_state: Tensor | None, factors: Tensor, solved: Tensor, q: Tensor, k: Tensor,
      v: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None, scale: float | None,
      use_qk_l2norm_in_kernel: bool, cu_seqlens: Tensor | None
    doc: The gradients of gated_delta_rule.
    serves: [gated_delta_rule]
    outputs: [d_q, d_k, d_v, d_g, d_beta, d_initial_state]
    batch:
      axes: "grad grad_state factors solved q k v g beta initial_state: n *"
      when: cu_seqlens is None
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
