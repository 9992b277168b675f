version: 1
family: elementwise
defaults:
  signature: "x: Operand, n: Operand"
  dtypes: [bool, ints, uints, floats]
  result: float
  departures: A degree above 2^20 gives NaN, but for Chebyshev's polynomials on their interval.
  constants: n
  domain: {x: [-1, 1], n: [0, 20]}
  tolerances:
    - dtypes: [float32]
      rtol: 1.0e-5
      atol: 5.0e-5
      reason: Each step of the recurrence rounds, and the slope that carries that on grows as n^2.
ops:
  special_chebyshev_polynomial_t:
    doc: Chebyshev's polynomial of the first kind, of degree trunc(n). A negative one gives 0.
    formula: chebyshev(x, n, 0)
    reference: torch.special.chebyshev_polynomial_t

  special_chebyshev_polynomial_u:
    doc: Chebyshev's polynomial of the second kind, of degree trunc(n). A negative one gives 0.
    formula: chebyshev(x, n, x)
    reference: torch.special.chebyshev_polynomial_u

  special_chebyshev_polynomial_v:
    doc: Chebyshev's polynomial of the third kind, of degree trunc(n). A negative one gives 0.
    formula: chebyshev(x, n, x - 1)
    reference: torch.special.chebyshev_polynomial_v

  special_chebyshev_polynomial_w:
    doc: Chebyshev's polynomial of the fourth kind, of degree trunc(n). A negative one gives 0.
    formula: chebyshev(x, n, x + 1)
    reference: torch.special.chebyshev_polynomial_w

  special_shifted_chebyshev_polynomial_t:
    doc: special_chebyshev_polynomial_t at 2 * x - 1.
    formula: special_chebyshev_polynomial_t(2 * x - 1, n)
    reference: torch.special.shifted_chebyshev_polynomial_t
    domain: &shifted {x: [0, 1], n: [0, 20]}

  special_shifted_chebyshev_polynomial_u:
    doc: special_chebyshev_polynomial_u at 2 * x - 1.
    formula: special_chebyshev_polynomial_u(2 * x - 1, n)
    reference: torch.special.shifted_chebyshev_polynomial_u
    domain: *shifted

  special_shifted_chebyshev_polynomial_v:
    doc: special_chebyshev_polynomial_v at 2 * x - 1.
    formula: special_chebyshev_polynomial_v(2 * x - 1, n)
    reference: torch.special.shifted_chebyshev_polynomial_v
    domain: *shifted

  special_shifted_chebyshev_polynomial_w:
    doc: special_chebyshev_polynomial_w at 2 * x - 1.
    formula: special_chebyshev_polynomial_w(2 * x - 1, n)
    reference: torch.special.shifted_chebyshev_polynomial_w
    domain: *shifted

  special_hermite_polynomial_h:
    doc: The physicists' Hermite polynomial, of degree trunc(n). A negative one gives 0.
    formula: recurrence(n, 2 * x, 2 * x, 0, 0, 2, 0)
    reference: torch.special.hermite_polynomial_h
    domain: &low {x: [-1, 1], n: [0, 6]}

  special_hermite_polynomial_he:
    doc: The probabilists' Hermite polynomial, of degree trunc(n). A negative one gives 0.
    formula: recurrence(n, x, x, 0, 0, 1, 0)
    reference: torch.special.hermite_polynomial_he
    domain: *low

  special_laguerre_polynomial_l:
    doc: Laguerre's polynomial, of degree trunc(n). A negative one gives 0.
    formula: recurrence(n, 1 - x, 1 - x, 2, 0, 1, 1)
    reference: torch.special.laguerre_polynomial_l

  special_legendre_polynomial_p:
    doc: Legendre's polynomial, of degree trunc(n). A negative one gives 0.
    formula: recurrence(n, x, x, 2 * x, 0, 1, 1)
    reference: torch.special.legendre_polynomial_p
