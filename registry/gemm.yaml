version: 1
family: gemm
defaults:
  dtypes: [floats, complex]
  module: gemm.products
ops:
  matmul:
    signature: "input: Tensor, other: Tensor"
    doc: The matrix product, broadcast over batch axes. f32 is IEEE unless TF32 is allowed.
    infer: infer_matmul
    skus:
      - {backend: numpy, function: matmul_on_host}
      - {backend: cublaslt, planner: plan_matmul, dtypes: [float32, complex64], math: tf32}
      - {backend: cublaslt, planner: plan_matmul}
    gradient: matmul_gradient
    reference: torch.matmul
    samples: ["t(65, 40), t(72, 40).T", "t(3, 16, 24)[..., :9], t(9, 8).expand(3, 9, 8)", "t(4, 0), t(0, 3)"]

  linear:
    signature: "input: Tensor, weight: Tensor, bias: Tensor = None"
    doc: input @ weight.T + bias.
    infer: infer_linear
    skus:
      - {backend: numpy, function: linear_on_host}
      - {backend: cublaslt, planner: plan_linear, dtypes: [float32, complex64], math: tf32}
      - {backend: cublaslt, planner: plan_linear}
    gradient: linear_gradient
    reference: torch.nn.functional.linear
    samples: ["t(3, 17, 64), t(40, 64), t(40)", "t(1, 33), t(7, 33), t(1)", "t(4, 0), t(3, 0), t(3)"]
