version: 1
name: my_squash
doc: Scales each row to the length q / (1 + q), where q is its squared length.
signature: "x: T[..., n], eps: float = 1e-6"
outputs: "y: T[..., n]"
dtypes: [floats]
source: squash.cu
forward:
  kernel: squash<T>
  grid: batch
  block: 128
  arguments: [y, x, n, eps]
backward:
  kernel: squash_backward<T>
  grid: batch
  block: 128
  arguments: [grad_x, grad_y, x, n, eps]
reference: |
  q = sum(x * x, -1, keepdim=True)
  x * q / ((1 + q) * sqrt(q + eps))
samples:
  - {batch: 5, n: 37}
  - {batch: 3, n: 1100, eps: 1e-2}
  - {batch: 2, n: 1}
