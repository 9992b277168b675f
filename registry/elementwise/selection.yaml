version: 1
family: elementwise
defaults:
  signature: "input: Tensor, other: Tensor"
  dtypes: [bool, ints, uints, floats]
  rounds_operands: true
ops:
  where:
    signature: "condition: Tensor, input: Operand, other: Operand"
    doc: input where the condition holds, and other elsewhere.
    dtypes: [bool, ints, uints, floats, complex]
    rounds_operands: false
    promotes: [input, other]
    type_checks:
      condition.dtype in ('bool', 'uint8'): >-
        'condition' has dtype {condition.dtype}; it must be bool
    formula: input if condition else other
    gradient: derived
    reference: torch.where
    opinfo_call: args[1], args[0], args[2]
    samples:
      - t(7, 149, dtype=torch.bool), t(7, 149), t(7, 149)
      - t(3, 1, dtype=torch.bool), t(16), 2

  maximum:
    doc: The larger of the two. NaN wins, and a tie shares the gradient.
    formula: maximum(input, other)
    gradient: derived
    reference: torch.maximum

  minimum:
    doc: The smaller of the two. NaN wins, and a tie shares the gradient.
    formula: minimum(input, other)
    gradient: derived
    reference: torch.minimum

  fmax:
    doc: The larger of the two. NaN loses.
    formula: input if input >= other or isnan(other) else other
    gradient: derived
    reference: torch.fmax

  fmin:
    doc: The smaller of the two. NaN loses.
    formula: input if input <= other or isnan(other) else other
    gradient: derived
    reference: torch.fmin

  clamp:
    signature: "input: Tensor, min: Operand = None, max: Operand = None"
    doc: input, raised to min and then lowered to max.
    dtypes: [ints, uints, floats]
    checks:
      min is not None or max is not None: "'min' and 'max' are both None; pass at least one"
    formula: |
      raised = input if min is None else maximum(input, min)
      raised if max is None else minimum(raised, max)
    gradient:
      input: |
        above = True if min is None else input >= min
        grad if above and (True if max is None else input <= max) else 0
      min: grad if input < min and (True if max is None else min < max) else 0
      max: grad if input > max or (False if min is None else max < min) else 0
    reference: torch.clamp
    samples: ["t(7, 149), 1, 3", "t(5, 16), t(16), t(5, 1)", "t(9), None, 0.5"]

  clamp_min:
    signature: "input: Tensor, min: Operand"
    doc: input, raised to min.
    formula: maximum(input, min)
    gradient: {input: grad if input >= min else 0, min: grad if input < min else 0}
    reference: torch.clamp_min

  clamp_max:
    signature: "input: Tensor, max: Operand"
    doc: input, lowered to max.
    formula: minimum(input, max)
    gradient: {input: grad if input <= max else 0, max: grad if input > max else 0}
    reference: torch.clamp_max

  heaviside:
    signature: "input: Tensor, values: Tensor"
    doc: 1 where input is positive, values where it is zero, and 0 elsewhere.
    dtypes: [bool, ints, floats]
    formula: values if input == 0 else cast(input > 0)
    gradient: derived
    constants: input
    reference: torch.heaviside(input.detach(), values.detach())
    opinfo: heaviside
