version: 1
family: gemm
defaults:
  dtypes: [ints, uints, floats, complex]
  module: gemm.contractions
ops:
  einsum:
    signature: "equation: str, *operands: Tensors"
    doc: >
      Sums of products along the axes that `equation` names. Three or more operands are multiplied
      in the order that opt_einsum finds.
    module: gemm.einsum
    skus:
      - {planner: plan, <<: &tf32 {backend: cublaslt, dtypes: [float32, complex64], math: tf32}}
      - {planner: plan, <<: &sliced {backend: cublaslt, dtypes: [float64, complex128], math: emulated}}
      - {planner: plan, <<: &ieee {backend: cublaslt, dtypes: [floats, complex]}}
      - {planner: plan, <<: &wrapping {backend: kernel, dtypes: [ints, uints]}}
      - {planner: plan, backend: numpy}
    gradient: gradient
    keeps: keeps
    composite: batched:einsum
    batch: {function: "batched:einsum_axes", broadcasts: true, totals: sum}
    autocast: lower
    reference: torch.einsum
    opinfo_call: "args[1], args[0]"
    departures:
      - The equation is a string, never sublists.
      - The result is never a view.
      - As in NumPy, a sum of integers keeps their dtype.
    samples:
      - "'bqhd,bkhd->bhqk', [t(2, 9, 3, 8), t(2, 7, 3, 8)]"
      - "'ij,jk,kl->li', [t(9, 2), t(2, 7), t(7, 3)]"
      - "'iij,jk', t(4, 4, 3), t(3, 5)"
      - "'...ij,...j->...i', [t(2, 1, 4, 3), t(5, 3)]"
      - "'ij,ij->', [t(4, 1), t(4, 5)]"
      - "'ia,jb->ji', [t(4, 2), t(5, 3)]"
      - "'ij,jk->ik', [t(4, 0), t(0, 5)]"
      - "'ii,,i->i', [t(4, 4), t(), t(4)]"
    skips:
      - when: not (dtype.is_floating_point or dtype.is_complex) and label != 'sample 0'
        reason: PyTorch widens an integer operand that it sums alone, and then cannot multiply it
    tolerances: &rounded_twice
      - &cancelling
        dtypes: [float32, complex64]
        ulps_of_largest: 4
        reason: a sum's rounding error follows the size of its terms, however they cancel
      - dtypes: [halves]
        ulps_of_largest: 1
        reason: as in PyTorch's unfused steps, a term is rounded to 16 bits before it is used

  contract:
    signature: "operands: Tensors, labels: Any, shape: ints, dtype: dtype = None, ieee: bool = False"
    doc: >
      einsum on numbered labels, where the result may repeat a label or add one. Two operands may give
      the `dtype` of their sums. `ieee` rules TF32 out.
    serves: [einsum, tensordot, dot_general]
    module: gemm.einsum
    infer: infer_contraction
    skus:
      - {planner: plan_contraction, <<: *tf32}
      - {planner: plan_contraction, <<: *sliced}
      - {planner: plan_contraction, <<: *ieee}
      - {planner: plan_contraction, <<: *wrapping}
      - {planner: plan_contraction, backend: numpy}
    gradient: contraction_gradient
    keeps: keeps
    composite: batched:contraction
    batch: {function: "batched:contraction_axes", broadcasts: true, totals: sum}

  tensordot:
    signature: "a: Tensor, b: Tensor, dims: Any = 2"
    doc: >
      The sums of products over the last `dims` axes of `a` and the first of `b`, or over the axes in
      two lists.
    composite: tensordot
    fuses: saved
    gradient: composite
    autocast: {cpu: lower, cuda: widest}
    reference: torch.tensordot
    departures: ["`dims` is never a tensor."]
    samples: ["t(9, 3, 4), t(4, 3, 8), ([1, -1], [1, 0])", "t(3, 2), t(4), 0", "t(2, 0), t(0, 3), 1"]
    tolerances: *rounded_twice

  inner:
    signature: "input: Tensor, other: Tensor"
    doc: The sums of products over the last axes. A 0-d tensor just multiplies.
    composite: inner
    fuses: saved
    gradient: composite
    autocast: {cpu: lower, cuda: widest}
    reference: torch.inner
    samples: ["t(2, 5, 7), t(9, 7)"]
    tolerances: *rounded_twice

  dot_general:
    signature: >
      lhs: Tensor, rhs: Tensor, dimension_numbers: Any, precision: Any = None,
      preferred_element_type: dtype = None
    doc: >
      Sums of products, for `dimension_numbers` ((lhs_contracting, rhs_contracting), (lhs_batch,
      rhs_batch)). The result has the batch axes, then the others of `lhs`, then those of `rhs`.
      The precision 'highest' rules TF32 out, where the preference allows it.
    composite: dot_general
    fuses: saved
    gradient: composite
    dtypes: [bool, ints, uints, floats, complex]
    autocast: lower
    reference: references.gemm.dot_general
    departures: ["A precision is one of JAX's three levels, never a DotAlgorithm. There is no `out_sharding`."]
    samples:
      - "t(9, 3, 5), t(5, 8, 3), (((2,), (0,)), ((1,), (2,)))"
      - "t(2, 3, 4, 5), t(5, 3, 2), (((3,), (0,)), ((1, 0), (1, 2))), 'highest'"
      - "t(3), t(4, 2), (((), ()), ((), ()))"
      - "t(4, 0), t(0, 3), (((1,), (0,)), ((), ()))"
    tolerances: *rounded_twice

  bilinear:
    signature: "input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor = None"
    doc: input1 @ weight[o] @ input2 + bias[o], for each output feature o.
    composite: bilinear
    fuses: saved
    gradient: composite
    dtypes: [floats]
    autocast: {cuda: widest}
    reference: torch.nn.functional.bilinear
    samples: ["t(2, 9, 5), t(2, 9, 4), t(7, 5, 4), t(7)"]
    tolerances: *rounded_twice

  linalg_multi_dot:
    signature: "tensors: Tensors"
    doc: >
      The product of two or more matrices, in the order that has the fewest terms. The first and the
      last may be vectors.
    composite: multi_dot
    fuses: saved
    gradient: composite
    autocast: lower
    reference: torch.linalg.multi_dot
    samples: ["[t(9, 2), t(2, 7), t(7, 3)]", "[t(4), t(4, 5), t(5, 3), t(3)]"]
    tolerances: *rounded_twice
