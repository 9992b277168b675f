"""The derivatives of backward ops and of saved results, which second derivatives go through.

In the gradient of a backward op, `grad` is the new cotangent; the op's own argument of that name is
reached as `grad_spec`, or through `arguments`.
"""
