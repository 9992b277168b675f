version: 1
family: elementwise
ops:
  add:
    signature: "input: Operand, other: Operand, *, alpha: Scalar = 1"
    doc: input + alpha * other.
    dtypes: [bool, ints, uints, floats, complex]
    formula: input + alpha * other
    gradient: {input: grad, other: grad * conj(alpha)}
    reference: torch.add

  mul:
    signature: "input: Operand, other: Operand"
    doc: input * other.
    dtypes: [bool, ints, uints, floats, complex]
    formula: input * other
    gradient: {input: grad * conj(other), other: grad * conj(input)}
    reference: torch.mul

  silu_mul:
    signature: "a: Tensor, b: Tensor"
    doc: silu(a) * b, the gate of a SwiGLU layer.
    dtypes: [floats]
    formula: a * sigmoid(a) * b
    gradient:
      a: s = sigmoid(a); grad * b * s * (1 + a * (1 - s))
      b: s = sigmoid(a); grad * a * s
    reference: F.silu(a) * b

  conj_physical:
    signature: "input: Tensor"
    doc: The complex conjugate.
    dtypes: [bool, ints, floats, complex]
    formula: conj(input)
    gradient: {input: conj(grad)}
    reference: torch.conj_physical

  astype:
    signature: "input: Tensor, dtype: dtype"
    doc: A copy in another dtype, rounded to nearest even. e4m3 saturates at 448.
    dtypes: [all]
    module: map.copies
    infer: infer_astype
    skus:
      - {backend: [numpy, kernel], planner: plan, strided_outputs: true, in_place: input, bit_stable: true}
    gradient: gradient
    reference: input.to(dtype)
    sampler: references.elementwise.astype_samples

  apply_formula:
    signature: "formula: str, names: Any, operands: Operands, dtypes: Any, statics: Any"
    doc: Evaluates a formula in one kernel. It is what ops.map calls.
    serves: [mul]
    dtypes: [all]
    dtype_from: output
    module: map.entry
    infer: infer_applied
    skus:
      - {backend: [numpy, kernel], planner: plan_applied, strided_outputs: true, bit_stable: true}
