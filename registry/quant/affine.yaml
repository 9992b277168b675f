version: 1
family: quant
defaults:
  dtypes: [halves, float32]
  module: quant.affine
  fuses: recomputed
  upcast: false
  opinfo: []
ops:
  quantize_per_tensor: &quantize
    signature: >
      input: Tensor, scale: Operand, zero_point: Operand = 0, quant_min: int = None,
      quant_max: int = None, dtype: dtype = "int8"
    doc: >
      round(input / scale) + zero_point, clipped to [quant_min, quant_max], as plain integers of 8,
      16 or 32 bits. Ties go to even, and NaN gives 0. The range is the dtype's by default. Integers
      carry no gradient: for the straight-through one, call `quantize_per_tensor_backward`.
    traits: {per: tensor}
    infer: infer_quantize
    skus: [{backend: [numpy, kernel], planner: plan_quantize, bit_stable: true}]
    batch: "input grad: ..."
    reference: references.affine.quantize_per_tensor
    sampler: references.affine.quantize_tensor_samples

  quantize_per_channel:
    <<: *quantize
    signature: >
      input: Tensor, scales: Tensor, zero_points: Tensor = None, axis: int = 0,
      quant_min: int = None, quant_max: int = None, dtype: dtype = "int8"
    doc: "`quantize_per_tensor` with a scale and a zero point for each index along `axis`."
    departures: &wide ["With 16-bit scales the arithmetic is still float32."]
    traits: {per: channel}
    batch: {axes: "input grad: ...", along: axis}
    reference: references.affine.quantize_per_channel
    sampler: references.affine.quantize_channel_samples

  quantize_per_token:
    <<: *quantize
    signature: >
      input: Tensor, scales: Tensor, zero_points: Tensor = None, quant_min: int = None,
      quant_max: int = None, dtype: dtype = "int8"
    doc: >
      round(input / scales + zero_points), clipped and stored as by `quantize_per_tensor`, with a
      scale and a zero point for each row along the last axis.
    departures: *wide
    traits: {per: token}
    batch: "input grad: n * _; scales zero_points: n *"
    reference: references.affine.quantize_per_token
    sampler: references.affine.quantize_token_samples

  quantize_per_group:
    <<: *quantize
    signature: >
      input: Tensor, scales: Tensor, zero_points: Tensor = None, quant_min: int = None,
      quant_max: int = None, dtype: dtype = "int8", group_size: int = 128
    doc: >
      `quantize_per_token` for each `group_size` elements along the last axis, which they must
      divide. A shorter row is one group.
    departures: *wide
    traits: {per: group}
    batch: "input grad: n * _; scales zero_points: n *"
    reference: references.affine.quantize_per_group
    sampler: references.affine.quantize_group_samples

  quantize_per_tensor_backward: &quantize_backward
    signature: >
      grad: Tensor, input: Tensor, scale: Operand, zero_point: Operand = 0, quant_min: int = None,
      quant_max: int = None, dtype: dtype = "int8"
    doc: >
      The straight-through gradient of `quantize_per_tensor`, whose arguments follow `grad`:
      grad / scale, and 0 where the code was clipped.
    dtype_from: input
    traits: {per: tensor}
    infer: infer_quantize_backward
    skus: [{backend: [numpy, kernel], planner: plan_quantize_backward, bit_stable: true}]
    batch: "input grad: ..."
    reference: references.affine.quantize_per_tensor_backward
    sampler: references.affine.quantize_tensor_backward_samples

  quantize_per_channel_backward:
    <<: *quantize_backward
    signature: >
      grad: Tensor, input: Tensor, scales: Tensor, zero_points: Tensor = None, axis: int = 0,
      quant_min: int = None, quant_max: int = None, dtype: dtype = "int8"
    doc: The straight-through gradient of `quantize_per_channel`. It is 0 where the code was clipped.
    traits: {per: channel}
    batch: {axes: "input grad: ...", along: axis}
    reference: references.affine.quantize_per_channel_backward
    sampler: references.affine.quantize_channel_backward_samples

  quantize_per_token_backward:
    <<: *quantize_backward
    signature: >
      grad: Tensor, input: Tensor, scales: Tensor, zero_points: Tensor = None,
      quant_min: int = None, quant_max: int = None, dtype: dtype = "int8"
    doc: The straight-through gradient of `quantize_per_token`. It is 0 where the code was clipped.
    traits: {per: token}
    batch: "input grad: n * _; scales zero_points: n *"
    reference: references.affine.quantize_per_token_backward
    sampler: references.affine.quantize_token_backward_samples

  quantize_per_group_backward:
    <<: *quantize_backward
    signature: >
      grad: Tensor, input: Tensor, scales: Tensor, zero_points: Tensor = None,
      quant_min: int = None, quant_max: int = None, dtype: dtype = "int8", group_size: int = 128
    doc: The straight-through gradient of `quantize_per_group`. It is 0 where the code was clipped.
    traits: {per: group}
    batch: "input grad: n * _; scales zero_points: n *"
    reference: references.affine.quantize_per_group_backward
    sampler: references.affine.quantize_group_backward_samples

  dequantize_per_tensor: &dequantize
    signature: >
      input: Tensor, scale: Operand, zero_point: Operand = 0, quant_min: int = None,
      quant_max: int = None, dtype: dtype = None, *, out_dtype: dtype = None
    doc: >
      (input - zero_point) * scale, as float32 by default. The range and `dtype` describe the input,
      and are only checked. A float tensor `scale` or `zero_point` gets a gradient; for that of the
      codes, call `dequantize_per_tensor_backward`.
    dtypes: [int8, uint8, int16, uint16, int32]
    traits: {per: tensor}
    infer: infer_dequantize
    skus: [{backend: [numpy, kernel], planner: plan_dequantize, bit_stable: true}]
    gradient: dequantize_gradient
    batch: "input grad: ..."
    upcast: true
    reference: references.affine.dequantize_per_tensor
    sampler: references.affine.dequantize_tensor_samples
    tolerances:
      - {dtypes: [float32], gradient_only: true, ulps_of_largest: 16, reason: "a scale's gradient is a sum of terms that cancel"}

  dequantize_per_channel:
    <<: *dequantize
    signature: >
      input: Tensor, scales: Tensor, zero_points: Tensor = None, axis: int = 0,
      quant_min: int = None, quant_max: int = None, dtype: dtype = None, *, out_dtype: dtype = None
    doc: "`dequantize_per_tensor` with a scale and a zero point for each index along `axis`."
    departures: &unwrapped ["input - zero_points does not wrap when both are narrow integers."]
    traits: {per: channel}
    batch: {axes: "input grad: ...", along: axis}
    reference: references.affine.dequantize_per_channel
    sampler: references.affine.dequantize_channel_samples

  dequantize_per_token:
    <<: *dequantize
    signature: >
      input: Tensor, scales: Tensor, zero_points: Tensor = None, quant_min: int = None,
      quant_max: int = None, dtype: dtype = None, output_dtype: dtype = "float32"
    doc: "`dequantize_per_tensor` with a scale and a zero point for each row along the last axis."
    departures: *unwrapped
    traits: {per: token}
    batch: "input grad: n * _; scales zero_points: n *"
    reference: references.affine.dequantize_per_token
    sampler: references.affine.dequantize_token_samples

  dequantize_per_group:
    <<: *dequantize
    signature: >
      input: Tensor, scales: Tensor, zero_points: Tensor = None, quant_min: int = None,
      quant_max: int = None, dtype: dtype = None, group_size: int = 128,
      output_dtype: dtype = "float32"
    doc: "`dequantize_per_token` for each `group_size` elements along the last axis."
    departures: *unwrapped
    traits: {per: group}
    batch: "input grad: n * _; scales zero_points: n *"
    reference: references.affine.dequantize_per_group
    sampler: references.affine.dequantize_group_samples

  dequantize_per_tensor_backward: &dequantize_backward
    signature: "grad: Tensor, scale: Operand"
    doc: grad * scale, the gradient of `dequantize_per_tensor` for its codes.
    dtypes: [floats]
    traits: {per: tensor}
    infer: infer_dequantize_backward
    skus: [{backend: [numpy, kernel], planner: plan_dequantize, bit_stable: true}]
    batch: "input grad: ..."
    upcast: true
    reference: grad * scale
    samples: ["t(5, 40), 0.3", "t(7), torch.tensor(0.02)"]

  dequantize_per_channel_backward:
    <<: *dequantize_backward
    signature: "grad: Tensor, scales: Tensor, axis: int = 0"
    doc: grad * scales, the gradient of `dequantize_per_channel` for its codes.
    traits: {per: channel}
    batch: {axes: "input grad: ...", along: axis}
    reference: (grad.movedim(axis, -1) * scales).movedim(-1, axis).to(grad.dtype)
    samples: ["t(3, 5, 16), torch.rand(5), 1"]

  dequantize_per_token_backward:
    <<: *dequantize_backward
    signature: "grad: Tensor, scales: Tensor"
    doc: grad * scales, the gradient of `dequantize_per_token` for its codes.
    traits: {per: token}
    batch: "input grad: n * _; scales zero_points: n *"
    reference: (grad * scales.reshape(*grad.shape[:-1], 1)).to(grad.dtype) if grad.ndim else grad[0]
    samples: ["t(3, 5, 16), torch.rand(3, 5, 1)"]

  dequantize_per_group_backward:
    <<: *dequantize_backward
    signature: "grad: Tensor, scales: Tensor, group_size: int = 128"
    doc: grad * scales, the gradient of `dequantize_per_group` for its codes.
    traits: {per: group}
    batch: "input grad: n * _; scales zero_points: n *"
    reference: (grad * scales.repeat_interleave(group_size, 1)).to(grad.dtype)
    samples: ["t(3, 64), torch.rand(3, 4), 16"]

  fake_quantize_per_tensor_affine: &fake
    signature: "input: Tensor, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int"
    doc: >
      The input quantised and dequantised again, in its own dtype. The gradient passes straight
      through, and is 0 where the code was clipped. As in PyTorch, asking for that of `scale` or
      `zero_point` is an error.
    dtypes: [floats]
    traits: {per: tensor}
    infer: infer_fake
    skus: [{backend: [numpy, kernel], planner: plan_fake, bit_stable: true}]
    gradient: fake_gradient
    no_gradient: [scale, zero_point]
    batch: "input grad: ..."
    autocast: {cpu: float32}
    reference: torch.fake_quantize_per_tensor_affine
    samples:
      - t(7, 149), 0.1, 3, -8, 7
      - t(40), torch.tensor([0.01]), torch.tensor([128]).int(), 0, 255
      - torch.tensor([nan, inf, -inf, 0.25, 0.75, -0.25, 3.25, 3.75]), 0.5, 1, -8, 7

  fake_quantize_per_channel_affine:
    <<: *fake
    signature: >
      input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
    doc: >
      `fake_quantize_per_tensor_affine` with a scale and a zero point for each index along `axis`.
      A floating-point zero point is added before rounding.
    traits: {per: channel}
    batch: {axes: "input grad: ...", along: axis}
    reference: torch.fake_quantize_per_channel_affine
    samples:
      - t(3, 5, 16), torch.rand(5) / 4, index(15, 5).int() - 8, 1, -8, 7
      - t(9, 6), torch.rand(6) / 4, torch.rand(6) * 15, 1, 0, 15
