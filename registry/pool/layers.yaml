version: 1
family: pool
defaults:
  dtypes: [floats]
  module: pool.entry
  skus: [{backend: [numpy, kernel], planner: plan}]
  batch: "input _random_samples grad taken shape: n *"
ops:
  max_pool1d:
    <<: &max_pool
      signature: >
        input: Tensor, kernel_size: ints, stride: ints = None, padding: ints = 0, dilation: ints = 1,
        ceil_mode: bool = False, return_indices: bool = False
      outputs: [output, indices]
      saved: [taken]
      gradient: gradient
    doc: >
      The maximum of each window along the last axis, and on request its flat position. NaN wins.
    traits: {pooling: [1, sliding, max]}
    reference: torch.nn.functional.max_pool1d
    samples:
      - t(2, 3, 20), 3, 2, 1
      - t(3, 1403), 4, 3, 2, 2, True, True
      - t(2, 30, 8).mT, 2

  max_pool2d:
    <<: *max_pool
    doc: >
      The maximum of each window along the last two axes, and on request its flat position. NaN wins.
    traits: {pooling: [2, sliding, max]}
    reference: torch.nn.functional.max_pool2d
    samples:
      - t(2, 8, 16, 16), 3, 2, 1
      - t(2, 12, 15, 16).movedim(3, 1), 3, 2, 1, return_indices=True
      - t(1, 2, 9, 301), (3, 2), (2, 1), ceil_mode=True
      - index(3, 2, 9, 9).to(dtype), 3, 1, 1, 2, return_indices=True
      - t(2, 2, 8, 16), 8

  max_pool3d:
    <<: *max_pool
    doc: >
      The maximum of each window along the last three axes, and on request its flat position. NaN wins.
    traits: {pooling: [3, sliding, max]}
    autocast: {cpu: float32}
    reference: torch.nn.functional.max_pool3d
    samples:
      - t(2, 2, 5, 6, 7), 2
      - t(1, 8, 9, 16, 4).movedim(4, 1), 3, 2, 1

  avg_pool1d:
    signature: >
      input: Tensor, kernel_size: ints, stride: ints = None, padding: ints = 0,
      ceil_mode: bool = False, count_include_pad: bool = True
    gradient: gradient
    doc: The mean of each window along the last axis.
    traits: {pooling: [1, sliding, mean]}
    reference: torch.nn.functional.avg_pool1d
    samples:
      - t(2, 3, 20), 3, 2, 1
      - t(3, 1402), 5, 1, 2, count_include_pad=False

  avg_pool2d:
    <<: &avg_pool
      signature: >
        input: Tensor, kernel_size: ints, stride: ints = None, padding: ints = 0,
        ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int = None
      gradient: gradient
    doc: The mean of each window along the last two axes.
    traits: {pooling: [2, sliding, mean]}
    reference: torch.nn.functional.avg_pool2d
    samples:
      - t(2, 8, 16, 16), 3, 2, 1, True
      - t(2, 12, 15, 16).movedim(3, 1), 3, 2, 1, False, False
      - t(3, 12, 14), (6, 7), divisor_override=-3

  avg_pool3d:
    <<: *avg_pool
    doc: The mean of each window along the last three axes.
    traits: {pooling: [3, sliding, mean]}
    autocast: {cpu: float32}
    reference: torch.nn.functional.avg_pool3d
    samples:
      - t(2, 2, 5, 6, 7), 2
      - t(1, 4, 8, 9, 16), 3, 2, 1, True, False

  adaptive_avg_pool1d:
    <<: &adaptive_avg_pool
      signature: "input: Tensor, output_size: Any"
      gradient: gradient
    doc: avg_pool1d with windows that give `output_size`; None keeps a size.
    traits: {pooling: [1, adaptive, mean]}
    reference: torch.nn.functional.adaptive_avg_pool1d
    samples:
      - t(2, 3, 20), 7
      - t(3, 5), 12

  adaptive_avg_pool2d:
    <<: *adaptive_avg_pool
    doc: avg_pool2d with windows that give `output_size`; None keeps a size.
    traits: {pooling: [2, adaptive, mean]}
    reference: torch.nn.functional.adaptive_avg_pool2d
    samples:
      - t(2, 3, 9, 8), (4, 2)
      - t(2, 7, 7, 8).movedim(3, 1), 1
      - t(2, 4, 23, 24), (7, 5)

  adaptive_avg_pool3d:
    <<: *adaptive_avg_pool
    doc: avg_pool3d with windows that give `output_size`; None keeps a size.
    traits: {pooling: [3, adaptive, mean]}
    autocast: {cpu: float32}
    reference: torch.nn.functional.adaptive_avg_pool3d
    samples:
      - t(2, 2, 5, 6, 7), (2, None, 3)

  adaptive_max_pool1d:
    <<: &adaptive_max_pool
      signature: "input: Tensor, output_size: Any, return_indices: bool = False"
      outputs: [output, indices]
      saved: [taken]
      gradient: gradient
    doc: max_pool1d with windows that give `output_size`; None keeps a size.
    traits: {pooling: [1, adaptive, max]}
    reference: torch.nn.functional.adaptive_max_pool1d
    samples:
      - t(2, 3, 20), 7
      - t(3, 5), 12, True

  adaptive_max_pool2d:
    <<: *adaptive_max_pool
    doc: max_pool2d with windows that give `output_size`; None keeps a size.
    traits: {pooling: [2, adaptive, max]}
    reference: torch.nn.functional.adaptive_max_pool2d
    samples:
      - t(2, 3, 9, 8), (4, 2)
      - t(2, 7, 9, 8).movedim(3, 1), 4, True
      - t(2, 4, 23, 24), (7, 12)

  adaptive_max_pool3d:
    <<: *adaptive_max_pool
    doc: max_pool3d with windows that give `output_size`; None keeps a size.
    traits: {pooling: [3, adaptive, max]}
    autocast: {cpu: float32}
    reference: torch.nn.functional.adaptive_max_pool3d
    samples:
      - t(2, 2, 5, 6, 7), (2, None, 3), True

  lp_pool1d:
    <<: &lp_pool
      signature: >
        input: Tensor, norm_type: float, kernel_size: ints, stride: ints = None,
        ceil_mode: bool = False
      saved: [taken]
      gradient: norm_gradient
    doc: >
      sum(x^p)^(1/p) over each window along the last axis. An infinite p takes an extreme of |x|.
    traits: {pooling: [1, sliding, norm]}
    reference: references.pool.lp_pool1d
    samples:
      - t(2, 3, 20), 2, 3, 2, True
      - t(3, 9), 1, 2
      - t(3, 11), inf, 3, 2
      - t(3, 10), -inf, 3, 2, True
      - t(2, 64), 4, 32

  lp_pool2d:
    <<: *lp_pool
    doc: >
      sum(x^p)^(1/p) over each window along the last two axes. An infinite p takes an extreme of |x|.
    traits: {pooling: [2, sliding, norm]}
    reference: references.pool.lp_pool2d
    samples:
      - t(2, 3, 9, 8), 2, (3, 2)
      - t(3, 8, 8, domain=(0.5, 2)), 1.5, 3, 2, True
      - t(3, 8, 8, domain=(0.5, 2)), -2, 3, 2, True
      - t(2, 4, 4) * 0, 2, 2

  fractional_max_pool2d:
    <<: &fractional_max_pool
      signature: >
        input: Tensor, kernel_size: ints, output_size: ints = None, output_ratio: floats = None,
        return_indices: bool = False, _random_samples: Tensor = None, *, generator: Generator = None
      outputs: [output, indices]
      saved: [taken]
      stateful_if: not _random_samples
      constants: [_random_samples]
      gradient: gradient
    doc: max_pool2d with windows at random steps, which differ from plane to plane.
    traits: {pooling: [2, fractional, max]}
    autocast: {cpu: float32}
    reference: references.pool.fractional_max_pool2d
    opinfo: nn.functional.fractional_max_pool2d
    samples:
      - t(2, 3, 11, 13), 2, (7, 5)
      - t(2, 19, 30, 4).movedim(3, 1), 3, output_ratio=(0.7, 0.4), return_indices=True

  fractional_max_pool3d:
    <<: *fractional_max_pool
    doc: max_pool3d with windows at random steps, which differ from plane to plane.
    traits: {pooling: [3, fractional, max]}
    autocast: {cpu: float32}
    reference: references.pool.fractional_max_pool3d
    opinfo: nn.functional.fractional_max_pool3d
    samples:
      - t(2, 2, 6, 7, 9), 2, (3, 4, 5), return_indices=True

  pool_backward:
    signature: >
      grad: Tensor, taken: Tensor | None, shape: ints, channels_last: bool, kind: str, kernel: ints,
      stride: ints, padding: ints, dilation: ints, counts_padding: bool, divisor: int
    doc: The gradient of a mean over windows, or with `taken`, of a maximum.
    serves: [max_pool2d, avg_pool2d]
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
    gradient: second_order.adjoints:pooled
