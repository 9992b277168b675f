version: 1
family: attention
defaults:
  dtypes: [halves, float32]
  module: attention.decode
  skus: [{backend: [numpy, kernel], planner: plan}]
  composite: composite
  gradient: composite
  opinfo: []
  tolerances:
    - {dtypes: halves, ulps_of_largest: 1, reason: tensor cores take the weights rounded to 16 bits}
ops:
  decode_attention:
    signature: >
      q: Tensor, k: Tensor, v: Tensor, lengths: Tensor = None, scale: float = None, *,
      window: int = -1, softcap: float = 0.0, k_scale: Scalar = 1.0, v_scale: Scalar = 1.0,
      sinks: Tensor = None
    doc: >
      One query a sequence, [batch, heads, size], attends to the first `lengths` keys of a cache
      [batch, key heads, capacity, size]; to the last of them and the `window` before it, if that is
      not -1. For speculation `q` may be [batch, tokens, heads, size], as the output then is: the
      tokens stand at the last of the keys, and each sees up to its own. A score is
      softcap * tanh(s / softcap). `sinks`, [heads], are one more score for each query, neither
      scaled nor capped, whose value is zero. The cache may be e4m3 or e5m2, and is multiplied by
      `k_scale` and `v_scale`. A query that sees no key gives zeros. Lengths are read on the device,
      so a captured graph serves a growing batch. How a sequence is split, and so its last bits,
      depends on the others' lengths unless the preference is `batch_invariant`.
    traits: {cache: [k, v], scales: [k_scale, v_scale]}
    scalar_gradients: [k_scale, v_scale]
    batch: "q k v lengths: n *"
    reference: references.attention_decode.decode_attention
    samples:
      - t(3, 8, 64), t(3, 2, 150, 64), t(3, 2, 150, 64), torch.tensor([150, 0, 37])
      - t(1, 20, 10), t(1, 1, 300, 10), t(1, 1, 300, 6), None, -0.3, window=200, softcap=2.0
      - t(2, 2, 8), t(2, 2, 0, 8), t(2, 2, 0, 8)
      - t(3, 4, 6, 16), t(3, 2, 70, 16), t(3, 2, 70, 16), torch.tensor([66, 0, 2]), sinks=t(6)
      - t(2, 3, 2, 8), t(2, 1, 9, 8), t(2, 1, 9, 8), window=2, softcap=2.0
      - t(2, 0, 2, 8), t(2, 1, 9, 8), t(2, 1, 9, 8)

  paged_decode_attention:
    signature: >
      q: Tensor, k_pages: Tensor, v_pages: Tensor, page_table: Tensor, lengths: Tensor,
      scale: float = None, *, window: int = -1, softcap: float = 0.0, k_scale: Scalar = 1.0,
      v_scale: Scalar = 1.0, sinks: Tensor = None
    doc: >
      decode_attention to pages [pages, page size, key heads, size]. Sequence b has lengths[b] keys
      in the pages page_table[b]; entries that hold no key that it sees are not read.
    traits: {cache: [k_pages, v_pages], scales: [k_scale, v_scale]}
    scalar_gradients: [k_scale, v_scale]
    batch: "q page_table lengths: n *"
    reference: references.attention_decode.paged_decode_attention
    sampler: references.attention_decode.paged_samples

  mla_decode_attention:
    signature: >
      q: Tensor, kv_pages: Tensor, page_table: Tensor, lengths: Tensor, scale: float = None, *,
      latent_size: int = 512, window: int = -1, softcap: float = 0.0, kv_scale: Scalar = 1.0, sinks: Tensor = None
    doc: >
      paged_decode_attention for multi-head latent attention. All heads share one vector a token, in
      pages [pages, page size, size]: all of it is the key, and its first `latent_size` elements are
      the value. `q` has the key's up-projection absorbed, so pass the model's own `scale`; the
      default is 1 / sqrt(size).
    traits: {cache: [kv_pages, kv_pages], scales: [kv_scale, kv_scale]}
    scalar_gradients: [kv_scale]
    batch: "q page_table lengths: n *"
    reference: references.attention_decode.mla_decode_attention
    samples:
      - t(2, 5, 576), t(12, 8, 576), torch.randperm(12).view(2, 6).int(), torch.tensor([45, 3]).int()
      - t(1, 40, 24), t(30, 5, 24), torch.randperm(30)[None], torch.tensor([149]), 0.2, latent_size=16
      - >
        t(2, 2, 20, 576), t(12, 16, 576), torch.randperm(12).view(2, 6).int(),
        torch.tensor([90, 1]).int(), sinks=t(20)
