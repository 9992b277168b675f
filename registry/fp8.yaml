version: 1
family: fp8
defaults:
  dtypes: [halves, float32]
  module: fp8.casts
  upcast: false
  opinfo: []
ops:
  fp8_quantize:
    signature: &scaled >
      input: Tensor, scale: Scalar = 1.0, amax_history: Tensor = None, *, dtype: dtype = "e4m3"
    doc: >
      input * scale, taken in float32 and rounded to e4m3 or e5m2. What is out of range saturates,
      infinities too, and NaN stays NaN. Entry 0 of `amax_history`, a float32 vector, rises to
      max(abs(input)), so that several casts may share a step.
    mutates: [amax_history]
    skus:
      - {backend: numpy, function: on_host, bit_stable: true}
      - {backend: kernel, planner: plan, bit_stable: true}
    batch: "input: ..."
    reference: references.fp8.quantize
    samples:
      - t(70, 131), 200.0, torch.zeros(3)
      - t(2, 5), torch.tensor(3e4), torch.tensor([9.0, 1.0]), dtype=torch.float8_e5m2
      - t(5) / 100

  fp8_cast_transpose:
    signature: *scaled
    doc: (codes, their transpose) of a matrix, both row-major, as `fp8_quantize` makes them.
    outputs: [output, transposed]
    mutates: [amax_history]
    infer: infer_transposed
    skus:
      - {backend: numpy, function: transposed_on_host, bit_stable: true}
      - {backend: kernel, planner: plan_transposed, bit_stable: true}
    batch: "input: n m"
    reference: references.fp8.cast_transpose
    samples:
      - t(132, 136), 200.0, torch.zeros(3)
      - t(131, 133), torch.tensor(3e4), torch.tensor([9.0, 1.0]), dtype=torch.float8_e5m2
      - t(8, 12).T

  fp8_quantize_per_token:
    signature: "input: Tensor"
    doc: >
      (e4m3 codes, float32 scales) of the rows along the last axis, such that codes * scales is
      close to the input. A scale is max(abs(row), 1e-12) / 448, and keeps that axis, of length 1.
    outputs: [codes, scales]
    infer: infer_per_token
    skus:
      - {backend: numpy, function: per_token_on_host, bit_stable: true}
      - {backend: kernel, planner: plan_per_token, bit_stable: true}
    batch: "... _"
    reference: references.fp8.quantize_per_token
    samples: ["t(2, 3, 301)", "t(5, 4096)", "t(2, 8) * 0", "t(2, 20001)", "t(3, 0)"]

  fp8_dequantize:
    signature: 'input: Tensor, scale_inv: Operand = 1.0, *, dtype: dtype = "float32"'
    doc: >
      input * scale_inv in a wider float. `scale_inv` is one number, or has one for each row along
      the last axis.
    dtypes: [fp8]
    infer: infer_widened
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_widened, bit_stable: true}]
    gradient: widened_gradient
    no_gradient: input  # it would underflow in FP8
    batch: {broadcasts: true}
    reference: references.fp8.dequantize
    samples:
      - t(3, 5, 48), torch.rand(3, 5, 1)
      - t(4, 4), torch.rand(4), dtype=torch.bfloat16
      - t(70), 0.25, dtype=torch.float16

  fp8_update_scale:
    signature: >
      amax_history: Tensor, scale: Tensor, scale_inv: Tensor, *, dtype: dtype = "e4m3",
      margin: int = 0
    doc: >
      One step of delayed scaling, in place: scale = the largest value of `dtype` /
      max(amax_history) / 2**margin, and scale_inv = 1 / scale. The scale stays if that maximum is
      zero or not finite. The history then moves back a step, and its entry 0 is cleared. Steps lie
      along the first axis, so a matrix serves many tensors in one call.
    dtypes: [float32]
    mutates: [amax_history, scale, scale_inv]
    module: fp8.recipe
    skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
    reference: references.fp8.update_scale
    samples:
      - t(16, 5).abs(), t(5), t(5)
      - t(4).abs(), t(), t(), dtype=torch.float8_e5m2, margin=2
      - torch.tensor([[0, inf, nan, 1e-37], [0, 1, 1, 0]]), t(4), t(4)

  fp8_quantize_blockwise:
    signature: "x: Tensor, block: ints = (1, 128)"
    doc: >
      (e4m3 codes, float32 scales) with one scale for each block of the last two axes, (1, 128) or
      (128, 128); blocks at the edges may be smaller. A scale is max(abs(block), 2**-117) / 448. A
      block that holds an infinity or NaN dequantises to NaN throughout. The codes are row-major,
      even for a transposed `x`. The scales of 1x128 blocks are column-major, as products read them.
    outputs: [codes, scales]
    module: fp8.blocks
    infer: infer_quantized
    skus:
      - {backend: numpy, function: quantize_on_host, bit_stable: true}
      - {backend: kernel, planner: plan_quantized, bit_stable: true}
    batch: [{when: "block[0] == 1", axes: "... _"}, "... _ _"]
    reference: references.fp8.quantize_blockwise
    samples:
      - t(2, 3, 264)
      - t(131, 133), (128, 128)
      - t(2, 136, 144).mT
      - t(133, 130).T
      - t(2, 136, 8).mT, (128, 128)
      - t(130) * 0
      - t(3, 0)

  fp8_dequantize_blockwise:
    signature: >
      codes: Tensor, scales: Tensor, block: ints = (128, 128), dtype: dtype = "float32"
    doc: >
      Each code times the scale of its block, in a wider float. Blocks tile the last two axes, and
      may have any size. `scales` has an entry for each, the smaller ones at the edges included.
    dtypes: [fp8]
    module: fp8.blocks
    infer: infer_dequantized
    skus: [{backend: [numpy, kernel], planner: plan_dequantized, bit_stable: true}]
    gradient: dequantized_gradient
    no_gradient: codes  # it would underflow in FP8
    batch: [{when: "block[0] == 1", axes: "... _"}, "... _ _"]
    reference: references.fp8.dequantize_blockwise
    samples:
      - t(2, 3, 264), torch.rand(2, 3, 3), (1, 128)
      - t(130, 144), torch.rand(2, 2), dtype=torch.bfloat16
      - t(2, 7, 9).mT, torch.rand(2, 3, 2).bfloat16(), (4, 5), torch.float16
      - t(130), torch.rand(2), (1, 128)
      - t(3, 0), torch.rand(1, 0)
    upcast: true

  fp8_linear:
    signature: "x: Tensor, weight: Tensor, bias: Tensor = None, weight_scales: Tensor = None"
    doc: >
      x @ weight.T + bias with block-scaled e4m3 operands, summed in f32, in x's dtype. In both
      passes, activations and cotangents are quantised in 1x128 blocks along the summed axis, and the
      weight in 128x128 blocks. The weight is dense, in any of x's possible dtypes, or is e4m3 codes
      [N, K] with float32 `weight_scales` [ceil(N / 128), ceil(K / 128)]. Gradients pass straight
      through the rounding. The codes have none, since it would underflow in FP8; their scales do.
    module: fp8.linear
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    kept_for: {x: [weight, weight_scales], weight: [x, weight_scales]}
    batch: "x: ... _"
    autocast: lower
    uncast: [weight, weight_scales]
    reference: references.fp8.linear
    upcast: true
    samples:
      - t(2, 64, 16), t(24, 16), t(24)
      - t(2, 5, 144), t(24, 144), t(24)
      - t(131, 7), t(130, 7, dtype=torch.float32)
      - t(16), t(16, 8).T
      - t(4, 0), t(3, 0), t(3)
    tolerances:
      - {dtypes: [float32], ulps_of_largest: 4096, reason: &sums FP8 tensor cores keep about 13 bits of each partial sum}
      - {dtypes: [halves], ulps_of_largest: 1, reason: *sums}

  fp8_weight_gradient:
    signature: "cotangent: Tensor, x: Tensor, dtype: dtype"
    doc: cotangent.T @ x over all groups of rows, with both quantised in blocks of 128 rows.
    serves: [fp8_linear]
    module: fp8.linear
    infer: infer_weight_gradient
    skus: [{backend: [numpy, kernel], planner: plan_weight_gradient}]
    batch: {axes: "groups _ _", totals: sum}
