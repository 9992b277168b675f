version: 1
family: quant
defaults:
  dtypes: [halves, float32]
  opinfo: []
ops:
  gguf_dequantize:
    signature: 'blocks: Tensor, format: str, dtype: dtype = "float32"'
    doc: >
      The weights of GGUF blocks. `blocks` is uint8 [..., row bytes], and `format` is one of Q4_0,
      Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2_K to Q6_K, Q8_K, IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS,
      IQ3_S, IQ4_NL, IQ4_XS, TQ1_0, TQ2_0, MXFP4, NVFP4, F32, F16 and BF16. The CPU, and IQ1 to IQ3
      anywhere, need the gguf package.
    dtype_from: output
    module: quant.gguf
    infer: infer_dequantize
    skus: &decoding [{backend: [numpy, kernel], planner: plan_dequantize, bit_stable: true}]
    batch: "... _"
    reference: references.packed.gguf_dequantize
    sampler: references.packed_samples.gguf_dequantize

  gguf_matmul:
    signature: "x: Tensor, blocks: Tensor, format: str"
    doc: >
      x @ gguf_dequantize(blocks, format).T, for x [..., K] and blocks [N, row bytes]. As in every
      quantised product, x is never rounded and sums are in f32. On a GPU, halves are multiplied by
      weights whose scales, and which themselves, are rounded to x's dtype; f32 by the exact weights.
      One kernel decodes and multiplies, unless the rows are so many that a dense product is faster.
    module: quant.gguf
    infer: infer_matmul
    skus: &product
      - {planner: plan_matmul, <<: &tensor_cores {backend: kernel, dtypes: [halves], math: 16-bit weights}}
      - {planner: plan_matmul, <<: &exact {backend: kernel, dtypes: [float32]}}
      - {planner: plan_matmul, <<: &dense_halves {backend: cublaslt, dtypes: [halves], math: 16-bit weights}}
      - {planner: plan_matmul, <<: &dense {backend: cublaslt, dtypes: [float32]}}
      - {planner: plan_matmul, backend: numpy}
    gradient: gradient
    batch: "x: ... m? _"
    reference: references.packed.gguf_matmul
    sampler: references.packed_samples.gguf_matmul
    tolerances: &rounded_weights
      - dtypes: [halves]
        ulps_of_largest: 1
        reason: Weights are rounded to the dtype, so a sum that cancels keeps its terms' errors.
      - &scale_sums
        dtypes: [float32]
        gradient_only: [scales, absmax, nested_absmax, nested_quant_map, nested_offset, gate, up, q, k, v]
        ulps_of_largest: 16
        reason: A scale's gradient is a sum of terms that cancel.

  gguf_swiglu:
    signature: "x: Tensor, gate: Tensor, up: Tensor, format: str"
    doc: silu(gguf_matmul(x, gate, format)) * gguf_matmul(x, up, format), in one kernel for few rows.
    module: quant.gguf
    infer: infer_swiglu
    skus: &gated
      - {planner: plan_swiglu, <<: *tensor_cores}
      - {planner: plan_swiglu, <<: *exact}
      - {planner: plan_swiglu, <<: *dense_halves}
      - {planner: plan_swiglu, <<: *dense}
      - {planner: plan_swiglu, backend: numpy}
    composite: swiglu
    gradient: composite
    batch: "x: ... m? _"
    reference: references.packed.gguf_swiglu
    sampler: references.packed_samples.gguf_swiglu
    tolerances:
      - &two_products
        dtypes: [halves]
        ulps_of_largest: 2
        reason: Each of the two products has weights that are rounded to the dtype.
      - *scale_sums

  nf4_dequantize:
    signature: >
      packed: Tensor, absmax: Tensor, shape: ints, blocksize: int = 64, nested_absmax: Tensor = None,
      nested_quant_map: Tensor = None, nested_offset: Tensor | float = 0.0,
      nested_blocksize: int = 256, dtype: dtype = "float32"
    doc: >
      The weights of an NF4 tensor of `shape`, as bitsandbytes saves it: uint8 `packed` holds two
      codes a byte, the first in the high nibble, and each `blocksize` weights share a float32
      `absmax`. If that is nested, it is uint8, and stands for nested_quant_map[absmax] *
      nested_absmax + nested_offset, which is a number or a float32 tensor with no axes.
    dtype_from: output
    module: quant.nf4
    infer: infer_dequantize
    skus: *decoding
    gradient: dequantize_gradient
    reference: references.packed.nf4_dequantize
    sampler: references.packed_samples.nf4_dequantize
    tolerances: [*scale_sums]

  nf4_matmul:
    signature: >
      x: Tensor, packed: Tensor, absmax: Tensor, shape: ints, blocksize: int = 64,
      nested_absmax: Tensor = None, nested_quant_map: Tensor = None,
      nested_offset: Tensor | float = 0.0, nested_blocksize: int = 256
    doc: >
      x @ nf4_dequantize(...).T, for a `shape` of (N, K), as precise as `gguf_matmul`. Weights are
      decoded in the product's kernel if `blocksize` is 64, 128 or 256, and divides K.
    module: quant.nf4
    infer: infer_matmul
    skus: *product
    gradient: gradient
    kept_for: {x: [absmax, nested_absmax, nested_quant_map, nested_offset]}
    batch: "x: ... m? _"
    reference: references.packed.nf4_matmul
    sampler: references.packed_samples.nf4_matmul
    tolerances: *rounded_weights

  awq_dequantize:
    signature: "qweight: Tensor, qzeros: Tensor, scales: Tensor, dtype: dtype = None"
    doc: >
      The weight [N, K] of an AWQ layer, (code - zero) * scale, in the dtype of `scales` by default.
      `qweight` is int32 [K, N / 8] and `qzeros` [groups, N / 8], with nibbles that hold outputs 0, 2,
      4, 6, 1, 3, 5, 7. `scales` is [groups, N].
    dtype_from: output
    module: quant.awq
    infer: infer_dequantize
    skus: *decoding
    gradient: dequantize_gradient
    reference: references.packed.awq_dequantize
    sampler: references.packed_samples.awq_dequantize
    tolerances: [*scale_sums]

  awq_matmul:
    signature: "x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor"
    doc: >
      x @ awq_dequantize(qweight, qzeros, scales).T, as precise as `gguf_matmul`. Weights are decoded
      in the product's kernel if N is a multiple of 32, and groups are multiples of 16.
    module: quant.awq
    infer: infer_matmul
    skus: *product
    gradient: gradient
    kept_for: {x: [scales]}
    batch: "x: ... m? _"
    reference: references.packed.awq_matmul
    sampler: references.packed_samples.awq_matmul
    tolerances: *rounded_weights

  awq_swiglu:
    signature: "x: Tensor, gate: Tensors, up: Tensors"
    doc: silu(awq_matmul(x, *gate)) * awq_matmul(x, *up). Each matrix is [qweight, qzeros, scales].
    module: quant.awq
    infer: infer_swiglu
    skus: *gated
    composite: swiglu
    gradient: composite
    batch: "x: ... m? _"
    reference: references.packed.awq_swiglu
    sampler: references.packed_samples.awq_swiglu
    tolerances:
      - *two_products
      - *scale_sums
      - dtypes: [float16]
        gradient_only: [gate, up]
        ulps_of_largest: 16
        reason: The gradient of float16 scales has only the precision of a bfloat16 x.

  awq_qkv:
    signature: "x: Tensor, q: Tensors, k: Tensors, v: Tensors"
    doc: >
      awq_matmul of x by three matrices, each [qweight, qzeros, scales], in one kernel for few rows.
      Their numbers of outputs may differ.
    outputs: [query, key, value]
    module: quant.awq
    infer: infer_qkv
    skus:
      - {planner: plan_qkv, <<: *tensor_cores}
      - {planner: plan_qkv, <<: *exact}
      - {planner: plan_qkv, <<: *dense_halves}
      - {planner: plan_qkv, <<: *dense}
      - {planner: plan_qkv, backend: numpy}
    composite: qkv
    gradient: composite
    batch: "x: ... m? _"
    reference: references.packed.awq_qkv
    sampler: references.packed_samples.awq_qkv
    tolerances: *rounded_weights

  gptq_dequantize:
    signature: >
      qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor = None, version: int = 1,
      dtype: dtype = None
    doc: >
      The weight [N, K] of a 4-bit GPTQ layer, (code - zero) * scale, in the dtype of `scales` by
      default. `qweight` is int32 [K / 8, N], `qzeros` [groups, N / 8] and `scales` [groups, N].
      Version 2 stores the zero, and version 1 zero - 1, modulo 16. int32 `g_idx` gives each input's
      group; without it, groups are equal and in order.
    dtype_from: output
    module: quant.gptq
    infer: infer_dequantize
    skus: *decoding
    gradient: dequantize_gradient
    reference: references.packed.gptq_dequantize
    sampler: references.packed_samples.gptq_dequantize
    tolerances: [*scale_sums]

  gptq_matmul:
    signature: >
      x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor = None,
      version: int = 1
    doc: >
      x @ gptq_dequantize(...).T, as precise as `gguf_matmul`. With a `g_idx`, each weight looks its
      scale up, which is slow: leave out one that is in order, and repack the rest for `marlin_matmul`.
    module: quant.gptq
    infer: infer_matmul
    skus: *product
    gradient: gradient
    kept_for: {x: [scales]}
    batch: "x: ... m? _"
    reference: references.packed.gptq_matmul
    sampler: references.packed_samples.gptq_matmul
    tolerances: *rounded_weights

  gptq_to_marlin_repack:
    signature: "qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor = None, version: int = 1"
    doc: >
      (packed, zeros, scales) for `marlin_matmul`, from the arguments of `gptq_dequantize`, and with a
      `g_idx` also `order`, the inputs sorted by group. K must be a multiple of 64, and the groups
      equal multiples of 16.
    departures: The layout is this library's own, not that of checkpoints saved for vLLM's Marlin.
    dtype_from: scales
    outputs: [packed, zeros, kept_scales, order]
    module: quant.marlin
    infer: infer_repack
    skus: [{backend: [numpy, kernel], planner: plan_repack, bit_stable: true}]
    gradient: repack_gradient
    reference: references.packed.gptq_to_marlin_repack
    sampler: references.packed_samples.gptq_to_marlin_repack

  marlin_matmul:
    signature: "x: Tensor, packed: Tensor, zeros: Tensor, scales: Tensor, order: Tensor = None"
    doc: >
      `gptq_matmul`, on the results of `gptq_to_marlin_repack`: codes in the order in which tensor
      cores take them.
    module: quant.marlin
    infer: infer_matmul
    skus: *product
    gradient: gradient
    kept_for: {x: [scales]}
    batch: "x: ... m? _"
    reference: references.packed.marlin_matmul
    sampler: references.packed_samples.marlin_matmul
    tolerances: *rounded_weights

  marlin_dequantize:
    signature: "packed: Tensor, zeros: Tensor, scales: Tensor, dtype: dtype"
    doc: The weight [N, K] of `marlin_matmul`, with its inputs sorted by group.
    serves: [marlin_matmul]
    dtype_from: output
    module: quant.marlin
    infer: infer_dequantize
    skus: *decoding
    gradient: dequantize_gradient
