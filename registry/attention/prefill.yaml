version: 1
family: attention
defaults:
  dtypes: [floats]
  module: attention.prefill
  skus: [{backend: [numpy, kernel], planner: plan}]
  opinfo: []
  departures: ["On a GPU, head sizes are at most 512."]
  tolerances:
    - {dtypes: halves, ulps_of_largest: 1, reason: tensor cores take the weights rounded to 16 bits}
    - {dtypes: halves, gradient_only: true, ulps_of_largest: 2, reason: so too the scores' gradient}
ops:
  scaled_dot_product_attention:
    signature: >
      query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor = None, dropout_p: float = 0.0,
      is_causal: bool = False, *, scale: float = None, enable_gqa: bool = False,
      generator: Generator = None
    doc: >
      softmax(query @ key.mT * scale + mask) @ value, with no score matrix in memory. A query that
      sees no key gives zeros.
    saved: [lse]
    stateful_if: dropout_p
    infer: infer_scaled
    skus: &dense
      - {backend: cudnn, planner: "attention.cudnn:plan", dtypes: [halves]}
      - {backend: [numpy, kernel], planner: plan}
    gradient: attention.backward:scaled_gradient
    saved_gradient: attention.backward:scaled_gradient
    batch: {axes: "query key value: ... _ _; attn_mask: ... _? _?", broadcasts: true}
    autocast: lower
    reference: references.attention_prefill.scaled_dot_product_attention
    opinfo: nn.functional.scaled_dot_product_attention
    tolerances:
      - {dtypes: halves, ulps_of_largest: 1, reason: tensor cores take the weights rounded to 16 bits}
      - {dtypes: halves, gradient_only: true, ulps_of_largest: 2, reason: so too the scores' gradient}
      - {dtypes: float32, ulps_of_largest: 512, reason: OpInfo's scores reach hundreds and exp magnifies their rounding}
      - {dtypes: float32, gradient_only: true, atol: 1e-4, reason: "where one weight is 1, dy.v - dy.y cancels at the size of v times k"}
    samples:
      - t(1, 4, 70, 40), t(1, 2, 75, 40), t(1, 2, 75, 24), is_causal=True, enable_gqa=True
      - t(2, 2, 5, 7), t(2, 1, 9, 7), t(2, 1, 9, 3), t(2, 1, 5, 9), scale=-0.3
      - t(2, 3, 2, 5, 8), t(3, 2, 9, 8), t(3, 2, 9, 8), t(3, 1, 5, 9)
      - t(5, 8), t(9, 8), t(9, 8), torch.arange(5)[:, None] > torch.arange(9)
      - t(1, 2, 5, 8), t(1, 2, 0, 8), t(1, 2, 0, 8)

  flash_attention:
    signature: >
      q: Tensor, k: Tensor, v: Tensor, causal: bool = False, *, scale: float = None,
      window: ints = (-1, -1), softcap: float = 0.0, alibi_slopes: Tensor = None,
      mask: Tensor = None, lengths: Tensor = None, dropout_p: float = 0.0,
      generator: Generator = None, sinks: Tensor = None
    doc: >
      Attention on [batch, heads, length, size], returning (output, lse), the natural log-sum-exp of
      the scores. k and v may have fewer heads, and v another size. The last query stands at the last
      of a sequence's `lengths` keys, and sees `window` = (left, right) keys around it. A score is
      softcap * tanh(s / softcap), less alibi_slopes[head] * distance, plus `mask`; a boolean mask
      says which keys are seen. A query that sees none gives zeros and -inf. `sinks`, [heads] or
      [batch, heads], is one more score for each query, with a value of zero; the lse includes it.
    outputs: [output, lse]
    stateful_if: dropout_p
    uncast: [alibi_slopes, sinks]
    skus: *dense
    gradient: attention.backward:gradient
    traits: {attends: [q, k, v]}
    batch:
      axes: "q k v: n h _ _; mask: n? h? _? _?; alibi_slopes sinks: n? h?; lengths: n"
      broadcasts: [mask, alibi_slopes, sinks]
    autocast: lower
    reference: references.attention_prefill.flash_attention
    canonical: references.attention_prefill.finite
    samples:
      - t(1, 4, 70, 32), t(1, 2, 90, 32), t(1, 2, 90, 32), True
      - t(2, 2, 20, 16), t(2, 2, 50, 16), t(2, 2, 50, 8), window=(9, 3), lengths=torch.tensor([50, 7])
      - t(1, 2, 9, 8), t(1, 1, 20, 8), t(1, 1, 20, 8), softcap=1.5, alibi_slopes=t(2).abs(), mask=t(9, 20)
      - t(1, 1, 9, 8), t(1, 1, 20, 8), t(1, 1, 20, 8), dropout_p=0.3
      - t(2, 4, 9, 8), t(2, 2, 7, 8), t(2, 2, 7, 8), True, sinks=t(4)

  flex_attention:
    signature: >
      q: Tensor, k: Tensor, v: Tensor, score_mod: Function = None, mask_mod: Function = None, *,
      scale: float = None, sinks: Tensor = None
    doc: >
      flash_attention in which query i of head h and batch entry b sees key j if mask_mod(b, h, i, j),
      and its scaled product becomes score_mod(score, b, h, i, j). The functions are traced into the
      kernel. They may use operators and pointwise ops, and index tensors that they close over, which
      get gradients. Tiles that the mask empties are skipped.
    outputs: [output, lse]
    module: attention.flex
    infer: infer
    skus: []
    functions:
      score_mod: {score: wide, b: int64, h: int64, i: int64, j: int64}
      mask_mod: {b: int64, h: int64, i: int64, j: int64}
    composite: composite
    gradient: composite
    autocast: lower
    uncast: sinks
    reference: references.attention_prefill.flex_attention
    canonical: references.attention_prefill.finite
    samples:
      - >
        t(2, 4, 40, 16), t(2, 2, 50, 16), t(2, 2, 50, 8),
        lambda score, b, h, i, j: score * (1 + b) - abs(i - j) * (h + 1) / 16,
        lambda b, h, i, j: (j <= i + 9) & ((i + j) % 5 != h)
      - t(1, 2, 9, 8), t(1, 1, 20, 8), t(1, 1, 20, 8), scale=0.3, sinks=t(2)

  flex_attention_traced:
    signature: >
      q: Tensor, k: Tensor, v: Tensor, mods: str, captured: Operands, integers: ints,
      scale: float | None, sinks: Tensor | None
    doc: flex_attention, whose mods are nodes over the pair, `captured` and `integers`.
    serves: [flex_attention]
    outputs: [output, lse]
    gradient: attention.backward:flex_gradient

  varlen_attn:
    signature: >
      query: Tensor, key: Tensor, value: Tensor, cu_seq_q: Tensor, cu_seq_k: Tensor | None,
      max_q: int, max_k: int, *, return_aux: Any = None, scale: float = None,
      window_size: ints = (-1, -1), enable_gqa: bool = False, seqused_k: Tensor = None,
      block_table: Tensor = None, num_splits: int = None, sinks: Tensor = None
    doc: >
      Attention within sequences that are packed as [tokens, heads, size], from the offsets in
      cu_seq_q and cu_seq_k. None may be longer than max_q and max_k. window_size=(-1, 0) is causal.
      return_aux=AuxRequest(lse=True), or (True,), adds the log-sum-exp as [tokens, heads]. Keys are
      never split, whatever num_splits is. `sinks` are flash_attention's.
    outputs: [output, lse]
    saved: [kept_lse]
    infer: infer_varlen
    gradient: attention.backward:gradient
    traits: {attends: [query, key, value]}
    batch: {when: block_table is None, axes: "query key value: _ h _; sinks: _? h?", broadcasts: sinks}
    autocast: lower
    uncast: sinks
    reference: references.attention_prefill.varlen_attn
    canonical: references.attention_prefill.finite
    samples:
      - >
        t(90, 2, 16), t(99, 2, 16), t(99, 2, 16), torch.tensor([0, 70, 70, 88]).int(),
        torch.tensor([0, 75, 78, 99]).int(), 70, 75, window_size=(-1, 0)
      - >
        t(9, 4, 8), t(12, 2, 8), t(12, 2, 8), torch.tensor([0, 4, 9]), torch.tensor([0, 6, 12]), 5, 6,
        enable_gqa=True, seqused_k=torch.tensor([3, 6]), return_aux=(True,), sinks=t(2, 4)

  attention_part:
    signature: "q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None"
    doc: >
      flash_attention, with each row's mass: the sum of exp(score - lse), which restores what the
      rounding of lse lost.
    serves: [ring_attention]
    outputs: [output, lse, mass]
    infer: infer_part
    skus:
      - {backend: cudnn, planner: "attention.cudnn:plan", dtypes: [halves]}
      - {backend: [numpy, kernel], planner: plan_part}
    gradient: attention.backward:gradient
    traits: {attends: [q, k, v]}
    constants: [mass]
    batch: "n h _ _"

  attention_backward:
    signature: >
      grad: Tensor, grad_lse: Tensor | None, output: Tensor, lse: Tensor, query: Tensor, key: Tensor,
      value: Tensor, options: Any, mask: Tensor | None, slopes: Tensor | None,
      query_offsets: Tensor | None, key_offsets: Tensor | None, key_lengths: Tensor | None,
      captured: Operands, sides: ints, *, mass: Tensor = None, generator: Tensor = None,
      sinks: Tensor = None
    doc: The gradients of prefill attention. `sides` are positions among the mask, the slopes and `captured`.
    serves:
      [scaled_dot_product_attention, flash_attention, flex_attention, varlen_attn, paged_attention,
       block_sparse_attention]
    outputs: [grad_query, grad_key, grad_value, grad_sides]
    module: attention.backward
    skus:
      - {backend: cudnn, planner: "attention.cudnn:plan_backward", dtypes: [halves], deterministic: false}
      - {backend: kernel, planner: plan, arch: sm_90a, dtypes: [halves], deterministic: false}
      - {backend: kernel, planner: plan_atomic, deterministic: false}
      - {backend: [numpy, kernel], planner: plan}
    composite: second_order.attention:backward
    gradient: composite
    constants: [mass]
    batch:
      # options[9] is Options.mods, which may read the batch entry and the head.
      when: query_offsets is None and generator is None and not options[9]
      axes: "query key value grad output lse grad_lse mass: n h *; mask: n? h? _? _?; slopes sinks: n? h?; key_lengths: n"
      broadcasts: [mask, slopes, sinks]
      totals: sum

  paged_attention:
    signature: >
      q: Tensor, query_offsets: Tensor, k_pages: Tensor, v_pages: Tensor, page_table: Tensor,
      lengths: Tensor, causal: bool = False, *, scale: float = None, window: ints = (-1, -1),
      softcap: float = 0.0, max_queries: int = None, sinks: Tensor = None, k_scale: Scalar = None,
      v_scale: Scalar = None
    doc: >
      flash_attention of packed queries [tokens, heads, size] to pages [pages, page size, key heads,
      size]. Sequence b has the queries from query_offsets[b], and lengths[b] keys in the pages
      page_table[b]. max_queries, which no sequence may exceed, saves launching idle blocks. The pages may
      be e4m3 or e5m2, and are multiplied by `k_scale` and `v_scale`.
    scalar_gradients: [k_scale, v_scale]
    outputs: [output, lse]
    gradient: attention.backward:gradient
    traits: {attends: [q, k_pages, v_pages]}
    reference: references.attention_prefill.paged_attention
    samples:
      - >
        t(30, 4, 16), torch.tensor([0, 21, 30]), t(20, 5, 2, 16), t(20, 5, 2, 16),
        torch.randperm(20).view(2, 10), torch.tensor([47, 9]), True, sinks=t(4)
      - >
        t(9, 2, 16), torch.tensor([0, 4, 9]), t(6, 4, 1, 16), t(6, 4, 1, 16), torch.randperm(6).view(2, 3),
        torch.tensor([11, 5]), softcap=2.0, k_scale=torch.tensor(0.75, dtype=dtype), v_scale=torch.tensor(2, dtype=dtype)

  block_sparse_attention:
    signature: >
      q: Tensor, k: Tensor, v: Tensor, block_mask: Tensor, block_size: ints = 64,
      causal: bool = False, *, scale: float = None
    doc: >
      Attention on [batch, heads, length, size] within the tiles that block_mask [batch, heads,
      query blocks, key blocks] enables. block_size is one size, or (queries, keys). Both passes skip
      each of their own tiles, of up to 192 queries and 128 keys, in which no block is enabled.
    saved: [lse]
    gradient: attention.backward:gradient
    saved_gradient: attention.backward:gradient
    traits: {attends: [q, k, v]}
    batch: {axes: "q k v: n h _ _; block_mask: n? h? _? _?", broadcasts: block_mask}
    reference: references.attention_prefill.block_sparse_attention
    samples:
      - t(1, 2, 70, 16), t(1, 1, 200, 16), t(1, 1, 200, 16), index(2, 1, 2, 2, 4) > 0
      - t(2, 1, 20, 8), t(2, 1, 20, 8), t(2, 1, 20, 8), index(2, 4, 7) > 0, (5, 3), True

  cascade_attention:
    signature: >
      q: Tensor, prefix_k: Tensor, prefix_v: Tensor, k: Tensor, v: Tensor, lengths: Tensor = None,
      *, scale: float = None
    doc: >
      One query a sequence, [batch, heads, size], attends to a prefix [key heads, length, size] that
      the batch shares and reads together, then to its own `lengths` keys of [batch, key heads, length,
      size].
    module: attention.cascade
    composite: composite
    gradient: composite
    batch: "q k v lengths: n *"
    reference: references.attention_prefill.cascade_attention
    samples:
      - t(3, 4, 16), t(2, 70, 16), t(2, 70, 8), t(3, 2, 9, 16), t(3, 2, 9, 8), torch.tensor([9, 0, 4])
      - t(2, 2, 8), t(2, 0, 8), t(2, 0, 8), t(2, 2, 3, 8), t(2, 2, 3, 8)
