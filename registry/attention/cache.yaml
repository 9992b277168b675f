version: 1
family: attention
defaults:
  dtypes: [floats]
  module: attention.cache
  mutates: [k_pages, v_pages]
  upcast: false
ops:
  kv_cache_append:
    signature: >
      k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, offsets: Tensor, *,
      k_scale: Scalar = None, v_scale: Scalar = None
    doc: >
      Copies k and v [batch, heads, tokens, size] into caches [batch, heads, capacity, size] from row
      offsets[b] on, in place. An FP8 cache takes x / scale, saturated. Tokens that do not fit are an
      error, and none of that sequence's are written.
    mutates: [k_cache, v_cache]
    infer: infer_dense
    skus: [{backend: [numpy, kernel], planner: plan_dense, bit_stable: true}]
    batch: "n *"
    reference: references.attention_state.kv_cache_append
    samples:
      - t(3, 2, 4, 16), t(3, 2, 4, 8), t(3, 2, 9, 16), t(3, 2, 9, 8), torch.tensor([0, 5, 2])
      - t(2, 1, 1, 3), t(2, 1, 1, 3), t(2, 1, 4, 3).half(), t(2, 1, 4, 3).half(), torch.tensor([3, 0]).int()

  paged_kv_append:
    signature: >
      k: Tensor, v: Tensor, k_pages: Tensor, v_pages: Tensor, page_table: Tensor, lengths: Tensor, *,
      k_scale: Scalar = None, v_scale: Scalar = None
    doc: >
      Stores each sequence's newest token, k and v [batch, heads, size], in pages [pages, page size,
      heads, size], in place. `lengths` count that token, as paged_decode_attention's then do; a length
      of 0 stores nothing. FP8 pages take x / scale, saturated.
    infer: infer_paged
    skus: [{backend: [numpy, kernel], planner: plan_paged, bit_stable: true}]
    reference: references.attention_state.paged_kv_append
    samples:
      - >
        t(4, 2, 16), t(4, 2, 16), t(12, 5, 2, 16), t(12, 5, 2, 16), torch.randperm(12).view(4, 3).int(),
        torch.tensor([1, 15, 0, 6])

  reshape_and_cache:
    signature: >
      k: Tensor, v: Tensor, k_pages: Tensor, v_pages: Tensor, slots: Tensor, *,
      k_scale: Scalar = None, v_scale: Scalar = None
    doc: >
      Stores token t of k and v [tokens, heads, size] in page slots[t] // page size, at row slots[t] %
      page size, in place. Slots must differ; a negative one stores nothing. FP8 pages take x / scale,
      saturated.
    infer: infer_slots
    skus: [{backend: [numpy, kernel], planner: plan_slots, bit_stable: true}]
    reference: references.attention_state.reshape_and_cache
    sampler: references.attention_state.slot_samples

  rope_and_cache:
    signature: >
      q: Tensor, k: Tensor, v: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, k_pages: Tensor,
      v_pages: Tensor, slots: Tensor, interleaved: bool = False, *, k_scale: Scalar = None,
      v_scale: Scalar = None, mrope_section: ints = None, mrope_interleaved: bool = False
    doc: >
      Returns rope of q [tokens, heads, size], and stores rope of k, and v, as reshape_and_cache does.
      That is one launch if whole heads are rotated and the pages have q's dtype. `positions` are
      [tokens], or with `mrope_section` [sections, tokens].
    module: attention.rope_cache
    skus:
      - {backend: kernel, planner: plan_fused}
      - {backend: [numpy, kernel], planner: plan_in_passes}
    gradient: gradient
    constants: [k, v, k_scale, v_scale]
    stored: [k, v, cos, sin, k_scale, v_scale]
    kept_for: {q: [cos, sin]}
    reference: references.attention_state.rope_and_cache
    sampler: references.attention_state.rope_and_cache_samples
