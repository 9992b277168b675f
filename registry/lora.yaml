version: 1
family: lora
defaults:
  dtypes: [floats]
  stateful_if: dropout
ops:
  lora_linear:
    signature: >
      x: Tensor, weight: Weight, a: Tensor, b: Tensor, scale: float = 1.0, bias: Tensor = None, *,
      dropout: float = 0.0, generator: Generator = None
    doc: >
      linear(x, weight, bias) + scale * linear(linear(dropout(x), a), b), for a (rank, inputs) and
      b (outputs, rank). `weight` is dense or a QuantTensor, which is never kept dequantised. The
      weight and the adapter may have any float dtype, and are rounded to x's.
    module: lora.linear
    saved: latent
    constants: latent
    skus: &forward
      - {backend: kernel, planner: plan, dtypes: [float32], math: tf32}
      - {backend: [numpy, kernel], planner: plan}
    composite: composite
    gradient: gradient
    kept_for: {bias: []}
    batch: "x: ... m? _"
    autocast: lower
    uncast: [weight, a, b]
    reference: references.lora.lora_linear
    sampler: references.lora.linear_samples
    tolerances: &rounded
      - {dtypes: halves, ulps_of_largest: 2, reason: "the latents, the projections and their product are rounded"}
      - {dtypes: float32, ulps_of_largest: 8, reason: the terms of several sums cancel}

  lora_linear_backward: &backward
    signature: >
      grad_output: Tensor, latent: Tensor, x: Tensor, weight: Weight, a: Tensor, b: Tensor,
      scale: float, wanted: ints, *, dropout: float, generator: Generator = None
    doc: The gradients of the forward op's tensors whose positions are `wanted`.
    serves: [lora_linear]
    module: lora.linear
    outputs: gradients
    constants: latent
    infer: lora.backward:infer
    skus:
      - {backend: kernel, planner: plan_backward, dtypes: [float32], math: tf32}
      - {backend: [numpy, kernel], planner: plan_backward}
    composite: baracuda_core.planning.gradients:adjoint_of_served
    gradient: composite
    batch: {axes: "x grad_output latent: ... m? _", totals: sum}

  lora_mlp:
    signature: >
      x: Tensor, gate_weight: Weight, up_weight: Weight, down_weight: Weight,
      gate_lora: Tensors = None, up_lora: Tensors = None, down_lora: Tensors = None,
      scale: floats = 1.0, residual: Tensor = None, activation: str = 'silu', *,
      dropout: float = 0.0, generator: Generator = None
    doc: >
      `gated_mlp`, where each projection is a `lora_linear` if it has an adapter (a, b). `scale` is
      one number, or one for each. Each adapter drops inputs by a mask of its own. The backward pass
      keeps x, two of the three wide intermediates, and a column for each rank.
    departures: In bfloat16, a gate within 2^-80 of zero counts as that far from it.
    module: lora.mlp
    saved: [gate, up_or_product, latent, down_latent]
    constants: [gate, up_or_product, latent, down_latent]
    skus: *forward
    composite: composite
    gradient: gradient
    kept_for: {residual: []}
    batch: {axes: "x residual: ... m? _", broadcasts: residual}
    autocast: lower
    uncast: [gate_weight, up_weight, down_weight, gate_lora, up_lora, down_lora]
    reference: references.lora.lora_mlp
    sampler: references.lora.mlp_samples
    tolerances: *rounded

  lora_mlp_backward:
    <<: *backward
    signature: >
      grad_output: Tensor, gate: Tensor, up_or_product: Tensor, latent: Tensor, down_latent: Tensor,
      x: Tensor, gate_weight: Weight, up_weight: Weight, down_weight: Weight, gate_lora: Tensors | None,
      up_lora: Tensors | None, down_lora: Tensors | None, scale: floats, activation: str,
      wanted: ints, *, dropout: float, generator: Generator = None
    serves: [lora_mlp]
    module: lora.mlp
    constants: [gate, up_or_product, latent, down_latent]
    batch: {axes: "x grad_output gate up_or_product latent down_latent: ... m? _", totals: sum}

  lora_qkv:
    signature: >
      x: Tensor, q_weight: Weight, k_weight: Weight, v_weight: Weight, num_heads: int,
      num_kv_heads: int = None, q_lora: Tensors = None, k_lora: Tensors = None,
      v_lora: Tensors = None, scale: floats = 1.0, bias: Tensor | Tensors = None, *,
      dropout: float = 0.0, generator: Generator = None
    doc: >
      `qkv_projection`, where each projection is a `lora_linear` if it has an adapter (a, b). `scale`
      is one number, or one for each. Each adapter drops inputs by a mask of its own.
    outputs: [q, k, v]
    module: lora.qkv
    saved: latent
    constants: latent
    skus: *forward
    composite: composite
    gradient: gradient
    kept_for: {bias: []}
    batch: "x: n *"
    autocast: lower
    uncast: [q_weight, k_weight, v_weight, q_lora, k_lora, v_lora]
    reference: references.lora.lora_qkv
    sampler: references.lora.qkv_samples
    tolerances: *rounded

  lora_qkv_backward:
    <<: *backward
    signature: >
      grad_q: Tensor, grad_k: Tensor, grad_v: Tensor, latent: Tensor, x: Tensor, q_weight: Weight,
      k_weight: Weight, v_weight: Weight, num_heads: int, num_kv_heads: int | None,
      q_lora: Tensors | None, k_lora: Tensors | None, v_lora: Tensors | None, scale: floats,
      wanted: ints, *, dropout: float, generator: Generator = None
    serves: [lora_qkv]
    module: lora.qkv
    batch: {axes: "x grad_q grad_k grad_v latent: n *", totals: sum}
