version: 1
family: sampling
defaults:
  dtypes: [halves, float32]
  module: sampling.filters
  skus: [{backend: [numpy, kernel], planner: plan}]
  opinfo: []
  batch: {axes: "probs logits counts ids: ... _; k p min_p seeds offsets state: ...", broadcasts: true}
ops:
  top_k_sampling:
    signature: >
      probs: Tensor, k: Operand, *, seeds: Tensor = None, offsets: Operand = None,
      generator: Generator = None
    doc: >
      One int64 token for each row, drawn from its k most probable; k <= 0 keeps all. Rows lie along
      the last axis and need not sum to 1, and ties go to the lower index. A row that is no
      distribution (NaN, infinite, negative or all zero) gives -1. A parameter is a number, or a
      tensor with an entry for each row. With integer `seeds`, a row's token depends on its own seed
      and offset, such as its position in the text, and on nothing else in the batch.
    stateful_if: not seeds
    reference: references.sampling.top_k_sampling
    samples:
      - t(6, 1500).softmax(-1), torch.tensor([1, 2, 50, 0, 2000, 700], dtype=torch.int32)
      - t(2, 3, 37).abs(), 5, seeds=index(2**40, 2, 3), offsets=2**35 + 1

  top_p_sampling:
    signature: >
      probs: Tensor, p: Operand, *, seeds: Tensor = None, offsets: Operand = None,
      generator: Generator = None
    doc: >
      As `top_k_sampling`, from the fewest most probable tokens whose share of the mass reaches p.
      The best token always passes.
    stateful_if: not seeds
    reference: references.sampling.top_p_sampling
    samples:
      - t(6, 1500).softmax(-1), torch.tensor([0, 0.01, 0.3, 0.5, 0.9, 1])
      - (4 * t(2, 17000)).softmax(-1), 0.4, seeds=index(99, 2).int(), offsets=index(99, 2)

  min_p_sampling:
    signature: >
      probs: Tensor, min_p: Operand, *, seeds: Tensor = None, offsets: Operand = None,
      generator: Generator = None
    doc: As `top_k_sampling`, from the tokens at least `min_p` times as probable as the best.
    stateful_if: not seeds
    reference: references.sampling.min_p_sampling
    samples: ["t(4, 1500).softmax(-1), torch.tensor([0, 0.1, 0.5, 2])", "t(9).abs(), 0.5"]

  top_k_top_p_sampling:
    signature: >
      probs: Tensor, k: Operand, p: Operand, *, seeds: Tensor = None, offsets: Operand = None,
      generator: Generator = None
    doc: >
      As `top_k_sampling`, from the tokens that pass both top-k and top-p. p is a share of the whole
      row's mass.
    stateful_if: not seeds
    reference: references.sampling.top_k_top_p_sampling
    samples: ["t(4, 1500).softmax(-1), torch.tensor([3, 900, 40, 0]), 0.3"]

  sample_logits:
    signature: >
      logits: Tensor, temperature: Operand = 1.0, top_k: Operand = None, top_p: Operand = None,
      min_p: Operand = None, *, counts: Tensor = None, ids: Tensor = None,
      repetition_penalty: Operand = None, frequency_penalty: Operand = None,
      presence_penalty: Operand = None, seeds: Tensor = None, offsets: Operand = None,
      generator: Generator = None
    doc: >
      One token for each row, after `token_penalty`, temperature, softmax, top-k, top-p and min-p in
      that order, so `top_p` is a share of the mass that top-k leaves. A temperature of 0 or less
      takes the first greatest logit. A row that holds NaN or +inf, or only -inf, gives -1.
      Parameters and seeds are as in `top_k_sampling`.
    stateful_if: not seeds
    batch: {function: "batched:row_axes", broadcasts: true}
    reference: references.sampling.sample_logits
    samples:
      - t(5, 1504), torch.tensor([0, 0.5, 1, 2, 0.7]), torch.tensor([9, 0, 20, 300, 5]), 0.6, 0.02
      - t(7, 301), 0.8, top_k=12
      - t(1, 33000) * 3, 1.5, 40, 0.5
      - >
        t(4, 50), counts=index(3, 4, 9), ids=index(50, 4, 9), repetition_penalty=1.5,
        presence_penalty=2.0

  token_penalty:
    signature: >
      logits: Tensor, counts: Tensor, ids: Tensor = None, *, repetition_penalty: Operand = None,
      frequency_penalty: Operand = None, presence_penalty: Operand = None
    doc: >
      For tokens whose count is above zero: divides positive logits by `repetition_penalty`,
      multiplies the rest by it, and subtracts frequency_penalty * count + presence_penalty.
      `counts` has the shape of the logits, or that of `ids`, which then lists each row's tokens;
      repeated ids add up, and negative ones are padding. A penalty is a number, or a tensor with an
      entry for each row.
    module: sampling.penalty
    skus: [{backend: [numpy, kernel], planner: plan, in_place: logits}]
    composite: composite
    gradient: composite
    batch: {function: "batched:row_axes", broadcasts: true}
    reference: references.sampling.token_penalty
    samples:
      - >
        t(3, 200), index(3, 3, 200), repetition_penalty=torch.tensor([1, 1.3, 0.5]),
        frequency_penalty=0.25, presence_penalty=0.5
      - t(2, 2, 9), index(3, 2, 2, 12).int(), index(10, 2, 2, 12) - 1, frequency_penalty=0.5

  speculative_sampling:
    signature: >
      draft_probs: Tensor, draft_tokens: Tensor, target_probs: Tensor, *, seeds: Tensor = None,
      offsets: Operand = None, generator: Generator = None
    doc: >
      Checks n draft tokens (..., n), drawn from `draft_probs` (..., n, vocabulary), against
      `target_probs` (..., n + 1, vocabulary). Each is kept with probability min(1, target / draft).
      The first that is not is replaced by a draw from max(target - draft, 0); if all are kept, one
      more is drawn from the target. Returns (tokens (..., n + 1), padded with -1; the number of
      draft tokens kept). Seeds, and -1 for a bad row, are as in `top_k_sampling`.
    outputs: [tokens, accepted]
    module: sampling.speculative
    stateful_if: not seeds
    batch:
      axes: "draft_probs draft_tokens target_probs: n *; seeds offsets: n?"
      broadcasts: [seeds, offsets]
    reference: references.sampling.speculative_sampling
    sampler: references.sampling.speculative_samples

  grammar_mask_logits:
    signature: >
      logits: Tensor, transitions: Tensor, state: Operand, token_bytes: Tensor,
      token_offsets: Tensor
    doc: >
      Sets to -inf the logits of tokens whose bytes lead from `state`, one for all rows or for each,
      to -1 in `transitions` (states, 256). Token i is
      token_bytes[token_offsets[i]:token_offsets[i + 1]]; one with no bytes passes unless the state
      is -1.
    module: sampling.grammar
    skus: [{backend: [numpy, kernel], planner: plan, in_place: logits, bit_stable: true}]
    gradient: gradient
    reference: references.sampling.grammar_mask_logits
    sampler: references.sampling.grammar_samples
