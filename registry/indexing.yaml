version: 1
family: indexing
defaults:
  dtypes: [bool, ints, floats, complex]
ops:
  gather:
    signature: "input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False"
    doc: For each element of `index`, the input's element at that position along `dim`.
    module: indexing.elements
    infer: infer_gather
    skus: [{backend: [numpy, kernel], planner: plan_gather, strided_outputs: true, bit_stable: true}]
    gradient: gather_gradient
    reference: torch.gather
    departures: ["`sparse_grad` is not offered."]
    samples:
      - t(9, 70), 1, index(70, 7, 300)
      - t(30, 16), 0, index(30, 50, 1).int().expand(50, 16)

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
    reference: torch.scatter_add
    samples:
      - t(9, 70), 1, index(70, 7, 300), t(7, 300)
      - t(30, 16), 0, index(30, 50, 1).int().expand(50, 16), t(50, 16)

  index_select:
    signature: "input: Tensor, dim: int, index: Tensor"
    doc: The slices across `dim` that a vector of indices names.
    module: indexing.slices
    infer: infer_select
    skus: [{backend: [numpy, kernel], planner: plan_select, strided_outputs: true, bit_stable: true}]
    gradient: select_gradient
    reference: torch.index_select
    samples: ["t(30, 48), 0, index(30, 70)", "t(3, 9, 6), 1, index(9, 20).int()", "t(40, 9), -1, index(9, 70)"]

  index_add:
    signature: "input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1"
    doc: A copy of the input to which alpha times each slice of `source` is added at its index.
    module: indexing.slices
    infer: infer_add
    skus:
      - {backend: kernel, planner: plan_add, in_place: input, deterministic: false}
      - {backend: [numpy, kernel], planner: plan_add, in_place: input}
    gradient: add_gradient
    reference: torch.index_add
    samples:
      - t(30, 48), 0, index(30, 70), t(70, 48)
      - t(3, 9, 6), 1, index(9, 20).int(), t(3, 20, 6), alpha=2

  nonzero:
    signature: "input: Tensor, *, as_tuple: bool = False, size: int = None, fill_value: int = 0"
    doc: >
      The coordinates of the elements that are not zero, a row each. With `size`, there are that
      many rows, cut off or padded with `fill_value`, and nothing is read back from the device.
    dynamic_size: {parameter: size, count: count}
    module: indexing.nonzero
    skus:
      - {backend: numpy, function: on_host}
      - {backend: kernel, planner: plan, bit_stable: true}
    reference: torch.nonzero
    samples: ["t(70, 9, 31) * (index(3, 70, 9, 31) == 0)"]
