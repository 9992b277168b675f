version: 1
family: programs
defaults:
  dtypes: [all]
  dtype_from: output
  serves: [mul]
ops:
  apply_formula:
    signature: "formula: str, operands: Operands, row: ints, dtypes: Any, lacking: Any, name: str"
    doc: >
      Evaluates nodes, whose reductions run along `row`. Each result has one of `dtypes`, and length
      1 on the axes that it is `lacking`. Its kernels go by `name`, unless that is empty.
    module: map.applied
    fuses: recomputed
    skus:
      - {backend: [numpy, kernel], planner: plan, strided_outputs: true, bit_stable: true}
    gradient: gradient
    batch:
      - {when: not row, broadcasts: true, totals: sum}
      - {along: row, broadcasts: true, totals: sum}

  fused:
    signature: "program: str, operands: Operands, sizes: ints, device: device"
    doc: Runs a program of other ops as one plan. It is what a fused function calls.
    saved: [kept]
    module: baracuda_core.planning.fused
    infer: infer
    composite: composite
    fuses: recomputed
    gradient: gradient
    saved_gradient: gradient
    keeps: keeps

  lowered:
    signature: "program: str, operands: Operands, sizes: ints, device: device"
    doc: >
      As `fused`, for a graph that a framework has differentiated already. A value that is stored in
      16 bits is read back so, as the framework's own ops would read it.
    saved: [kept]
    module: baracuda_core.planning.fused
    infer: infer
    composite: composite
    fuses: recomputed
