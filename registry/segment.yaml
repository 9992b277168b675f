version: 1
family: segment
defaults:
  signature: >
    data: Tensor, segment_ids: Tensor, num_segments: int = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, bucket_size: int = None, mode: str = None
  dynamic_size: {parameter: num_segments, count: count}
  module: segment.reductions
  skus:
    - {backend: kernel, planner: plan, deterministic: false}
    - {backend: [numpy, kernel], planner: plan}
  departures:
    - "`unique_indices` and `bucket_size` change nothing."
  sampler: references.segment.samples
  batch: {when: segment_ids.ndim == 1, axes: "data: _ c? *"}
ops:
  segment_sum:
    doc: >
      The sum of the rows of `data` with each id. An id out of range is dropped, or clamped with
      mode "clip". With `indices_are_sorted`, no atomics are used and the result is deterministic.
      Without `num_segments`, the greatest id is read back from the device.
    dtypes: [ints, uints, floats, complex]
    traits: {reduction: sum}
    gradient: sum_gradient
    batch: {when: segment_ids.ndim == 1, axes: "data: n c? *; segment_ids: n", totals: sum}
    reference: references.segment.segment_sum

  segment_mean:
    doc: As segment_sum, divided by the number of rows in each segment. An empty one gives zeros.
    dtypes: [floats, complex]
    traits: {reduction: mean}
    gradient: mean_gradient
    reference: references.segment.segment_mean

  segment_prod:
    doc: As segment_sum, with the product. An empty segment gives ones.
    dtypes: [ints, uints, floats, complex]
    traits: {reduction: prod}
    gradient: product_gradient
    reference: references.segment.segment_prod

  segment_max:
    doc: As segment_sum, with the maximum. NaN wins, and an empty segment gives the least value.
    dtypes: [bool, ints, uints, floats]
    traits: {reduction: amax}
    gradient: extreme_gradient
    reference: references.segment.segment_max

  segment_min:
    doc: As segment_sum, with the minimum. NaN wins, and an empty segment gives the greatest value.
    dtypes: [bool, ints, uints, floats]
    traits: {reduction: amin}
    gradient: extreme_gradient
    reference: references.segment.segment_min
