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
