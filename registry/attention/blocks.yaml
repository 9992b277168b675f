version: 1
family: attention
defaults:
  dtypes: [floats]
  skus: [{backend: [numpy, kernel], planner: plan}]
ops:
  merge_attention_states:
    signature: "parts: Tensors, lses: Tensors"
    doc: >
      (output, lse) of attention over all the keys, from those over each part of them. An lse is a
      natural logarithm, and lacks its part's last axis. A part whose lse is -inf is left out.
    outputs: [output, lse]
    module: attention.merge
    composite: composite
    gradient: composite
    batch: "parts: ... _; lses: ..."
    reference: references.attention_state.merge_attention_states
    samples:
      - "[t(5, 3, 16), t(5, 3, 16)], [t(5, 3) * 9, t(5, 3) * 9]"
      - "[*t(10, 2, 7)], [*t(10, 2)]"

  qkv_projection:
    signature: >
      x: Tensor, weight: Tensor | Tensors, num_heads: int, num_kv_heads: int = None,
      bias: Tensor | Tensors = None
    doc: >
      linear(x, weight, bias) for x [batch, tokens, features], where `weight` stacks the rows of q, k
      and v, split into three [batch, heads, tokens, head size]. `weight` and `bias` may each be a list
      of the three instead.
    outputs: [q, k, v]
    module: attention.projection
    gradient: gradient
    kept_for: {x: [weight], weight: [x]}
    batch: "x: n *"
    autocast: lower
    reference: references.attention_state.qkv_projection
    samples:
      - t(2, 5, 16), t(64, 16) / 4, 4, 2, t(64)
      - t(1, 3, 7), t(18, 7), 2
      - t(2, 5, 16), [t(32, 16) / 4, t(16, 16) / 4, t(16, 16) / 4], 4, 2, [t(32), t(16), t(16)]
      - t(1, 3, 7), [t(6, 7), t(6, 7), t(6, 7)], 2, None, t(18)

  hyper_connection:
    signature: >
      x: Tensor, pre: Tensor, post: Tensor, res: Tensor, weight: Tensor = None, eps: Scalar = 1e-06,
      iterations: int = 20
    doc: >
      Mixes up to 32 residual streams x [batch, n, features]: out_i = sum_j M_ij * x_j + 2 *
      sigmoid(post_i) * rms_norm(sum_j sigmoid(pre_j) * x_j, weight, eps). M is exp(res) after its
      columns, then its rows, were scaled to sum to 1, `iterations` times. pre and post are [n] and res
      is [n, n], each with or without a batch axis.
    module: attention.hyper_connection
    skus:
      - {backend: kernel, planner: plan_rows}
      - {backend: [numpy, kernel], planner: plan_in_passes}
    composite: composite
    gradient: composite
    scalar_gradients: [eps]
    batch: {axes: "x: n _ _; pre post: n? _; res: n? _ _", broadcasts: [pre, post, res]}
    reference: references.attention_state.hyper_connection
    samples:
      - t(9, 4, 64), t(9, 4), t(9, 4), t(9, 4, 4), t(64)
      - t(2, 3, 2048), t(3), t(3), t(3, 3)
      - t(3, 9, 5), t(9), t(3, 9), t(9, 9), None, torch.tensor(0.1), 2
