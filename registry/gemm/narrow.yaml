version: 1
family: gemm
ops:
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
