version: 1
family: random
defaults:
  dtypes: [floats]
ops:
  uniform:
    signature: >
      shape: ints, low: float = 0.0, high: float = 1.0, *, dtype: dtype = None,
      device: device = None, generator: Generator = None
    doc: Uniform numbers in [low, high). Those in [0, 1) are the same on every backend.
    departures: &makes ["It takes a shape and makes a tensor; to fill one, pass it as `out`."]
    dtypes: [floats, complex]
    dtype_from: output
    module: random.continuous
    infer: infer_uniform
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_uniform, strided_outputs: true}]
    reference: references.random.uniform
    opinfo: uniform
    opinfo_call: &filled "args[0].shape, *args[1:], dtype=args[0].dtype"
    samples: ["(33, 40), -1, 3, dtype=dtype", "1001", "(), 2, 2", "(0, 3)"]

  normal:
    signature: >
      mean: Operand = 0.0, std: Operand = 1.0, size: ints = None, *, dtype: dtype = None,
      device: device = None, generator: Generator = None
    doc: >
      Normal numbers, by the Box-Muller transform. The mean and the standard deviation are numbers
      or real tensors, which broadcast to `size` if it is given. The gradient is that of
      mean + std * z, where PyTorch's is zero.
    dtypes: [floats, complex]
    dtype_from: output
    module: random.continuous
    infer: infer_normal
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_normal, strided_outputs: true}]
    gradient: random.gradients:normal
    reference: references.random.normal
    upcast: false  # float64 draws more bits
    opinfo: normal
    opinfo_call: >
      *((*args[1:], args[0].shape) if len(args) == 3 and torch.is_tensor(args[0]) else args),
      dtype=kwargs.get("dtype")
    samples:
      - "1, 0.5, (33, 40), dtype=dtype"
      - "size=1001"
      - "t(5, 1, dtype=torch.float64), t(7, dtype=torch.float64).abs()"
      - "t(9, 8).T, 0.25"
    tolerances: &normal_tolerances
      - {dtypes: [float32, complex64], ulps_of_largest: 8, reason: "the angle is a float32, and its error grows with the radius"}

  rand:
    signature: &sized "*size: ints, dtype: dtype = None, device: device = None, generator: Generator = None"
    doc: Uniform numbers in [0, 1).
    <<: &rand
      dtypes: [floats, complex]
      dtype_from: output
      module: random.continuous
      fuses: recomputed
      skus: [{backend: [numpy, kernel], planner: plan_uniform, strided_outputs: true}]
      upcast: false  # float64 draws more bits
    infer: infer_standard
    reference: references.random.rand
    samples: &sizes ["(33, 40), dtype=dtype", "3, 5", "()"]

  randn:
    signature: *sized
    doc: Normal numbers with mean 0 and variance 1.
    <<: &randn
      <<: *rand
      skus: [{backend: [numpy, kernel], planner: plan_normal, strided_outputs: true}]
      tolerances: *normal_tolerances
    infer: infer_standard
    reference: references.random.randn
    opinfo: randn
    samples: *sizes

  rand_like:
    signature: &like >
      input: Tensor, *, dtype: dtype = None, device: device = None, memory_format: Any = None,
      generator: Generator = None
    doc: rand with the input's shape, and by default its dtype, device and order in memory.
    <<: *rand
    infer: infer_like
    constants: [input]
    layout_only: [input]
    batch: &like_batch {when: memory_format is None, axes: "input: ..."}
    reference: references.random.rand_like
    opinfo: rand_like
    samples: &likes ["t(9, 8).T", "index(3, 5), dtype=dtype"]

  randn_like:
    signature: *like
    doc: randn with the input's shape, and by default its dtype, device and order in memory.
    <<: *randn
    infer: infer_like
    constants: [input]
    layout_only: [input]
    batch: *like_batch
    reference: references.random.randn_like
    opinfo: randn_like
    samples: *likes

  exponential:
    signature: >
      shape: ints, lambd: float = 1.0, *, dtype: dtype = None, device: device = None,
      generator: Generator = None
    doc: Positive numbers with density lambd * exp(-lambd * x).
    departures: *makes
    dtype_from: output
    module: random.continuous
    infer: infer_exponential
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_exponential, strided_outputs: true}]
    reference: references.random.exponential
    opinfo: exponential
    opinfo_call: *filled
    samples: ["(33, 40), 2.5, dtype=dtype", "1001"]

  gamma:
    signature: >
      a: Operand, shape: ints = None, dtype: dtype = None, *, device: device = None,
      generator: Generator = None
    doc: >
      Numbers with density x^(a - 1) exp(-x) / gamma(a), by Marsaglia and Tsang's method. A negative
      `a` gives NaN. The gradient holds each draw's quantile fixed.
    departures: ["The key is the keyword `generator`, or `key` in JAX."]
    dtype_from: output
    module: random.continuous
    infer: infer_gamma
    skus: [{backend: [numpy, kernel], planner: plan_gamma, strided_outputs: true}]
    gradient: random.gradients:gamma
    reference: references.random.gamma
    samples: ["t(9, 8, domain=(0.2, 4))", "2.5, 101", "t(3, domain=(1, 50)), (4, 3)"]

  gamma_slope:
    signature: "z: Tensor, a: Tensor"
    doc: The derivative by `a` of the quantile `z` of a gamma law.
    serves: [gamma]
    dtypes: [float32, float64]
    module: random.gradients
    infer: infer_slope
    skus: [{backend: [numpy, kernel], planner: plan_slope}]
    batch: {axes: "...", broadcasts: a}

  bernoulli:
    signature: "input: Tensor, *, generator: Generator = None"
    doc: 1 with the probability that each element gives, and else 0.
    module: random.discrete
    infer: infer_bernoulli
    skus:
      - {backend: [numpy, kernel], planner: plan_bernoulli, strided_outputs: true, in_place: input, bit_stable: true}
    constants: [input]
    fuses: recomputed
    reference: references.random.bernoulli
    upcast: false  # float64 draws more bits
    opinfo: bernoulli
    samples: ["t(33, 40, domain=(0, 1))", "torch.tensor([0.0, 1.0] * 50)"]

  randint:
    signature: >
      low: int = None, high: int | ints = None, size: ints = None, *, dtype: dtype = None,
      device: device = None, generator: Generator = None
    doc: Uniform integers in [low, high). One bound alone is `high`, from 0.
    dtypes: [bool, ints, uints, floats]
    dtype_from: output
    module: random.discrete
    infer: infer_randint
    unbounded: [low, high]
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_randint, strided_outputs: true, bit_stable: true}]
    reference: references.random.randint
    opinfo: randint
    samples:
      - "2 if dtype == torch.bool else 100, (33, 40), dtype=dtype"
      - "-5, 10**6, 101"
      - "-2**63, 2**63, (9,)"
      - "high=7, size=()"

  randint_like:
    signature: >
      input: Tensor, low: int = None, high: int = None, *, dtype: dtype = None,
      device: device = None, memory_format: Any = None, generator: Generator = None
    doc: randint with the input's shape, and by default its dtype, device and order in memory.
    departures: ["`high` is a number, never a tensor."]
    dtypes: [bool, ints, uints, floats]
    dtype_from: output
    module: random.discrete
    infer: infer_randint_like
    unbounded: [low, high]
    fuses: recomputed
    skus: [{backend: [numpy, kernel], planner: plan_randint, strided_outputs: true, bit_stable: true}]
    constants: [input]
    layout_only: [input]
    batch: *like_batch
    reference: references.random.randint_like
    opinfo: randint_like
    samples: ["t(9, 8).T, 2 if dtype == torch.bool else 100", "t(5), -5, 10**6, dtype=torch.int64"]

  randperm:
    signature: "n: int, *, dtype: dtype = None, device: device = None, generator: Generator = None"
    doc: The integers below n, in a random order.
    dtypes: [ints, floats]
    dtype_from: output
    module: random.choices
    infer: infer_randperm
    skus: [{backend: [numpy, kernel], planner: plan_randperm, strided_outputs: true, bit_stable: true}]
    reference: references.random.randperm
    samples: ["100, dtype=dtype", "0", "1", "3001"]

  multinomial:
    signature: >
      input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator = None
    doc: >
      Positions in each row, drawn in proportion to its elements. One of weight 0 is drawn only
      without replacement, once no other is left.
    module: random.choices
    infer: infer_multinomial
    skus: [{backend: [numpy, kernel], planner: plan_multinomial}]
    reference: references.random.multinomial
    opinfo: multinomial
    samples:
      - "t(5, 70, domain=(0, 3)), 9"
      - "t(5, 700, domain=(0, 3)), 1"
      - "t(3, 70, domain=(-1, 3)).relu(), 200, True"

  next_random_key:
    signature: "state: Tensor, beside: Tensor = None"
    doc: A generator's state as a key; the state moves on. `beside` only lends its stream.
    serves: [dropout]
    dtypes: [int32]
    mutates: [state]
    module: random.keys
    infer: infer_next
    skus: [{backend: [numpy, kernel], planner: plan_next, bit_stable: true}]
