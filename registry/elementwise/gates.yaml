version: 1
family: elementwise
defaults:
  signature: "a: Tensor, b: Tensor"
  dtypes: [floats]
ops:
  silu_mul:
    doc: silu(a) * b, the gate of a SwiGLU layer.
    formula: silu(a) * b
    gradient: {a: "silu_backward(a, grad * b)", b: grad * silu(a)}
    reference: F.silu(a) * b

  clamped_silu_mul:
    signature: "a: Tensor, b: Tensor, alpha: float = 1.702, limit: float = 7.0"
    doc: >
      u * sigmoid(alpha * u) * (v + 1), the clamped SwiGLU of gpt-oss. u is a, lowered to `limit`,
      and v is b, clamped to [-limit, limit].
    checks:
      limit > 0: "'limit' is {limit}; it must be positive"
    formula: |
      u = limit if a > limit else a
      u * logistic(alpha * u) * (clamp(b, -limit, limit) + 1)
    gradient:
      a: 0 if a > limit else silu_backward(alpha * a, grad * (clamp(b, -limit, limit) + 1))
      b: u = limit if a > limit else a; 0 if abs(b) > limit else grad * u * logistic(alpha * u)
    reference: references.moe.clamped_swiglu
    samples: ["t(7, 149) * 4, t(7, 149) * 4", "t(3, 1, 16), t(5, 16), 1.25, 0.5"]

  gelu_mul:
    signature: "a: Tensor, b: Tensor, approximate: str = 'none'"
    doc: gelu(a) * b, the gate of a GEGLU layer.
    checks: &gelu
      approximate in ('none', 'tanh'): "'approximate' is {approximate!r}; use 'none' or 'tanh'"
    formula: gelu(a) * b
    gradient: {a: "gelu_backward(a, grad * b)", b: grad * gelu(a)}
    reference: F.gelu(a, approximate=approximate) * b
    samples: ["t(7, 149), t(7, 149)", "t(3, 1, 16), t(5, 16), 'tanh'"]

  relu_mul:
    doc: relu(a) * b.
    formula: relu(a) * b
    gradient: {a: "relu_backward(a, grad * b)", b: grad * relu(a)}
    reference: F.relu(a) * b

  sigmoid_mul:
    doc: sigmoid(a) * b.
    formula: logistic(a) * b
    gradient: {a: "logistic_backward(a, grad * b)", b: grad * logistic(a)}
    reference: torch.sigmoid(a) * b

  glu: &halves
    signature: "input: Tensor, dim: int = -1"
    doc: a * sigmoid(b), where a and b are the halves of input along dim.
    traits: {gate: logistic}
    module: map.gates
    skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}]
    gradient: gradient
    batch: {along: dim}
    fuses: recomputed
    reference: torch.nn.functional.glu
    samples: ["t(7, 96)", "t(3, 6, 5), 1"]

  reglu:
    <<: *halves
    signature: "x: Tensor, dim: int = -1"
    doc: a * relu(b), where a and b are the halves of x along dim.
    traits: {gate: relu}
    reference: x.chunk(2, dim)[0] * F.relu(x.chunk(2, dim)[1])

  swiglu:
    <<: *halves
    signature: "x: Tensor, dim: int = -1"
    doc: a * silu(b), where a and b are the halves of x along dim.
    traits: {gate: silu}
    reference: x.chunk(2, dim)[0] * F.silu(x.chunk(2, dim)[1])

  geglu:
    <<: *halves
    signature: "x: Tensor, dim: int = -1, approximate: str = 'none'"
    doc: a * gelu(b), where a and b are the halves of x along dim.
    traits: {gate: gelu}
    checks: *gelu
    reference: x.chunk(2, dim)[0] * F.gelu(x.chunk(2, dim)[1], approximate=approximate)
    samples: ["t(7, 96)", "t(3, 6, 5), 1, 'tanh'"]

  glu_backward:
    signature: "grad: Tensor, input: Tensor, dim: int, gate: str, approximate: str"
    doc: The gradients of both halves, written side by side in one pass.
    fuses: recomputed
    serves: [glu, reglu, swiglu, geglu]
    module: map.gates
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward, strided_outputs: true, bit_stable: true}]
    composite: backward
    gradient: composite
    batch: {along: dim}
