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
    "cospi": ("x", "sinpi(0.5 - abs(x - 2 * rint(0.5 * x)))"),
    "normal_gate": ("x", "normal_cdf_approx(x) if narrow else normal_cdf(x)"),
    # outer * tanh(inner * x). With no `inner` there is no tanh, and no `outer` is 1. The result is
    # rounded, so that the largest of a row, less the row's peak, is exactly 0.
    "scaled_logit": (
        "x inner outer",
        """y = x if inner is None else tanh_approx(x * inner) if narrow else tanh(x * inner)
y if outer is None else rounded_product(y, outer)""",
    ),
    # The gradient of x, where z is its scaled_logit.
    "scaled_logit_gradient": (
        "z inner outer grad",
        """(grad if outer is None else grad * outer if inner is None
        else grad * (inner * outer - inner / outer * z * z))""",
    ),
    # The order p of a norm is a number, or one of '0', '1', '2', 'inf' and '-inf'.
    "norm_term": (
        "x p",
        """(cast(x != 0) if p == '0' else real(conj(x) * x) if p == '2'
        else abs(x) if p in ('1', 'inf', '-inf') else pow(abs(x), real(p)))""",
    ),
    "norm_root": (
        "total p",
        """(sqrt(total) if p == '2' else total if p in ('0', '1', 'inf', '-inf')
        else pow(total, 1 / real(p)))""",
    ),
    "norm": (
        "x p",
        """t = real(norm_term(x, p))
norm_root(amax(t) if p == 'inf' else amin(t) if p == '-inf' else sum(t), p)""",
    ),
    # d norm / dx, where the norm is y. Of an extreme, that for each element that reaches it.
    "norm_slope": (
        "x y p",
        """(cast(0) if p == '0' else sign(x) if p == '1' else (0 if y == 0 else x / y) if p == '2'
        else (sign(x) if abs(x) == y else 0) if p in ('inf', '-inf')
        else 0 if x == 0 or y == 0 else sign(x) * pow(abs(x) / y, real(p) - 1))""",
    ),
    "norm_backward": (
        "x y p grad",
        """ties = sum(real(cast(abs(x) == y))) if p in ('inf', '-inf') else 1
grad / ties * norm_slope(x, y, p)""",
    ),
    # (1 + tanh(u)) / 2 = sigmoid(2 * u), where u = sqrt(2 / pi) * (x + 0.044715 * x^3)
    "tanh_gate": ("x", "logistic(x * (1.5957691216057308 + 0.07135481627260025 * x * x))"),
}
