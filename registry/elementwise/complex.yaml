version: 1
family: elementwise
defaults:
  signature: "input: Tensor"
  dtypes: [bool, ints, floats, complex]
ops:
  real:
    doc: The real part.
    departures: &copy The result is a copy, not a view.
    result: real
    formula: real(input)
    gradient: derived
    reference: torch.real

  imag:
    doc: The imaginary part.
    departures: *copy
    dtypes: [complex]
    result: real
    formula: imag(input)
    gradient: derived
    reference: torch.imag

  complex:
    signature: "real: Tensor, imag: Tensor"
    doc: The complex numbers with these parts.
    departures: There is no complex32, so 16-bit parts give complex64.
    dtypes: [floats]
    result: complex
    formula: complex(real, imag)
    gradient: derived
    reference: torch.complex(*(x.float() if x.itemsize == 2 else x for x in (real, imag)))
    opinfo: complex

  angle:
    doc: The argument, in [-pi, pi]. That of a real number is pi if it is negative, and otherwise 0.
    result: [float, real]
    formula: >-
      atan2(imag(input), real(input)) if kind == 'complex'
      else input if isnan(input) else pi if input < 0 else 0
    gradient: {input: 0 if kind != 'complex' or input == 0 else 1j * grad / conj(input)}
    reference: torch.angle

  conj_physical:
    doc: The complex conjugate.
    dtypes: [bool, ints, uints, floats, complex]
    formula: conj(input)
    gradient: derived
    reference: torch.conj_physical

  conj:
    doc: The complex conjugate. Of a real tensor it is the input itself.
    departures: That of a complex tensor is a copy, not a lazy view.
    dtypes: [bool, ints, uints, floats, complex]
    view: true
    module: map.copies
    infer: infer_conj
    skus: [{backend: [numpy, kernel], planner: plan_conj, strided_outputs: true, bit_stable: true}]
    gradient: conj_gradient
    batch: "..."
    reference: torch.conj
    samples: ["t(7, 149)", "t(5, 16, dtype=torch.complex64)"]

  sgn:
    doc: input / |input|, and 0 at 0. For real numbers it is sign.
    dtypes: [bool, ints, uints, floats, complex]
    formula: sign(input)
    gradient: derived
    reference: torch.sgn

  polar:
    signature: "abs: Tensor, angle: Tensor"
    doc: The complex numbers abs * exp(1j * angle).
    departures: Where abs is not positive its gradient is the true one, and not PyTorch's.
    dtypes: [float32, float64]
    result: complex
    formula: complex(abs * cos(angle), abs * sin(angle))
    gradient: derived
    reference: torch.polar
    domain: {abs: [0.05, 9]}
