version: 1
family: quant
defaults:
  dtypes: [halves, float32]
  opinfo: []
ops:
  fp4_dequantize:
    signature: >
      codes: Tensor, scales: Tensor, global_scale: Tensor = None, dtype: dtype = "float32"
    doc: >
      The weights [..., K] of MXFP4 or NVFP4, as safetensors checkpoints hold them. uint8 `codes`
      [..., K / 2] has two e2m1 codes a byte, the first in the low nibble. MXFP4's `scales` are uint8
      [..., K / 32], each 2 ** (byte - 127), or NaN for 255. NVFP4's are e4m3 [..., K / 16]. A float32
      `global_scale` of one element multiplies them all.
    dtype_from: output
    module: quant.fp4
    infer: infer_dequantize
    skus: [{backend: [numpy, kernel], planner: plan_dequantize, bit_stable: true}]
    gradient: dequantize_gradient
    no_gradient: scales  # it would underflow in FP8
    batch: "codes scales: ... _"
    reference: references.minifloat.fp4_dequantize
    sampler: references.minifloat.fp4_dequantize_samples
    tolerances:
      - &scale_sums
        dtypes: [float32]
        gradient_only: [scales, global_scale]
        ulps_of_largest: 16
        reason: A scale's gradient is a sum of terms that cancel.

  fp4_matmul:
    signature: "x: Tensor, codes: Tensor, scales: Tensor, global_scale: Tensor = None"
    doc: >
      x @ fp4_dequantize(codes, scales, global_scale).T, for codes [N, K / 2], as precise as
      `gguf_matmul`. Weights are decoded in the product's kernel if K is a multiple of 32.
    module: quant.fp4
    infer: infer_matmul
    skus: &product
      - {planner: plan_matmul, backend: kernel, dtypes: [halves], math: 16-bit weights}
      - {planner: plan_matmul, backend: kernel, dtypes: [float32]}
      - {planner: plan_matmul, backend: cublaslt, dtypes: [halves], math: 16-bit weights}
      - {planner: plan_matmul, backend: cublaslt, dtypes: [float32]}
      - {planner: plan_matmul, backend: numpy}
    gradient: gradient
    no_gradient: scales
    kept_for: {x: [global_scale]}
    batch: "x: ... m? _"
    reference: references.minifloat.fp4_matmul
    sampler: references.minifloat.fp4_matmul_samples
    tolerances: &rounded_weights
      - dtypes: [halves]
        ulps_of_largest: 1
        reason: Weights are rounded to the dtype, so a sum that cancels keeps its terms' errors.
      - *scale_sums

  fp8_matmul:
    signature: "x: Tensor, codes: Tensor, scales: Tensor, block: ints = (128, 128)"
    doc: >
      x @ fp8_dequantize_blockwise(codes, scales, block).T, for e4m3 codes [N, K], as precise as
      `gguf_matmul`: unlike `fp8_linear`, it does not round x. Weights are decoded in the product's
      kernel if K is a multiple of 16, and a block's width is a multiple of 128 or spans K.
    module: quant.fp8
    infer: infer_matmul
    skus: *product
    gradient: gradient
    no_gradient: codes
    kept_for: {x: [scales]}
    batch: "x: ... m? _"
    reference: references.minifloat.fp8_matmul
    sampler: references.minifloat.fp8_matmul_samples
    tolerances: *rounded_weights

  gptq_permute:
    signature: "qweight: Tensor, order: Tensor"
    doc: >
      GPTQ codes [K / 8, N] whose input i is input order[i] of `qweight`. With a stable
      argsort(g_idx) as the order, equal groups need no `g_idx`, and multiply x[..., order].
    dtypes: [int32]
    module: quant.gptq_order
    infer: infer_permute
    skus: [{backend: [numpy, kernel], planner: plan_permute, bit_stable: true}]
    batch: "qweight: _ n"
    reference: references.minifloat.gptq_permute
    sampler: references.minifloat.gptq_permute_samples
