version: 1
family: image
defaults:
  dtypes: [floats]
ops:
  interpolate:
    signature: >
      input: Tensor, size: ints = None, scale_factor: floats = None, mode: str = 'nearest',
      align_corners: bool = None, recompute_scale_factor: bool = None, antialias: bool = False
    doc: >
      Resamples the axes after batch and channels to `size`, or by `scale_factor`. The modes are
      "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" and "lanczos".
      The gradient is deterministic.
    dtypes: [uint8, floats]
    module: image.interpolate
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    batch: "n *"
    autocast: {cuda: float32}
    reference: references.image.interpolate
    opinfo: nn.functional.interpolate
    departures: ["uint8 takes the nearest modes alone, as PyTorch's does on CUDA."]
    skips:
      - {when: "dtype == torch.uint8 and 'nearest' not in mode", reason: PyTorch serves it on the CPU alone}
    sampler: references.image.interpolate_samples

  interpolate_backward:
    signature: >
      input: Tensor, shape: ints, scale_factor: floats | None, mode: str, align_corners: bool | None,
      recompute_scale_factor: bool | None, antialias: bool, transposed: bool = True
    doc: The gradient of interpolate, from that of its result.
    serves: [interpolate]
    module: image.interpolate
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: second_order.adjoints:resampled
    batch: "input shape: n *"

  grid_sample:
    signature: >
      input: Tensor, grid: Tensor, mode: str = 'bilinear', padding_mode: str = 'zeros',
      align_corners: bool = None
    doc: >
      Samples images or volumes at the points of `grid`, whose coordinates run from -1 to 1. `mode` is
      "bilinear", "nearest" or "bicubic", and `padding_mode` "zeros", "border" or "reflection". On a
      GPU, the gradient has no deterministic SKU.
    module: image.grid_sample
    skus:
      - {backend: numpy, function: on_host}
      - {backend: kernel, planner: plan}
    gradient: gradient
    batch: "n *"
    autocast: {cpu: float32, cuda: widest}
    reference: F.grid_sample(input, grid, mode, padding_mode, bool(align_corners))
    opinfo: nn.functional.grid_sample
    samples:
      - t(2, 3, 5, 6), t(2, 9, 17, 2, domain=(-1.2, 1.2))
      - t(1, 2, 4, 5), t(1, 3, 7, 2), "bicubic", "reflection"
      - t(2, 2, 3, 4, 5), t(2, 2, 3, 4, 3), "bilinear", "border", True
      - t(1, 2, 1, 5), t(1, 3, 7, 2), "nearest", "reflection", True

  grid_sample_backward:
    signature: >
      grad: Tensor, input: Tensor, grid: Tensor, mode: str, padding_mode: str,
      align_corners: bool | None, needs: Any
    doc: The gradients of grid_sample that `needs` names.
    serves: [grid_sample]
    outputs: [grad_input, grad_grid]
    module: image.grid_sample
    infer: infer_backward
    skus:
      - {backend: numpy, function: backward_on_host}
      - {backend: kernel, planner: plan_backward, deterministic: false}
    batch: "n *"

  affine_grid:
    signature: "theta: Tensor, size: ints, align_corners: bool = None"
    doc: The grid for grid_sample that applies a batch of affine maps to images or volumes of `size`.
    module: image.affine_grid
    skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true}]
    gradient: gradient
    batch: "theta size: n *"
    reference: F.affine_grid(theta, size, bool(align_corners))
    samples:
      - t(2, 2, 3), (2, 3, 7, 10)
      - t(2, 3, 4), (2, 1, 3, 4, 5), True
      - t(1, 2, 3), (1, 1, 1, 6), False

  affine_grid_backward:
    signature: "grad: Tensor, align_corners: bool | None"
    doc: The gradient of affine_grid.
    serves: [affine_grid]
    module: image.affine_grid
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
    gradient: second_order.adjoints:grid
    batch: "n *"

  channel_shuffle:
    signature: "input: Tensor, groups: int"
    doc: Deals the channels of (N, C, ...) out, one from each of `groups` runs in turn.
    dtypes: [bool, ints, floats, complex]
    module: image.shuffle
    infer: infer_channels
    skus: [{backend: [numpy, kernel], planner: plan_channels, strided_outputs: true, bit_stable: true}]
    gradient: channels_gradient
    batch: "n *"
    fuses: recomputed
    reference: torch.nn.functional.channel_shuffle
    samples: ["t(2, 6, 3, 8), 2", "t(2, 3, 4, 12).permute(0, 3, 1, 2), 3"]

  pixel_shuffle:
    signature: "input: Tensor, upscale_factor: int"
    doc: From (..., C r r, H, W) to (..., C, H r, W r).
    dtypes: [bool, ints, floats, complex]
    module: image.shuffle
    infer: infer_shuffle
    skus: [{backend: [numpy, kernel], planner: plan_shuffle, bit_stable: true}]
    gradient: shuffle_gradient
    batch: "... _ _ _"
    reference: torch.nn.functional.pixel_shuffle
    samples: ["t(2, 8, 3, 16), 2", "t(18, 2, 6), 3", "t(2, 3, 4, 8).permute(0, 3, 1, 2), 2"]

  pixel_unshuffle:
    signature: "input: Tensor, downscale_factor: int"
    doc: From (..., C, H r, W r) to (..., C r r, H, W).
    dtypes: [bool, ints, floats, complex]
    module: image.shuffle
    infer: infer_unshuffle
    skus: [{backend: [numpy, kernel], planner: plan_unshuffle, bit_stable: true}]
    gradient: unshuffle_gradient
    batch: "... _ _ _"
    reference: torch.nn.functional.pixel_unshuffle
    samples: ["t(2, 2, 6, 32), 2", "t(2, 5, 10), 5"]
    skips: [{when: "layout == 'empty'", reason: "PyTorch's CPU kernel gives an empty input its old shape"}]

  roi_align:
    signature: >
      input: Tensor, boxes: Tensors | Tensor, output_size: ints, spatial_scale: float = 1.0,
      sampling_ratio: int = -1, aligned: bool = False
    doc: >
      The mean of bilinear samples in each bin of each box, as torchvision.ops.roi_align. `boxes` is
      rows of (image, x1, y1, x2, y2), or a matrix of corners for each image. On a GPU, the gradient
      has no deterministic SKU. `boxes` has no gradient, and must be detached.
    module: image.regions
    skus: [{backend: [numpy, kernel], planner: plan_align}]
    gradient: align_gradient
    no_gradient: [boxes]
    batch: "input: _ c *"
    reference: references.image.roi_align
    sampler: references.image.align_samples

  roi_align_backward:
    signature: >
      grad: Tensor, boxes: Tensors | Tensor, shape: ints, spatial_scale: float, sampling_ratio: int,
      aligned: bool
    doc: The gradient of roi_align.
    serves: [roi_align]
    module: image.regions
    infer: infer_align_backward
    skus:
      - {backend: numpy, planner: plan_align_backward}
      - {backend: kernel, planner: plan_align_backward, deterministic: false}
    gradient: second_order.adjoints:aligned_regions
    no_gradient: [boxes]
    batch: "grad shape: _ c *"

  roi_pool:
    signature: "input: Tensor, boxes: Tensors | Tensor, output_size: ints, spatial_scale: float = 1.0"
    doc: >
      The maximum in each bin of each box, as torchvision.ops.roi_pool; 0 in a bin outside the image.
      `boxes` is as for roi_align.
    saved: [winners]
    module: image.regions
    infer: infer_pool
    skus: [{backend: [numpy, kernel], planner: plan_pool, bit_stable: true}]
    gradient: pool_gradient
    constants: [boxes]
    reference: references.image.roi_pool
    departures: ["A bin of only NaN and -inf gives -inf, not the least finite float32."]
    sampler: references.image.pool_samples

  nms:
    signature: "boxes: Tensor, scores: Tensor, iou_threshold: float, *, size: int = None"
    doc: >
      The indices, by falling score, of the boxes that no kept box of a higher score overlaps by more
      than `iou_threshold`, as torchvision.ops.nms. With `size`, there are that many, cut off or padded
      with -1; nothing is read back from the device, and the boxes are compared once and not twice.
    dynamic_size: {parameter: size, count: count}
    module: image.nms
    skus: [{backend: [numpy, kernel], planner: plan}]
    reference: references.image.nms
    sampler: references.image.nms_samples
