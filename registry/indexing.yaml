version: 1
family: indexing
ops:
  nonzero:
    signature: "input: Tensor, *, as_tuple: bool = False, size: int = None, fill_value: int = 0"
    doc: >
      The coordinates of the elements that are not zero, a row each. With `size`, there are that
      many rows, cut off or padded with `fill_value`, and nothing is read back from the device.
    dtypes: [bool, ints, floats, complex]
    dynamic_size: {parameter: size, count: count}
    module: indexing.nonzero
    skus:
      - {backend: numpy, function: on_host}
      - {backend: kernel, planner: plan, bit_stable: true}
    reference: torch.nonzero
    samples: ["t(70, 9, 31) * (index(3, 70, 9, 31) == 0)"]
