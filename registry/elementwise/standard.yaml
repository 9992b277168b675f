# Where the array API standard asks for other values than PyTorch gives.
version: 1
family: elementwise
defaults:
  dtypes: [floats]
ops:
  floor_of_quotient:
    signature: "input: Operand, other: Operand"
    doc: As floor_divide, but with an infinite operand it is the quotient, where Python has NaN or -1.
    serves: [floor_divide]
    formula: input / other if isinf(input) or isinf(other) else input // other
    constants: [input, other]

  sign_or_nan:
    signature: "input: Tensor"
    doc: As sign, but NaN stays NaN.
    serves: [sign]
    formula: input if isnan(input) else sign(input)
    constants: [input]
