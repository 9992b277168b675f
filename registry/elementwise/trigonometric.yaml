version: 1
family: elementwise
defaults:
  signature: "input: Tensor"
  dtypes: [bool, ints, floats, complex]
  result: float
ops:
  sin:
    doc: The sine.
    formula: sin(input)
    gradient: derived
    reference: torch.sin

  cos:
    doc: The cosine.
    formula: cos(input)
    gradient: derived
    reference: torch.cos

  tan:
    doc: The tangent.
    formula: tan(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.tan

  asin:
    doc: The inverse sine.
    formula: asin(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.asin
    domain: {input: [-0.98, 0.98]}

  acos:
    doc: The inverse cosine.
    formula: acos(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.acos
    domain: {input: [-0.98, 0.98]}

  atan:
    doc: The inverse tangent.
    formula: atan(input)
    gradient: derived
    reference: torch.atan

  atan2:
    signature: "input: Tensor, other: Tensor"
    doc: The angle of the point (other, input), in [-pi, pi].
    dtypes: [bool, ints, floats]
    formula: atan2(input, other)
    gradient: derived
    reference: torch.atan2

  sinh:
    doc: The hyperbolic sine.
    formula: sinh(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.sinh

  cosh:
    doc: The hyperbolic cosine.
    formula: cosh(input)
    gradient: derived
    autocast: {cuda: float32}
    reference: torch.cosh

  tanh:
    doc: The hyperbolic tangent.
    formula: tanh(input)
    gradient: {input: grad * conj(1 - tanh(input) ** 2)}
    reference: torch.tanh

  asinh:
    doc: The inverse hyperbolic sine.
    formula: asinh(input)
    gradient: derived
    reference: torch.asinh

  acosh:
    doc: The inverse hyperbolic cosine.
    formula: acosh(input)
    gradient: derived
    reference: torch.acosh
    domain: {input: [1.05, 9]}

  atanh:
    doc: The inverse hyperbolic tangent.
    formula: atanh(input)
    gradient: derived
    reference: torch.atanh
    domain: {input: [-0.98, 0.98]}

  sinc:
    doc: sin(pi * input) / (pi * input), and 1 at 0.
    formula: >-
      1 if input == 0 else (sin(pi * input) if kind == 'complex' else sinpi(input)) / (pi * input)
    gradient:
      input: |
        t = pi * input
        s = t * t  # near 0 the difference cancels, and its Taylor series stands in
        rest = 1 - s * (1 / 54) * (1 - s * (1 / 88) * (1 - s * (1 / 130) * (1 - s * (1 / 180))))
        series = t * (-pi / 3) * (1 - s * (1 / 10) * (1 - s * (1 / 28) * rest))
        cosine = cos(t) if kind == 'complex' else cospi(input)
        grad * conj(series if abs(t) < 0.5 else (cosine - sinc(input)) / input)
    reference: torch.sinc
    tolerances:
      - dtypes: [complex64]
        rtol: 4.0e-6
        reason: The rounding of pi times the imaginary part is that of an exponent.

  deg2rad:
    doc: From degrees to radians.
    dtypes: [bool, ints, floats]
    formula: input * (pi / 180)
    gradient: derived
    reference: torch.deg2rad

  rad2deg:
    doc: From radians to degrees.
    dtypes: [bool, ints, floats]
    formula: input * (180 / pi)
    gradient: derived
    reference: torch.rad2deg
