version: 1
family: attention
defaults:
  dtypes: [floats]
ops:
  rope:
    signature: >
      x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor = None, interleaved: bool = False, *,
      mrope_section: ints = None, mrope_interleaved: bool = False
    doc: >
      Rotates the first R features of x [batch, tokens, heads, size] by tables [positions, R / 2].
      Feature i pairs with i + R / 2, or with its neighbour if `interleaved`. `positions` broadcasts to
      [batch, tokens], and counts from 0 by default. With `mrope_section`, which counts the pairs that
      turn by each of a token's positions, they are [sections, batch, tokens]. The sections follow
      one another, as in Qwen2-VL, or with `mrope_interleaved` take pairs in turn, as in Qwen3-VL.
    <<: &rotation
      module: attention.rope
      skus:
        - {backend: kernel, planner: plan, in_place: x}
        - {backend: numpy, planner: plan_by_formula, in_place: x}
      gradient: gradient
      kept_for: {x: [cos, sin]}
    batch: &rope_batch
      - {when: mrope_section is None, axes: "x: n _ h _; positions: n? _?", broadcasts: positions}
      - {when: mrope_section is not None, axes: "x: n _ h _; positions: _ n _", broadcasts: positions}
    fuses: recomputed
    reference: references.attention_state.rope
    samples:
      - t(2, 5, 3, 32), t(9, 16), t(9, 16), index(9, 2, 5)
      - t(2, 5, 4, 40), t(5, 16), t(5, 16), None, True
      - t(2, 3, 5, 24).transpose(1, 2), t(7, 4, dtype=torch.float32), t(7, 4, dtype=torch.float32)
      - t(2, 5, 1, 7), t(9, 3), t(9, 3), index(9, 5).int(), True
      - t(1, 2, 2, 6), t(2, 3), t(2, 3)
      - t(2, 5, 3, 32), t(9, 16), t(9, 16), index(9, 3, 2, 5), mrope_section=(3, 7, 6)
      - >
        t(2, 5, 3, 40), t(9, 16), t(9, 16), index(9, 3, 1, 5).int(), True, mrope_section=(7, 5, 4),
        mrope_interleaved=True

  rope_backward:
    signature: >
      x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: bool, inverse: bool,
      mrope_section: ints = None, mrope_interleaved: bool = False
    doc: rope, in either direction.
    fuses: recomputed
    serves: [rope]
    <<: *rotation
    batch: *rope_batch

  rope_tables:
    signature: >
      length: int, dim: int, base: float = 10000.0, *, scaling: str = None, factor: float = 1.0,
      original_length: int = None, attention_factor: float = None, low_freq_factor: float = 1.0,
      high_freq_factor: float = 4.0, beta_fast: float = 32.0, beta_slow: float = 1.0,
      truncate: bool = True, short_factor: floats = None, long_factor: floats = None,
      dtype: dtype = "float32", device: device = None
    doc: >
      (cos, sin) [length, dim / 2] of position * base^(-2i / dim), from angles in float64. `scaling`
      stretches a model's `original_length` by `factor`, with the parameters of the transformers
      package: 'linear'; 'llama3' (the two freq_factors); 'yarn' (the betas and `truncate`); or
      'longrope', which divides by `long_factor` if `length` exceeds the original and else by
      `short_factor`. The tables are multiplied by `attention_factor`, or by the method's own.
    dtype_from: output
    outputs: [cos, sin]
    module: attention.rope_tables
    skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true}]
    reference: references.attention_state.rope_tables
    samples:
      - 40, 16, dtype=dtype
      - 9, 520, 5e5, scaling='linear', factor=4.0, dtype=dtype
      - 40, 32, scaling='llama3', factor=8.0, original_length=256, dtype=dtype
      - 40, 32, scaling='yarn', factor=4.0, original_length=1024, dtype=dtype
      - 40, 4, scaling='longrope', factor=2.0, original_length=32, short_factor=(1, 2), long_factor=(3, 5)
      - 0, 8

  alibi:
    signature: "scores: Tensor, slopes: Tensor, query_offset: Scalar = 0, symmetric: bool = False"
    doc: >
      scores [batch, heads, queries, keys] + slopes[head] * (j - i), for key j and a query that stands
      at i = query_offset + its index. With `symmetric`, the distance is -abs(j - i).
    module: attention.alibi
    skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true, in_place: scores}]
    gradient: gradient
    batch: "scores: n h _ _; slopes: h"
    reference: references.attention_state.alibi
    samples: ["t(2, 3, 5, 8), t(3), 3", "t(2, 3, 5, 7), t(2, 3), torch.tensor(1), True"]

  alibi_backward:
    signature: "grad: Tensor, query_offset: Scalar, symmetric: bool"
    doc: The gradient of alibi's slopes, for each sample.
    serves: [alibi]
    module: attention.alibi
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
    gradient: second_order.adjoints:distances
    batch: "grad: n h _ _"
