version: 1
name: my_ada_norm
doc: Normalises each row, then scales and shifts it.
signature: "x: T[..., n], scale: T[n], shift: T[n], eps: float = 1e-6"
outputs: "y: T[..., n]"
dtypes: [floats]
reference: |
  centred = x - mean(x, -1, keepdim=True)
  variance = mean(centred * centred, -1, keepdim=True)
  centred * rsqrt(variance + eps) * (1 + scale) + shift
