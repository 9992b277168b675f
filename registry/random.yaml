version: 1
family: random
ops:
  dropout:
    signature: >
      input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *,
      generator: Generator = None
    doc: In training, zeroes each element with probability p and scales the rest by 1 / (1 - p).
    dtypes: [floats]
    stateful_if: training
    module: random.dropout
    skus:
      - {backend: [numpy, kernel], planner: plan, strided_outputs: true, in_place: input, bit_stable: true}
    gradient: gradient
    reference: references.random.dropout
    opinfo: nn.functional.dropout
    samples: ["t(33, 40), 0.3", "t(1001), 0.9"]

  next_random_key:
    signature: "state: Tensor, beside: Tensor = None"
    doc: A generator's state as a key; the state moves on. `beside` only lends its stream.
    serves: [dropout]
    dtypes: [int32]
    mutates: [state]
    module: random.keys
    infer: infer_next
    skus: [{backend: [numpy, kernel], planner: plan_next, bit_stable: true}]
