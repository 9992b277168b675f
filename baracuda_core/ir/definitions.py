"""Functions that are written as formulas, and expanded where they are called.

`f_backward(x, grad)` is the gradient of `f(x)`.
"""

# Statics of the calling formula that a definition may read, and their values if it has none.
# `narrow` says that results are rounded to 16 bits, so that a relative error of 1e-5 is lost.
OPTIONS = {"approximate": "none", "narrow": False}

# The parameters and the formula.
BODIES = {
    "relu": ("x", "maximum(x, cast(0))"),
    "relu_backward": ("x grad", "0 if x <= 0 else grad"),
    "logistic": ("x", "sigmoid_approx(x) if narrow else sigmoid(x)"),
    "logistic_backward": ("x grad", "grad * conj(logistic(x) * logistic(-x))"),
    "silu": ("x", "x * logistic(x)"),
    "silu_backward": ("x grad", "s = logistic(x); grad * conj(s * (1 + x * (1 - s)))"),
    "gelu": ("x", "x * (tanh_gate(x) if approximate == 'tanh' else normal_gate(x))"),
    "gelu_backward": (
        "x grad",
        """grad * (
        tanh_gate(x)
        * (1 + x * (1 - tanh_gate(x)) * (1.5957691216057308 + 0.2140644488178007 * x * x))
        if approximate == 'tanh'
        else normal_gate(x) + x * exponential(-0.5 * x * x) * 0.3989422804014327
    )""",
    ),
    # For a divisor that is the same throughout. Its reciprocal must be a normal number.
    "uniform_divide": ("a b", "divide_with(a, b, 1 / b) if single else a / b"),
    "exponential": ("x", "exp_approx(x) if narrow else exp(x)"),
    "normal_gate": ("x", "normal_cdf_approx(x) if narrow else normal_cdf(x)"),
    # (1 + tanh(u)) / 2 = sigmoid(2 * u), where u = sqrt(2 / pi) * (x + 0.044715 * x^3)
    "tanh_gate": ("x", "logistic(x * (1.5957691216057308 + 0.07135481627260025 * x * x))"),
}
