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

  sub:
    signature: "input: Operand, other: Operand, *, alpha: Scalar = 1"
    doc: input - alpha * other.
    dtypes: [ints, uints, floats, complex]
    formula: input - alpha * other
    gradient: {input: grad, other: -grad * conj(alpha)}
    reference: torch.sub

  div:
    signature: "input: Operand, other: Operand, *, rounding_mode: str = None"
    doc: input / other.
    dtypes: [bool, ints, floats, complex]
    traits: {result: float}
    formula: input / other
    gradient: {input: grad / conj(other), other: -grad * conj(input / other / other)}
    reference: torch.div
    opinfo: div.no_rounding_mode

  neg:
    signature: "input: Tensor"
    doc: -input.
    dtypes: [ints, floats, complex]
    formula: -input
    gradient: {input: -grad}
    reference: torch.neg

  where:
    signature: "condition: Tensor, input: Operand, other: Operand"
    doc: input where the condition holds, and other elsewhere.
    dtypes: [bool, ints, uints, floats, complex]
    dtype_from: output
    traits: {promotes: [input, other]}
    formula: input if condition else other
    gradient: {input: grad if condition else cast(0), other: cast(0) if condition else grad}
    reference: torch.where
    opinfo_call: args[1], args[0], args[2]
    samples: ["t(7, 149, dtype=torch.bool), t(7, 149), t(7, 149)", "t(3, 1, dtype=torch.bool), t(16), 2"]

  real:
    signature: "input: Tensor"
    doc: The real part.
    dtypes: [bool, ints, floats, complex]
    traits: {result: real}
    formula: real(input)
    gradient: {input: grad}
    reference: torch.real

  imag:
    signature: "input: Tensor"
    doc: The imaginary part.
    dtypes: [complex]
    traits: {result: real}
    formula: imag(input)
    gradient: {input: "complex(0, grad)"}
    reference: torch.imag

  complex:
    signature: "real: Tensor, imag: Tensor"
    doc: The complex numbers with these parts.
    dtypes: [floats]
    traits: {result: complex}
    formula: complex(real, imag)
    gradient: {real: real(grad), imag: imag(grad)}
    reference: torch.complex(*(x.float() if x.itemsize == 2 else x for x in (real, imag)))
    opinfo: complex
    departures: There is no complex32, so 16-bit parts give complex64.
