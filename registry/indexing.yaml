version: 1
family: indexing
defaults:
  dtypes: [bool, ints, uints, floats, complex]
ops:
  gather:
    signature: "input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False"
    doc: For each element of `index`, the input's element at that position along `dim`.
    module: indexing.elements
    infer: infer_gather
    skus: [{backend: [numpy, kernel], planner: plan_gather, strided_outputs: true, bit_stable: true}]
    gradient: gather_gradient
    batch: {along: dim}
    fuses: recomputed
    reference: torch.gather
    departures: ["`sparse_grad` is not offered."]
    samples:
      - t(9, 70), 1, index(70, 7, 300)
      - t(30, 16), 0, index(30, 50, 1).int().expand(50, 16)

  take_along_dim:
    signature: "input: Tensor, indices: Tensor, dim: int = None"
    doc: >
      `gather`, where the input and the indices broadcast on the other axes, and a negative index
      counts from the end. Without `dim`, both are flattened.
    composite: indexing.elements:take_along_dim
    gradient: composite
    reference: torch.take_along_dim
    departures: ["An index out of range is an error; PyTorch takes it modulo the size."]
    samples: ["t(5, 1, 20), index(40, 1, 3, 7) - 20, -1"]

  scatter:
    signature: >
      input: Tensor, dim: int, index: Tensor, src: Operand = None, *, value: Scalar = None,
      reduce: str = None
    doc: >
      A copy of the input in which each element of `src`, or a number, is written at its index along
      `dim`, or combined by "add" or "multiply". Of elements with the same index any one is written;
      the deterministic SKU writes the last.
    traits: {reductions: {null: null, add: sum, multiply: prod}}
    <<: &scatter
      module: indexing.elements
      infer: infer_scatter
      skus:
        - {backend: kernel, planner: plan_scatter, in_place: input, deterministic: false}
        - {backend: [numpy, kernel], planner: plan_scatter, in_place: input}
    gradient: indexing.element_gradients:gradient
    scalar_gradients: [value]
    batch: {along: dim}
    reference: references.indexing.scatter
    opinfo: scatter
    samples:
      - t(7, 300), 1, torch.rand(7, 300).argsort(1)[:, :170], t(7, 170)
      - t(30, 16), 0, torch.randperm(30)[:20, None].int().expand(20, 16), t(22, 16)
      - t(5, 9), -1, index(9, 4, 3), value=2
      - t(5, 9), -1, index(9, 4, 13), t(4, 13), reduce="multiply"

  scatter_add:
    signature: "input: Tensor, dim: int, index: Tensor, src: Tensor"
    doc: A copy of the input to which each element of `src` is added at its index along `dim`.
    traits: {reductions: {null: sum}}
    <<: *scatter
    gradient: indexing.element_gradients:add_gradient
    batch: {along: dim}
    autocast: {cuda: widest}
    reference: torch.scatter_add
    samples:
      - t(9, 70), 1, index(70, 7, 300), t(7, 300)
      - t(30, 16), 0, index(30, 50, 1).int().expand(50, 16), t(50, 16)

  scatter_reduce:
    signature: >
      input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
    doc: >
      A copy of the input into which each element of `src` is reduced at its index along `dim`, by
      "sum", "prod", "mean", "amax" or "amin". Without `include_self`, an element of the input counts
      only if no index names it.
    dtypes: [bool, ints, floats]
    traits: {reductions: {sum: sum, prod: prod, mean: mean, amax: amax, amin: amin}}
    <<: *scatter
    gradient: indexing.element_gradients:gradient
    batch: {along: dim}
    reference: torch.scatter_reduce
    samples:
      - t(9, 70), 1, index(70, 7, 90), t(7, 90), "sum", include_self=False
    sampler: references.indexing.scatter_reduce_samples

  index_select:
    signature: "input: Tensor, dim: int, index: Tensor"
    doc: The slices across `dim` that a vector of indices names.
    module: indexing.slices
    infer: infer_select
    skus: [{backend: [numpy, kernel], planner: plan_select, strided_outputs: true, bit_stable: true}]
    gradient: select_gradient
    batch: {axes: "input: ...; index: n?", along: dim}
    fuses: recomputed
    reference: torch.index_select
    samples: ["t(30, 48), 0, index(30, 70)", "t(3, 9, 6), 1, index(9, 20).int()", "t(40, 9), -1, index(9, 70)"]

  index_add:
    signature: "input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1"
    doc: A copy of the input to which alpha times each slice of `source` is added at its index.
    <<: &write_slices
      module: indexing.slices
      infer: infer_write
      skus:
        - {backend: kernel, planner: plan_write, in_place: input, deterministic: false}
        - {backend: [numpy, kernel], planner: plan_write, in_place: input}
      batch: {axes: "input source: ...", along: dim}
    gradient: add_gradient
    kept_for: {source: [alpha]}
    scalar_gradients: [alpha]
    reference: torch.index_add
    samples:
      - t(30, 48), 0, index(30, 70), t(70, 48)
      - t(3, 9, 6), 1, index(9, 20).int(), t(3, 20, 6), alpha=2

  index_copy:
    signature: "input: Tensor, dim: int, index: Tensor, source: Tensor"
    doc: >
      A copy of the input in which each slice of `source` is written at its index. Where an index is
      repeated any one's elements are written; the deterministic SKU writes the last.
    <<: *write_slices
    gradient: copy_gradient
    autocast: {cpu: widest}
    reference: torch.index_copy
    samples: ["t(30, 48), 0, torch.randperm(30)[:9], t(9, 48)"]

  index_fill:
    signature: "input: Tensor, dim: int, index: Tensor, value: Scalar"
    doc: A copy of the input with one value in the slices that `index` names. A negative one counts from the end.
    module: indexing.slices
    infer: infer_fill
    skus: [{backend: [numpy, kernel], planner: plan_fill, in_place: input, bit_stable: true}]
    gradient: fill_gradient
    scalar_gradients: [value]
    batch: {axes: "input: ...", along: dim}
    reference: torch.index_fill
    samples: ["t(4, 9, 16), 1, index(18, 7) - 9, 3", "t(5, 9), -1, index(9, 12), t()"]

  index_reduce:
    signature: >
      input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
    doc: >
      A copy of the input into which each slice of `source` is reduced at its index, by "prod",
      "mean", "amax" or "amin". Without `include_self`, a slice of the input counts only if no index
      names it.
    dtypes: [ints, floats]
    composite: indexing.slices:index_reduce
    gradient: composite
    reference: torch.index_reduce
    samples: ["t(9, 16), 0, index(9, 20), t(20, 16), 'mean'"]

  take:
    signature: "input: Tensor, index: Tensor"
    doc: The elements at row-major positions. A negative one counts from the end.
    module: indexing.flat
    infer: infer_take
    skus: [{backend: [numpy, kernel], planner: plan_take, bit_stable: true}]
    gradient: take_gradient
    batch: "index: ..."
    reference: torch.take
    samples: ["t(9, 31), index(558, 7, 40) - 279"]

  put:
    signature: "input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False"
    doc: >
      A copy of the input with the elements of `source` written, or added, at row-major positions.
      A negative one counts from the end.
    module: indexing.flat
    infer: infer_put
    skus:
      - {backend: kernel, planner: plan_put, in_place: input, deterministic: false}
      - {backend: [numpy, kernel], planner: plan_put, in_place: input}
    gradient: put_gradient
    reference: torch.put
    samples:
      - t(9, 31), index(558, 7, 40) - 279, t(7, 40), True
      - t(9, 31), torch.randperm(279)[:100] - 279, t(100)

  index_put:
    signature: >
      input: Tensor, indices: Tensors, values: Tensor, accumulate: bool = False, *, size: int = None
    doc: >
      A copy of the input with `values` written, or added, at `input[tuple(indices)]`. A negative
      index counts from the end. A boolean mask stands for its nonzero coordinates; with `size`, for
      at most that many, and nothing is read back from the device. The indices may be on the CPU.
    dynamic_size: {parameter: size, count: count_masked}
    from_host: [indices]
    module: indexing.coordinates
    infer: infer_put
    skus:
      - {backend: kernel, planner: plan_put, in_place: input, deterministic: false}
      - {backend: [numpy, kernel], planner: plan_put, in_place: input}
    gradient: put_gradient
    autocast: {cuda: widest}
    reference: torch.index_put
    departures: ["`indices` holds one mask at most, and no uint8."]
    samples:
      - t(9, 7, 8), [index(18, 5, 1) - 9, index(7, 6)], t(5, 6, 8), True
      - t(9, 7, 8), [torch.randperm(9)[:4].int()], t(1, 8)
      - t(9, 7, 8), [t(9, 7, dtype=torch.bool)], t()
      - t(4, 5, 3), [torch.tensor([1, -1]), torch.arange(5) % 3 == 0], t(2, 3)
      - t(4, 5), [torch.tensor(2), torch.tensor(-1)], t()

  gather_nd:
    signature: "input: Tensor, index: Tensor"
    doc: >
      Each vector of M coordinates on the last axis of `index` addresses the input's first M axes;
      the other axes are copied. A negative coordinate counts from the end. `index` may be on the CPU.
    from_host: [index]
    module: indexing.coordinates
    infer: infer_gather
    skus: [{backend: [numpy, kernel], planner: plan_gather}]
    gradient: gather_gradient
    batch: "index: ... _"
    reference: input[index.long().unbind(-1)]
    samples:
      - t(9, 7, 8), index(14, 5, 6, 2) - 7
      - t(4, 5, 6), index(4, 30, 3).int()
      - t(4, 5), index(4, 1)

  masked_fill:
    signature: "input: Tensor, mask: Tensor, value: Operand"
    doc: The input, with a number or a 0-d tensor's value where the mask is set.
    promotes: [input]
    infer: indexing.masks:infer_fill
    formula: cast(value) if mask else input
    gradient: {input: cast(0) if mask else grad, value: grad if mask else cast(0)}
    reference: torch.masked_fill
    samples: ["t(7, 149), t(7, 149, dtype=torch.bool), 3", "t(7, 16), t(16, dtype=torch.bool), t()"]

  masked_scatter:
    signature: "input: Tensor, mask: Tensor, source: Tensor"
    doc: >
      The input, with the elements of `source` in turn where the mask is set; the input and the mask
      broadcast. Nothing is read back from the device.
    module: indexing.masks
    infer: infer_scatter
    skus: [{backend: [numpy, kernel], planner: plan_scatter, in_place: input, bit_stable: true}]
    gradient: scatter_gradient
    reference: torch.masked_scatter
    samples: ["t(7, 149), t(7, 149, dtype=torch.bool), t(9, 149)", "t(4), t(3, 1, dtype=torch.bool), t(4, 3).T"]

  masked_select:
    signature: "input: Tensor, mask: Tensor, *, size: int = None, fill_value: Scalar = 0"
    doc: >
      A vector of the elements where the mask is set; the two broadcast. With `size`, it has that
      length, cut off or padded with `fill_value`, and nothing is read back from the device.
    dynamic_size: {parameter: size, count: count_selected}
    module: indexing.compaction
    infer: infer_select
    skus:
      - {backend: numpy, function: select_on_host}
      - {backend: kernel, planner: plan_select, bit_stable: true}
    gradient: select_gradient
    scalar_gradients: [fill_value]
    reference: torch.masked_select
    samples: ["t(70, 131), t(70, 131, dtype=torch.bool)"]

  nonzero:
    signature: "input: Tensor, *, as_tuple: bool = False, size: int = None, fill_value: int = 0"
    doc: >
      The coordinates of the elements that are not zero, a row each. With `size`, there are that
      many rows, cut off or padded with `fill_value`, and nothing is read back from the device.
    <<: &nonzero
      dynamic_size: {parameter: size, count: count_nonzero}
      module: indexing.compaction
      infer: infer_nonzero
      skus:
        - {backend: numpy, function: nonzero_on_host}
        - {backend: kernel, planner: plan_nonzero, bit_stable: true}
    reference: torch.nonzero
    samples: ["t(70, 9, 31) * (index(3, 70, 9, 31) == 0).to(dtype)"]

  argwhere:
    signature: "input: Tensor, *, size: int = None, fill_value: int = 0"
    doc: "`nonzero`, by NumPy's name."
    <<: *nonzero
    reference: torch.argwhere
    samples: ["t(7, 9) * (index(3, 7, 9) == 0).to(dtype)"]

  one_hot:
    signature: "tensor: Tensor, num_classes: int = -1"
    doc: >
      For each index, an int64 row of zeros with a one at that index. With `num_classes` -1, the
      rows are as long as the greatest index needs, which is read back from the device.
    dtypes: [ints, uints]
    dynamic_size: {parameter: num_classes, count: count_classes, unknown: -1}
    module: indexing.masks
    infer: infer_one_hot
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_one_hot, strided_outputs: true, bit_stable: true}]
    batch: "..."
    reference: F.one_hot(tensor.long(), num_classes)
    opinfo: nn.functional.one_hot
    samples: ["index(12, 5, 9).to(dtype)", "index(7, 30).to(dtype), 9", "index(7).to(dtype), 7"]

  row_numbers:
    signature: "indices: Tensors, shape: ints, size: int"
    doc: The row-major position that each tuple of indices names among the leading axes of `shape`.
    serves: [index_put, gather_nd]
    from_host: [indices]
    dtypes: [int64]
    dtype_from: output
    module: indexing.coordinates
    infer: infer_rows
    skus: [{backend: [numpy, kernel], planner: plan_rows, bit_stable: true}]
    batch: {when: not size, axes: "indices: ...", broadcasts: true}
    fuses: recomputed

  take_rows:
    signature: "table: Tensor, rows: Tensor, reported: bool = False"
    doc: table[rows], with zeros for a row number that is out of range, or NaN for a `reported` one.
    serves: [index_put, gather_nd, segment_sum]
    from_host: [rows]
    module: indexing.rows
    infer: infer_take
    skus: [{backend: [numpy, kernel], planner: plan_take, bit_stable: true}]
    gradient: second_order.adjoints:taken_rows
    batch: "rows: ...; table: _ c? *"

  put_rows:
    signature: "table: Tensor, rows: Tensor, source: Tensor, accumulate: bool, reported: bool = False"
    doc: A copy of the table with rows written or added, but for those that are out of range.
    serves: [index_put, gather_nd, masked_select]
    from_host: [rows]
    module: indexing.rows
    infer: infer_put
    skus:
      - {backend: kernel, planner: plan_put, in_place: table, deterministic: false}
      - {backend: [numpy, kernel], planner: plan_put, in_place: table}
    gradient: second_order.adjoints:put_rows
