version: 1
family: gemm
defaults:
  dtypes: [ints, uints, floats, complex]
  module: gemm.products
ops:
  matmul:
    signature: "input: Tensor, other: Tensor"
    doc: >
      The matrix product, broadcast over batch axes. Halves are summed in f32. f32 is IEEE unless
      TF32 is allowed, and f64 unless its emulation is. Integers keep their dtype, and wrap.
    infer: infer_matmul
    skus:
      - {planner: plan_matmul, <<: &tf32 {backend: cublaslt, dtypes: [float32, complex64], math: tf32}}
      - {planner: plan_matmul, <<: &sliced {backend: cublaslt, dtypes: [float64, complex128], math: emulated}}
      - {planner: plan_matmul, <<: &ieee {backend: cublaslt, dtypes: [floats, complex]}}
      - {planner: plan_matmul, <<: &own {backend: kernel, dtypes: [ints, uints, halves, float32]}}
      - {planner: plan_matmul, backend: numpy}
    gradient: matmul_gradient
    kept_for: {input: [other], other: [input]}
    batch: {axes: "input: ... m? k; other: ... k n?", broadcasts: true, totals: sum}
    autocast: lower
    reference: torch.matmul
    samples: ["t(65, 40), t(72, 40).T", "t(3, 16, 24)[..., :9], t(9, 8).expand(3, 9, 8)", "t(4, 0), t(0, 3)"]

  bmm:
    signature: "input: Tensor, mat2: Tensor, out_dtype: dtype = None"
    doc: The products of two batches of matrices. Halves may give `out_dtype` float32.
    traits: {factors: [input, mat2], rank: 3}
    infer: infer_accumulated
    skus: &plain
      - {planner: plan_accumulated, strided_outputs: true, <<: *tf32}
      - {planner: plan_accumulated, strided_outputs: true, <<: *sliced}
      - {planner: plan_accumulated, strided_outputs: true, <<: *ieee}
      - {planner: plan_accumulated, strided_outputs: true, <<: *own}
      - {planner: plan_accumulated, strided_outputs: true, backend: numpy}
    gradient: bmm_gradient
    kept_for: {input: [mat2], mat2: [input]}
    batch: {axes: "input: b m k; mat2: b k n", totals: sum}
    autocast: lower
    reference: torch.bmm
    samples: ["t(3, 17, 40), t(3, 24, 40).mT", "t(9, 8).expand(2, 9, 8), t(2, 8, 16)[..., :5]", "t(2, 3, 0), t(2, 0, 4)"]
    tolerances: &sums
      - &cancelling
        dtypes: [float32, complex64]
        ulps_of_largest: 4
        reason: a sum's rounding error follows the size of its terms, however they cancel

  mm:
    signature: "input: Tensor, mat2: Tensor, out_dtype: dtype = None"
    doc: The product of two matrices. Halves may give `out_dtype` float32.
    traits: {factors: [input, mat2], rank: 2}
    infer: infer_accumulated
    skus: *plain
    gradient: bmm_gradient
    kept_for: {input: [mat2], mat2: [input]}
    batch: {axes: "input: m k; mat2: k n", totals: sum}
    composite: batched:mm
    autocast: lower
    reference: torch.mm
    samples: ["t(17, 40), t(24, 40).T", "t(3, 0), t(0, 4)"]
    tolerances: *sums

  addmm:
    signature: >
      input: Tensor, mat1: Tensor, mat2: Tensor, out_dtype: dtype = None, *,
      beta: Scalar = 1, alpha: Scalar = 1
    doc: >
      beta * input + alpha * (mat1 @ mat2). With out=input it accumulates in place. Where beta is 0,
      `input` is ignored, NaN and all. For integers, `alpha` and `beta` are truncated first.
    dtype_from: mat1
    traits: {factors: [mat1, mat2], rank: 2}
    kept_for: {input: [beta], mat1: [mat2, alpha], mat2: [mat1, alpha]}
    infer: infer_accumulated
    skus: &accumulating
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, <<: *tf32}
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, <<: *sliced}
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, <<: *ieee}
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, <<: *own}
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, backend: numpy}
    gradient: addmm_gradient
    scalar_gradients: [alpha, beta]
    batch: {axes: "mat1: m _; mat2: _ n; input: m? n?", broadcasts: input}
    autocast: lower
    reference: torch.addmm
    samples:
      - "t(33, 24), t(33, 40), t(24, 40).T, beta=0.5, alpha=-2"
      - "t(16), t(9, 8), t(8, 16)"
      - "t(9, 1), t(9, 8), t(8, 16), beta=3"
      - "t(16, 9).T, t(9, 8), t(8, 16), beta=torch.tensor(2), alpha=torch.tensor(-3)"
      - "(t(16) * nan).to(dtype), t(9, 8), t(8, 16), beta=0"
      - "(t(9, 16) * nan).to(dtype), t(9, 8), t(8, 16), beta=0"
      - "t(4, 3), t(4, 0), t(0, 3), beta=2"
    tolerances: &rounded_twice
      - *cancelling
      - dtypes: [halves]
        ulps_of_largest: 1
        reason: as in PyTorch's unfused steps, a term is rounded to 16 bits before it is used

  baddbmm:
    signature: >
      input: Tensor, batch1: Tensor, batch2: Tensor, out_dtype: dtype = None, *,
      beta: Scalar = 1, alpha: Scalar = 1
    doc: addmm for each matrix of a batch.
    dtype_from: batch1
    traits: {factors: [batch1, batch2], rank: 3}
    kept_for: {input: [beta], batch1: [batch2, alpha], batch2: [batch1, alpha]}
    infer: infer_accumulated
    skus: *accumulating
    gradient: baddbmm_gradient
    scalar_gradients: [alpha, beta]
    batch: {axes: "batch1: b m _; batch2: b _ n; input: b? m? n?", broadcasts: input}
    autocast: lower
    reference: torch.baddbmm
    samples:
      - "t(3, 17, 24), t(3, 17, 40), t(40, 24).expand(3, 40, 24), beta=1.5, alpha=2.25"
      - "t(16), t(3, 9, 8), t(3, 8, 16)"
      - "t(9, 16), t(3, 9, 8), t(3, 8, 16), beta=-2"
    tolerances: *rounded_twice

  addbmm:
    signature: "input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1"
    doc: addmm, with the sum of the products of two batches of matrices.
    dtype_from: batch1
    composite: addbmm
    fuses: saved
    gradient: composite
    scalar_gradients: [alpha, beta]
    autocast: lower
    reference: torch.addbmm
    samples: ["t(9, 8), t(3, 9, 5), t(3, 5, 8), beta=2, alpha=-3", "t(8), t(0, 9, 5), t(0, 5, 8)"]
    tolerances: *rounded_twice
