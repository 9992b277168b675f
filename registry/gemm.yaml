version: 1
family: gemm
defaults:
  dtypes: [floats, complex]
  module: gemm.products
ops:
  matmul:
    signature: "input: Tensor, other: Tensor"
    doc: >
      The matrix product, broadcast over batch axes. Halves are summed in f32. f32 is IEEE unless
      TF32 is allowed, and f64 unless its emulation is.
    infer: infer_matmul
    skus:
      - {planner: plan_matmul, <<: &tf32 {backend: cublaslt, dtypes: [float32, complex64], math: tf32}}
      - {planner: plan_matmul, <<: &sliced {backend: cublaslt, dtypes: [float64, complex128], math: emulated}}
      - {planner: plan_matmul, <<: &ieee {backend: [cublaslt, numpy]}}
      - {planner: plan_matmul, <<: &own {backend: kernel, dtypes: [halves, float32]}}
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
    skus:
      - {planner: plan_accumulated, strided_outputs: true, <<: *tf32}
      - {planner: plan_accumulated, strided_outputs: true, <<: *sliced}
      - {planner: plan_accumulated, strided_outputs: true, <<: *ieee}
      - {planner: plan_accumulated, strided_outputs: true, <<: *own}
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

  addmm:
    signature: >
      input: Tensor, mat1: Tensor, mat2: Tensor, out_dtype: dtype = None, *,
      beta: Scalar = 1, alpha: Scalar = 1
    doc: >
      beta * input + alpha * (mat1 @ mat2). With out=input it accumulates in place. Where beta is 0,
      `input` is ignored, NaN and all.
    dtype_from: mat1
    traits: {factors: [mat1, mat2], rank: 2}
    kept_for: {input: [beta], mat1: [mat2, alpha], mat2: [mat1, alpha]}
    infer: infer_accumulated
    skus: &accumulating
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, <<: *tf32}
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, <<: *sliced}
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, <<: *ieee}
      - {planner: plan_accumulated, strided_outputs: true, in_place: input, <<: *own}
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
      - "t(16) * nan, t(9, 8), t(8, 16), beta=0"
      - "t(9, 16) * nan, t(9, 8), t(8, 16), beta=0"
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
      - "t(3, 17, 24), t(3, 17, 40), t(40, 24).expand(3, 40, 24), beta=-1.5, alpha=0.25"
      - "t(16), t(3, 9, 8), t(3, 8, 16)"
      - "t(9, 16), t(3, 9, 8), t(3, 8, 16)"
    tolerances: *rounded_twice

  grouped_gemm:
    signature: "a: Tensors, b: Tensors"
    doc: The products a[i] @ b[i], each with its own M, N and K. Small ones of halves share a launch.
    module: gemm.grouped
    skus:
      - {backend: kernel, planner: plan_together, dtypes: [halves]}
      - {planner: plan_in_turn, strided_outputs: true, <<: *tf32}
      - {planner: plan_in_turn, strided_outputs: true, <<: *sliced}
      - {planner: plan_in_turn, strided_outputs: true, <<: *ieee}
      - {planner: plan_in_turn, strided_outputs: true, backend: kernel, dtypes: [float32]}
    gradient: gradient
    kept_for: {a: [b], b: [a]}
    autocast: lower
    reference: "[x @ y for x, y in zip(a, b)]"
    samples:
      - "[t(17, 40), t(1, 8), t(17, 9)], [t(24, 40).T, t(8, 5), t(9, 1)]"
      - "[t(0, 4), t(3, 0), t(2, 2)], [t(4, 2), t(0, 5), t(2, 3)]"
    tolerances: *sums

  linear:
    signature: "input: Tensor, weight: Tensor, bias: Tensor = None"
    doc: input @ weight.T + bias.
    module: gemm.linear
    skus:
      - {planner: plan, <<: *own}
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
    tolerances: *rounded_twice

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

  einsum:
    signature: "equation: str, *operands: Tensors"
    doc: >
      Sums of products along the axes that `equation` names. Three or more operands are multiplied
      in the order that opt_einsum finds.
    module: gemm.einsum
    skus: [{planner: plan, <<: *tf32}, {planner: plan, <<: *sliced}, {planner: plan, <<: *ieee}]
    gradient: gradient
    keeps: keeps
    composite: batched:einsum
    batch: {function: "batched:einsum_axes", broadcasts: true, totals: sum}
    autocast: lower
    reference: torch.einsum
    opinfo_call: "args[1], args[0]"
    departures: ["The equation is a string, never sublists.", "The result is never a view."]
    samples:
      - "'bqhd,bkhd->bhqk', [t(2, 9, 3, 8), t(2, 7, 3, 8)]"
      - "'ij,jk,kl->li', [t(9, 2), t(2, 7), t(7, 3)]"
      - "'iij,jk', t(4, 4, 3), t(3, 5)"
      - "'...ij,...j->...i', [t(2, 1, 4, 3), t(5, 3)]"
      - "'ij,ij->', [t(4, 1), t(4, 5)]"
      - "'ia,jb->ji', [t(4, 2), t(5, 3)]"
      - "'ij,jk->ik', [t(4, 0), t(0, 5)]"
      - "'ii,,i->i', [t(4, 4), t(), t(4)]"
    tolerances: *rounded_twice

  contract:
    signature: "operands: Tensors, labels: Any, shape: ints"
    doc: einsum on numbered labels, where the result may repeat a label or add one.
    serves: [einsum]
    module: gemm.einsum
    infer: infer_contraction
    skus:
      - {planner: plan_contraction, <<: *tf32}
      - {planner: plan_contraction, <<: *sliced}
      - {planner: plan_contraction, <<: *ieee}
    gradient: contraction_gradient
    keeps: keeps
    composite: batched:contraction
    batch: {function: "batched:contraction_axes", broadcasts: true, totals: sum}

  scaled_mm:
    signature: >
      mat_a: Tensor, mat_b: Tensor, scale_a: Tensor, scale_recipe_a: str, scale_b: Tensor,
      scale_recipe_b: str, swizzle_a: None = None, swizzle_b: None = None, bias: Tensor = None,
      output_dtype: None | dtype = 'bfloat16', contraction_dim: ints = (),
      use_fast_accum: bool = False, *, activation: str = None
    doc: >
      activation((scale_a * mat_a) @ (scale_b * mat_b) + bias) for FP8 matrices, summed in f32. A
      scale is float32: one number ("TensorWise"), or (M, 1) and (1, N) ("RowWise"). FP8 tensor cores
      need sm_89, an e4m3 operand, and K and N in multiples of 16; anything else is widened to bf16.
      A column-major `mat_b` is not copied. With L = ceil(K / 128), "BlockWise1x128" scales are (M, L)
      or (N, L), and "BlockWise128x128" ones are (L, ceil(M / 128)) or (L, ceil(N / 128)), where L may
      be rounded up to a multiple of 4. Block scales pair with each other, and one must be 1x128. They
      use FP8 tensor cores on sm_90a; elsewhere the matrices are dequantised first.
    dtypes: [fp8]
    module: gemm.scaled
    skus:
      - {backend: cublaslt, planner: plan, arch: sm_89}
      - {backend: [cublaslt, numpy], planner: plan_widened}
      - {backend: kernel, planner: plan_blocks, arch: sm_90a}
      - {backend: [cublaslt, numpy], planner: plan_blocks}
      - {backend: kernel, planner: plan_widened}
    gradient: gradient
    batch:
      - {when: scale_a.size == 1, axes: "mat_a: n _"}
      - {when: "scale_recipe_a in ('RowWise', 'BlockWise1x128')", axes: "mat_a scale_a: n _"}
    reference: references.gemm.scaled_mm
    opinfo: []
    departures:
      - Recipes are the names of torch.nn.functional.ScalingType's members, as strings.
      - Scales may have any strides, and the matrices any sizes.
      - Blocks of 1x16 and 1x32, and so swizzles, are not offered.
      - "`activation` is an addition."
      - The scales and the bias have gradients. Those of the matrices would underflow in FP8, so a
        backward pass that needs one raises; `fp8_linear` trains a layer.
    no_gradient: [mat_a, mat_b]
    sampler: references.gemm.scaled_samples
    tolerances:
      - {dtypes: [float32], ulps_of_largest: 4096, reason: &fp8 FP8 tensor cores keep about 13 bits of each partial sum}
      - {dtypes: [halves], ulps_of_largest: 1, reason: *fp8}

  int8_gemm:
    signature: >
      a: Tensor, b: Tensor, bias: Tensor = None, c: Tensor = None, *, alpha: Scalar = None,
      beta: Scalar = None, activation: str = None, out_dtype: dtype = None
    doc: >
      activation(alpha * (a @ b) + beta * c + bias), for int8 or uint8 matrices that are summed in
      int32. The rest is done in float32 (float64 for an int32 result); an integer result is rounded
      half to even and saturated. `out_dtype` is a's by default, and may be int8, uint8, int32 or a
      float. A column-major `b` is not copied.
    dtypes: [int8, uint8]
    module: gemm.integer
    infer: infer_int8
    skus:
      - {backend: cublaslt, planner: plan_int8, dtypes: [int8], accumulator: int32}
      - {backend: [kernel, numpy], planner: plan_int8, accumulator: int32}
    gradient: gradient
    scalar_gradients: [alpha, beta]
    batch: {when: b.ndim == 2, axes: "a c: n _"}
    reference: references.gemm.int8_gemm
    upcast: false
    sampler: references.gemm.int8_samples

  int4_gemm:
    signature: >
      a: Tensor, b: Tensor, bias: Tensor = None, c: Tensor = None, *, alpha: Scalar = None,
      beta: Scalar = None, activation: str = None, signed: bool = True, out_dtype: dtype = None
    doc: >
      int8_gemm on nibbles, two to a byte, the even one low. `a` is (M, K/2) and `b` is (K/2, N). The
      result and `c` are (M, N/2) of nibbles too, unless `out_dtype` is int32 or a float.
    dtypes: [uint8]
    module: gemm.integer
    infer: infer_int4
    skus: [{backend: [kernel, numpy], planner: plan_int4, accumulator: int32}]
    gradient: gradient
    scalar_gradients: [alpha, beta]
    batch: {when: b.ndim == 2, axes: "a c: n _"}
    reference: references.gemm.int4_gemm
    upcast: false
    sampler: references.gemm.int4_samples

  binary_gemm:
    signature: "a: Tensor, b: Tensor"
    doc: >
      For each row of `a` (M, K/8) and column of `b` (K/8, N), the number of bits in which they
      differ, as int32. A byte holds 8 bits of K, the first one lowest.
    dtypes: [uint8]
    module: gemm.integer
    infer: infer_binary
    skus:
      - {backend: kernel, planner: plan_binary, accumulator: int32, bit_stable: true}
      - {backend: numpy, function: binary_on_host, accumulator: int32, bit_stable: true}
    batch: {when: b.ndim == 2, axes: "a c: n _"}
    reference: references.gemm.binary_gemm
    samples:
      - "t(19, 37, domain=(0, 255)), t(37, 11, domain=(0, 255))"
      - "t(3, 160, domain=(0, 255)), t(130, 160, domain=(0, 255)).T"
      - "t(2, 0), t(0, 3)"

  sparse24_compress:
    signature: "weight: Tensor"
    doc: >
      A weight (N, K) as sparse24_gemm takes it, the same on every device. Of each four neighbours
      in a row it keeps the two largest in magnitude, the earlier among equals. `values` is
      (N, K/2). `positions` is (N, K/8) of uint8, with a nibble for each four, the even one low:
      first | second << 2. K is a multiple of 16.
    dtypes: [halves]
    module: gemm.sparse
    outputs: [values, positions]
    infer: infer_compressed
    skus:
      - {backend: kernel, planner: plan_compress, bit_stable: true}
      - {backend: numpy, function: compress_on_host, widen: false, bit_stable: true}
    gradient: expanded
    batch: "n _"
    reference: references.gemm.sparse24_compress
    samples: ["t(37, 80)", "t(5, 32).round()", "t(3, 0)"]

  sparse24_gemm:
    signature: "input: Tensor, values: Tensor, positions: Tensor, bias: Tensor = None"
    doc: >
      linear(input, weight, bias), for a weight that sparse24_compress made, on sparse tensor cores.
      Positions that are out of order are an error, and on a GPU the outputs that they feed are NaN.
    dtypes: [halves]
    module: gemm.sparse
    skus:
      - {backend: kernel, planner: plan}
      - {backend: numpy, function: on_host}
    gradient: gradient
    kept_for: {input: [values], values: [input]}
    batch: "input: ... m? _"
    reference: references.gemm.sparse24_gemm
    sampler: references.gemm.sparse_samples
    tolerances:
      - {dtypes: [halves], gradient_only: true, ulps_of_largest: 1, reason: "under sharding, each device's share of a gradient is rounded before the sum"}
