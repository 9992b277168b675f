version: 1
family: elementwise
defaults:
  signature: "input: Tensor"
  dtypes: [bool, ints, uints, floats]
  result: float
ops:
  i0:
    doc: &i0 The modified Bessel function of the first kind, of order 0.
    departures: &infinite At an infinity it is infinite, where PyTorch's is NaN.
    formula: bessel_i0(input)
    gradient: derived
    reference: torch.i0

  special_i1:
    doc: &i1 The modified Bessel function of the first kind, of order 1.
    departures: *infinite
    formula: bessel_i1(input)
    gradient: derived
    reference: torch.special.i1

  special_i0e:
    doc: exp(-|input|) * i0(input).
    formula: bessel_i0e(input)
    gradient: derived
    reference: torch.special.i0e

  special_i1e:
    doc: exp(-|input|) * special_i1(input).
    formula: bessel_i1e(input)
    gradient: derived
    reference: torch.special.i1e

  special_modified_bessel_i0:
    doc: *i0
    departures: *infinite
    formula: bessel_i0(input)
    reference: torch.special.modified_bessel_i0

  special_modified_bessel_i1:
    doc: *i1
    departures: *infinite
    formula: bessel_i1(input)
    reference: torch.special.modified_bessel_i1

  special_modified_bessel_k0:
    doc: The modified Bessel function of the second kind, of order 0.
    formula: bessel_k0(input)
    reference: torch.special.modified_bessel_k0
    domain: &positive {input: [0.05, 9]}

  special_modified_bessel_k1:
    doc: The modified Bessel function of the second kind, of order 1.
    formula: bessel_k1(input)
    reference: torch.special.modified_bessel_k1
    domain: *positive

  special_scaled_modified_bessel_k0:
    signature: "x: Tensor"
    doc: exp(x) * special_modified_bessel_k0(x).
    formula: bessel_k0e(x)
    reference: torch.special.scaled_modified_bessel_k0
    domain: {x: [0.05, 9]}

  special_scaled_modified_bessel_k1:
    signature: "x: Tensor"
    doc: exp(x) * special_modified_bessel_k1(x).
    formula: bessel_k1e(x)
    reference: torch.special.scaled_modified_bessel_k1
    domain: {x: [0.05, 9]}

  special_bessel_j0:
    doc: The Bessel function of the first kind, of order 0.
    formula: bessel_j0(input)
    reference: torch.special.bessel_j0
    tolerances: &rough_reference
      - dtypes: [float64]
        atol: 3.0e-6
        reason: PyTorch's float64 is up to 3e-6 from mpmath's value, to which a test holds ours.

  special_bessel_j1:
    doc: The Bessel function of the first kind, of order 1.
    formula: bessel_j1(input)
    reference: torch.special.bessel_j1

  special_bessel_y0:
    doc: The Bessel function of the second kind, of order 0.
    formula: bessel_y0(input)
    reference: torch.special.bessel_y0
    domain: *positive
    tolerances: *rough_reference

  special_bessel_y1:
    doc: The Bessel function of the second kind, of order 1.
    formula: bessel_y1(input)
    reference: torch.special.bessel_y1
    domain: *positive
    tolerances: *rough_reference

  special_spherical_bessel_j0:
    signature: "x: Tensor"
    doc: sin(x) / x, which is 1 at 0 and 0 at an infinity.
    formula: 1 if x == 0 else 0 if isinf(x) else sin(x) / x
    reference: torch.special.spherical_bessel_j0

  special_airy_ai:
    signature: "x: Tensor"
    doc: Airy's function Ai. An infinity gives NaN.
    formula: nan if isinf(x) else airy_ai(x)
    reference: torch.special.airy_ai
    tolerances: *rough_reference
