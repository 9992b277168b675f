version: 1
family: sort
defaults:
  module: sort.keyed
  dtypes: [bool, ints, uints, floats, complex]
ops:
  lexsort:
    signature: "keys: Tensors | Tensor, axis: int = -1"
    doc: >
      The indices of a stable sort along an axis by the last key, then by the one before it, and so
      on. `keys` is a list of tensors of one shape, or their stack. NaN is greatest, and complex
      numbers ascend by their real parts, then their imaginary ones.
    composite: lexsort
    reference: references.sort.lexsort
    samples:
      - "[t(3, 40), index(3, 3, 40).to(dtype)]"
      - index(3, 3, 20, 2).to(dtype), 0
      - "[index(3, 30), index(3, 30).to(dtype).log().sqrt()]"

  sort_key_val:
    signature: "keys: Tensor, values: Tensor, dimension: int = -1, is_stable: bool = True"
    doc: >
      The keys in order along an axis, as `lexsort` orders them, and the values in that same order.
      It is stable whatever `is_stable` says.
    outputs: [sorted_keys, sorted_values]
    saved: [order]
    composite: sort_key_val
    gradient: gradient
    batch: {along: dimension}
    reference: references.sort.sort_key_val
    samples: ["t(3, 40), t(3, 40)", "index(3, 20, 2), t(20, 2), 0", "t(9), index(9, 9)"]
