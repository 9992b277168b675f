version: 1
family: elementwise
defaults:
  signature: "input: Operand, other: Operand"
  dtypes: [bool, ints, uints]
ops:
  bitwise_and:
    doc: input & other.
    formula: input & other
    reference: torch.bitwise_and

  bitwise_or:
    doc: input | other.
    formula: input | other
    reference: torch.bitwise_or

  bitwise_xor:
    doc: input ^ other.
    formula: input ^ other
    reference: torch.bitwise_xor

  bitwise_not:
    signature: "input: Tensor"
    doc: ~input.
    formula: not input if kind == 'bool' else ~input
    reference: torch.bitwise_not

  bitwise_left_shift:
    doc: input << other. A negative count, or one of the width or more, gives 0.
    dtypes: [ints, uints]
    formula: shift_left(input, other)
    reference: torch.bitwise_left_shift

  bitwise_right_shift:
    doc: input >> other. A negative count, or one of the width or more, leaves only the sign.
    dtypes: [ints, uints]
    formula: shift_right(input, other)
    reference: torch.bitwise_right_shift

  shift_right_logical:
    signature: "x: Operand, y: Operand"
    doc: x >> y, with zeros shifted in. A negative count, or one of the width or more, gives 0.
    dtypes: [ints, uints]
    formula: shift_right_logical(x, y)
    reference: references.elementwise.shift_right_logical
    upcast: false

  population_count:
    signature: "x: Tensor"
    doc: The number of set bits.
    dtypes: [ints, uints]
    formula: population_count(x)
    reference: references.elementwise.population_count
    upcast: false

  clz:
    signature: "x: Tensor"
    doc: The number of leading zero bits.
    dtypes: [ints, uints]
    formula: clz(x)
    reference: references.elementwise.clz
    upcast: false

  pack_bits:
    signature: "x: Tensor, bits: int"
    doc: >
      Packs the low 1 or 4 bits of each integer into uint8 along the last axis, the first in the low
      bits. Zeros fill a row's last byte.
    module: map.packing
    infer: infer_pack
    skus: [{backend: [numpy, kernel], planner: plan_pack, strided_outputs: true, bit_stable: true}]
    batch: "... _"
    reference: references.elementwise.pack_bits
    samples:
      - t(5, 64), 4
      - t(3, 128, dtype=torch.bool), 1
      - t(2, 3, 37, dtype=torch.int8), 1
      - t(4, 38, dtype=torch.int8), 4
      - t(7), 4

  unpack_bits:
    signature: "x: Tensor, bits: int, signed: bool = False, *, count: int = None"
    doc: >
      The inverse of pack_bits, as uint8, or as int8 in two's complement if signed. count keeps only
      so many of a row's integers.
    dtypes: [uint8]
    module: map.packing
    infer: infer_unpack
    skus: [{backend: [numpy, kernel], planner: plan_unpack, strided_outputs: true, bit_stable: true}]
    batch: "... _"
    reference: references.elementwise.unpack_bits
    samples:
      - t(5, 64, domain=(0, 255)), 4, True
      - t(5, 64, domain=(0, 255)), 4
      - t(3, 19, domain=(0, 255)), 1
      - t(3, 19, domain=(0, 255)), 1, True, count=131
