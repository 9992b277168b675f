version: 1
family: gemm
defaults:
  dtypes: [floats, complex]
ops:
  grouped_gemm:
    signature: "a: Tensors, b: Tensors"
    doc: The products a[i] @ b[i], each with its own M, N and K. Small ones of halves share a launch.
    module: gemm.grouped
    skus:
      - {backend: kernel, planner: plan_together, dtypes: [halves]}
      - {planner: plan_in_turn, strided_outputs: true, <<: &tf32 {backend: cublaslt, dtypes: [float32, complex64], math: tf32}}
      - {planner: plan_in_turn, strided_outputs: true, <<: &sliced {backend: cublaslt, dtypes: [float64, complex128], math: emulated}}
      - {planner: plan_in_turn, strided_outputs: true, <<: &ieee {backend: [cublaslt, numpy]}}
      - {planner: plan_in_turn, strided_outputs: true, backend: kernel, dtypes: [float32]}
    gradient: gradient
    kept_for: {a: [b], b: [a]}
    autocast: lower
    reference: "[x @ y for x, y in zip(a, b)]"
    samples:
      - "[t(17, 40), t(1, 8), t(17, 9)], [t(24, 40).T, t(8, 5), t(9, 1)]"
      - "[t(0, 4), t(3, 0), t(2, 2)], [t(4, 2), t(0, 5), t(2, 3)]"
    tolerances:
      - &cancelling
        dtypes: [float32, complex64]
        ulps_of_largest: 4
        reason: a sum's rounding error follows the size of its terms, however they cancel

  linear:
    signature: "input: Tensor, weight: Tensor, bias: Tensor = None"
    doc: input @ weight.T + bias.
    module: gemm.linear
    skus:
      - {planner: plan, <<: &own {backend: kernel, dtypes: [halves, float32]}}
      - {planner: plan, <<: *tf32}
      - {planner: plan, <<: *sliced}
      - {planner: plan, <<: *ieee}
    gradient: gradient
    kept_for: {input: [weight], weight: [input]}
    composite: batched:linear
    batch: {axes: "input: ... m? _; weight: n? _; bias: n?", broadcasts: bias}
    autocast: lower
    reference: torch.nn.functional.linear
    samples:
      - "t(3, 17, 64), t(40, 64), t(40)"
      - "t(11, 144)[:, :136], t(7, 136) / 8, t(7)"
      - "t(1, 33), t(7, 33), t(1)"
      - "t(4, 0), t(3, 0), t(3)"

  linear_activation:
    signature: "x: Tensor, weight: Tensor, bias: Tensor = None, activation: str = 'relu'"
    doc: >
      "relu", "gelu", "gelu_tanh" or "silu" of linear(x, weight, bias). cuBLASLt fuses relu, and
      gelu_tanh for halves. Our own kernels fuse any of them, in small products and, for halves on
      sm_90a, in large ones. The rest take a second pass.
    dtypes: [floats]
    module: gemm.linear
    saved: unactivated
    infer: infer_activated
    skus:
      - {planner: plan_activated, <<: *own}
      - {planner: plan_activated, dtypes: [float32], <<: *tf32}
      - {planner: plan_activated, <<: *ieee}
    gradient: activated_gradient
    kept_for: {x: [weight], weight: [x]}
    saved_gradient: second_order.saved:unactivated
    batch: "x: ... m? _; weight: n _; bias: n"
    autocast: lower
    reference: references.gemm.linear_activation
    samples:
      - "t(3, 17, 64), t(40, 64) / 8, t(40), 'gelu'"
      - "t(9, 16), t(8, 16), t(8), 'relu'"
      - "t(19, 16), t(8, 16), t(8), 'relu'"
      - "t(9, 7), t(5, 7), None, 'silu'"
      - "t(16), t(8, 16) / 4, t(8), 'gelu_tanh'"
      - "t(4, 0), t(3, 0), t(3)"
    tolerances: &rounded_twice
      - *cancelling
      - dtypes: [halves]
        ulps_of_largest: 1
        reason: as in PyTorch's unfused steps, a term is rounded to 16 bits before it is used

  linear_residual:
    signature: "x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor"
    doc: x @ weight.T + bias + residual, in one kernel. With out=residual it accumulates in place.
    module: gemm.linear
    infer: infer_with_residual
    skus:
      - {planner: plan_with_residual, in_place: residual, <<: *own}
      - {planner: plan_with_residual, in_place: residual, <<: *tf32}
      - {planner: plan_with_residual, in_place: residual, <<: *ieee}
    gradient: residual_gradient
    kept_for: {x: [weight], weight: [x]}
    batch: &linear_residual_batch {axes: "x residual: ... m? _", broadcasts: residual}
    autocast: lower
    reference: F.linear(x, weight, bias) + residual
    samples:
      - "t(3, 17, 64), t(40, 64), t(40), t(3, 17, 40)"
      - "t(9, 7), t(5, 7), None, t(5, 9).T"
      - "t(19, 8), t(16, 8), t(16), t(16)"
      - "t(9, 8), t(16, 8), t(1), t(9, 1)"
    tolerances: *rounded_twice

  gated_mlp:
    signature: >
      x: Tensor, gate_weight: Tensor, up_weight: Tensor, down_weight: Tensor,
      residual: Tensor = None, activation: str = 'silu'
    doc: >
      (activation(x @ gate_weight.T) * (x @ up_weight.T)) @ down_weight.T + residual, where the
      activation is 'silu', 'relu', 'gelu' or 'gelu_tanh'. The backward pass keeps the two
      projections, and not their product.
    dtypes: [floats]
    module: gemm.mlp
    saved: [gate, up]
    skus:
      - {backend: kernel, planner: plan, dtypes: [float32], math: tf32}
      - {backend: [numpy, kernel], planner: plan}
    gradient: gradient
    kept_for: {x: [gate_weight, up_weight], gate_weight: [x], up_weight: [x]}
    saved_gradient: second_order.saved:projections
    batch: *linear_residual_batch
    autocast: lower
    reference: references.gemm.gated_mlp
    samples:
      - t(2, 9, 16), t(40, 16) / 4, t(40, 16) / 4, t(16, 40) / 4, t(2, 9, 16)
      - t(5, 7), t(9, 7) / 4, t(9, 7) / 4, t(3, 9) / 4, activation='gelu_tanh'
      - t(7), t(9, 7) / 4, t(9, 7) / 4, t(3, 9) / 4, t(1), 'gelu'
      - t(5, 7), t(9, 7) / 4, t(9, 7) / 4, t(3, 9) / 4, t(3), 'relu'
      - t(0, 7), t(9, 7), t(9, 7), t(3, 9)
    tolerances:
      - {dtypes: halves, ulps_of_largest: 2, reason: "the projections and their product are rounded"}
      - {dtypes: float32, ulps_of_largest: 8, reason: the terms of three sums cancel}

  gate_backward:
    signature: >
      grad: Tensor, weight: Tensor, gate: Tensor, up: Tensor, activation: str, product: bool
    doc: >
      The gradients of the two projections, from that of the down projection by `weight`, and their
      `product` again. They are the epilogue of grad @ weight.
    serves: [gated_mlp]
    dtypes: [floats]
    module: gemm.mlp
    composite: gate_backward
    fuses: within
    gradient: composite
    batch: "grad gate up: m _"

  linear_swiglu:
    signature: "x: Tensor, gate: Tensor, up: Tensor"
    doc: silu(linear(x, gate)) * linear(x, up). It is one launch for one row, and for many halves on sm_90a.
    dtypes: [floats]
    module: gemm.linear
    infer: infer_swiglu
    composite: swiglu
    skus:
      - {planner: plan_swiglu, <<: *own}
      - {planner: plan_swiglu_in_passes, backend: [numpy, kernel]}
    gradient: composite
    batch: "x: ... m? _"
    autocast: lower
    reference: F.silu(F.linear(x, gate)) * F.linear(x, up)
    samples: ["t(2, 5, 16), t(9, 16) / 4, t(9, 16) / 4", "t(1, 264), t(149, 264) / 16, t(149, 264) / 16"]
    tolerances: *rounded_twice
