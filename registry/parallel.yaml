version: 1
family: parallel
defaults:
  dtypes: [floats]
  collective: true
  gradient: composite
  opinfo: []
ops:
  column_parallel_linear:
    signature: "input: Tensor, weight: Tensor, bias: Tensor = None, *, group: Any = None"
    doc: >
      linear, where every rank of `group` holds the input and its own rows of the weight and the
      bias. Each gets all the output features, in the order of the ranks. `group` is a process group
      in PyTorch and a mesh axis in JAX; None is this rank alone.
    composite: parallel.linear:by_columns
    reference: F.linear(input, weight, bias)
    samples: ["t(3, 9, 16), t(24, 16), t(24)", "t(7), t(5, 7)"]

  row_parallel_linear:
    signature: "input: Tensor, weight: Tensor, bias: Tensor = None, *, group: Any = None"
    doc: >
      linear, where every rank of `group` holds its own features of the input, those columns of the
      weight, and the whole bias. Each gets the sum of the products, plus the bias once.
    composite: parallel.linear:by_rows
    reference: F.linear(input, weight, bias)
    samples: ["t(3, 9, 16), t(24, 16), t(24)", "t(7), t(5, 7)"]
    tolerances:
      - {dtypes: halves, ulps_of_largest: 1, reason: the product is rounded before it is sent}

  ring_attention:
    signature: >
      q: Tensor, k: Tensor, v: Tensor, causal: bool = False, *, scale: float = None,
      zigzag: bool = False, group: Any = None
    doc: >
      Attention on [batch, heads, length, size] over a sequence of which every rank of `group` holds
      an equal run. k and v may have fewer heads, and v another size. With `zigzag`, rank r of n
      holds chunks r and 2n - 1 - r of 2n instead, which spares causal attention a reordering.
    departures: ["On a GPU, head sizes are at most 256."]
    composite: parallel.ring:attention
    reference: F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)
    samples:
      - t(1, 4, 20, 16), t(1, 2, 20, 16), t(1, 2, 20, 16), True
      - t(2, 2, 5, 8), t(2, 2, 9, 8), t(2, 2, 9, 16), scale=0.5
    tolerances:
      - {dtypes: halves, ulps_of_largest: 1, reason: tensor cores take the weights rounded to 16 bits}
      - {dtypes: halves, gradient_only: true, ulps_of_largest: 2, reason: so too the scores' gradient}
