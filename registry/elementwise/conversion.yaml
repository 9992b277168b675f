version: 1
family: elementwise
ops:
  astype:
    signature: "input: Tensor, dtype: dtype"
    doc: A copy in another dtype, rounded to nearest even. e4m3 saturates at 448.
    dtypes: [all]
    module: map.copies
    infer: infer_astype
    skus:
      - {backend: [numpy, kernel], planner: plan, strided_outputs: true, in_place: input, bit_stable: true}
    fuses: recomputed
    gradient: gradient
    batch: "..."
    reference: input.to(dtype)
    sampler: references.elementwise.astype_samples

  bitcast_convert_type:
    signature: "operand: Tensor, new_dtype: dtype"
    doc: >
      The same bits in another dtype. A narrower one adds a last axis, with the low bits first, and
      a wider one takes such an axis away.
    dtypes: [ints, uints, floats, fp8]
    module: map.copies
    infer: infer_bitcast
    skus: [{backend: [numpy, kernel], planner: plan_bitcast, bit_stable: true}]
    constants: operand
    batch:
      - {when: new_dtype.itemsize <= operand.dtype.itemsize, axes: "..."}
      - {when: new_dtype.itemsize > operand.dtype.itemsize, axes: "... _"}
    reference: references.elementwise.bitcast_convert_type
    sampler: references.elementwise.bitcast_samples
    upcast: false

  snapshot:
    signature: "input: Tensor"
    doc: A copy that compiles no kernel for a dense tensor. It is what a pullback holds.
    serves: [mul]
    dtypes: [all]
    module: map.copies
    infer: infer_snapshot
    skus: [{backend: [numpy, kernel], planner: plan_snapshot, bit_stable: true}]

  stop_gradient:
    signature: "input: Tensor"
    doc: The input, as a constant of differentiation. It is how a fused function detaches.
    serves: [mul]
    dtypes: [all]
    formula: input
    constants: input
