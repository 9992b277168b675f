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
    formula: conj(input)
    gradient: derived
    reference: torch.conj_physical
