version: 1
family: quant
defaults:
  dtypes: [halves, float32]
  module: quant.dynamic
  upcast: false
ops:
  dynamic_quantize:
    signature: >
      input: Tensor, per: str = "token", *, symmetric: bool = True, axis: int = 0,
      group_size: int = 128, quant_min: int = None, quant_max: int = None, dtype: dtype = "int8"
    doc: >
      (codes, float32 scales, int32 zero points), as `quantize_per_<per>` makes and takes them, per
      "tensor", "channel", "token" or "group". If `symmetric`, the zero point is the middle code and
      max(abs(input)) lies as far from it as `quant_max`: 127 steps for int8. Otherwise the codes
      span the least and the greatest value, and 0. A scale is at least 2**-126. Where the input
      holds NaN or infinity the scale does too, so that none of its codes dequantises to a finite
      number.
    outputs: [codes, scales, zero_points]
    skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    batch: {when: "per in ('token', 'group')", axes: "... m? _"}
    reference: references.dynamic.quantize
    samples:
      - t(2, 3, 301)
      - t(5, 2048) + 1, symmetric=False, dtype=torch.uint8
      - t(6, 96), 'group', group_size=32, symmetric=False, quant_min=-8, quant_max=7
      - t(4, 5, 6), 'channel', axis=1, symmetric=False
      - t(4, 40) * 1e-9, 'channel', dtype=torch.uint8
      - t(3, 7), 'tensor', dtype=torch.int16
      - t(2, 8) * 0, symmetric=False
      - t(3, 0)

  quantize_kv_int4:
    signature: "input: Tensor, group_size: int = 32"
    doc: >
      (codes, scales, offsets) for groups of 32, 64 or 128 along the last axis. A group's offset is
      its least value and its scale a fifteenth of its span, both float32. The codes, 0 to 15, go two
      to a byte, the even one low.
    outputs: [codes, scales, offsets]
    infer: infer_kv
    skus: [{backend: [numpy, kernel], planner: plan_kv, bit_stable: true}]
    batch: "... _"
    reference: references.dynamic.quantize_kv
    samples: ["t(3, 2, 128) + 5, 64", "t(40, 96)", "t(3, 128), 128", "t(2, 32) * 0 - 3"]

  dequantize_kv_int4:
    signature: 'codes: Tensor, scales: Tensor, offsets: Tensor, dtype: dtype = "float32"'
    doc: >
      codes * scales + offsets, the inverse of `quantize_kv_int4`. The shapes give the group size.
    dtypes: [uint8]
    infer: infer_kv_values
    skus: [{backend: [numpy, kernel], planner: plan_kv_values}]
    gradient: kv_values_gradient
    batch: "... _"
    reference: references.dynamic.dequantize_kv
    samples:
      - t(3, 2, 64, domain=(0, 255)), torch.rand(3, 2, 2), torch.randn(3, 2, 2)
      - t(5, 48, domain=(0, 255)), torch.rand(5, 3), torch.randn(5, 3), torch.bfloat16
      - t(2, 9, 64, domain=(0, 255))[:, :4], torch.rand(2, 4, 1).half(), torch.randn(2, 4, 1).half()

  quantized_linear:
    signature: "input: Tensor, weight: Tensor, weight_scales: Tensor, bias: Tensor = None"
    doc: >
      A linear layer with int8 weights (N, K) and a scale for each output. Each token is rounded to
      int8 as by `dynamic_quantize`, the products are summed in int32, and the sums are rescaled in
      float32. The result has the input's dtype. The input is rounded to integers, so asking for its
      gradient is an error.
    module: quant.int8_linear
    skus:
      - {backend: cublaslt, planner: plan, accumulator: int32}
      - {backend: [kernel, numpy], planner: plan, accumulator: int32}
    gradient: gradient
    no_gradient: input
    batch: "input: ... m? _"
    reference: references.dynamic.quantized_linear
    samples:
      - t(2, 9, 64), t(32, 64, domain=(-128, 127), dtype=torch.int8), torch.rand(32) / 500, t(32)
      - t(37), t(5, 37, domain=(-128, 127), dtype=torch.int8), torch.rand(5, 1) / 500
      - t(3, 0), t(4, 0, dtype=torch.int8), torch.rand(4), t(4)
    tolerances: &scale_sums
      - {dtypes: [float32], gradient_only: true, ulps_of_largest: 16, reason: "a scale's gradient is a sum of terms that cancel"}

  smoothquant_linear:
    signature: >
      input: Tensor, weight: Tensor, input_scale: Operand, weight_scales: Tensor,
      bias: Tensor = None, *, out_dtype: dtype = "float32"
    doc: >
      (input @ weight.T) * input_scale * weight_scales + bias, for an input and a weight (N, K) that
      are already int8, one `input_scale`, and a weight scale for each output.
    dtypes: [int8]
    module: quant.int8_linear
    infer: infer_smooth
    skus:
      - {backend: cublaslt, planner: plan_smooth, accumulator: int32}
      - {backend: [kernel, numpy], planner: plan_smooth, accumulator: int32}
    gradient: smooth_gradient
    batch: "input: ... m? _"
    reference: references.dynamic.smoothquant_linear
    samples:
      - t(2, 9, 64, domain=(-128, 127)), t(32, 64, domain=(-128, 127)), 0.01, torch.rand(32) / 500, torch.randn(32)
      - t(3, 37), t(5, 37), torch.rand(1), torch.rand(5), out_dtype=torch.float16
    tolerances: *scale_sums
