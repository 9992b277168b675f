"""Functions that are written as formulas, and expanded where they are called.

`f_backward(x, grad)` is the gradient of `f(x)`.
"""

import ast

from baracuda_core.base import syntax

# Statics of the calling formula that a definition may read, and their values if it has none.
# `narrow` says that results are rounded to 16 bits, so that a relative error of 1e-5 is lost.
OPTIONS = {"approximate": "none", "narrow": False}

BODIES = {
    "relu": "lambda x: maximum(x, cast(0))",
    "relu_backward": "lambda x, grad: 0 if x <= 0 else grad",
    "logistic": "lambda x: sigmoid_approx(x) if narrow else sigmoid(x)",
    "logistic_backward": "lambda x, grad: grad * conj(logistic(x) * logistic(-x))",
    "silu": "lambda x: x * logistic(x)",
    "silu_backward": "lambda x, grad: grad * conj(logistic(x) * (1 + x * (1 - logistic(x))))",
    "gelu": "lambda x: x * (tanh_gate(x) if approximate == 'tanh' else normal_gate(x))",
    "gelu_backward": """lambda x, grad: grad * (
        tanh_gate(x)
        * (1 + x * (1 - tanh_gate(x)) * (1.5957691216057308 + 0.2140644488178007 * x * x))
        if approximate == 'tanh'
        else normal_gate(x) + x * exp(-0.5 * x * x) * 0.3989422804014327
    )""",
    "normal_gate": "lambda x: normal_cdf_approx(x) if narrow else normal_cdf(x)",
    # (1 + tanh(u)) / 2 = sigmoid(2 * u), where u = sqrt(2 / pi) * (x + 0.044715 * x^3)
    "tanh_gate": "lambda x: logistic(x * (1.5957691216057308 + 0.07135481627260025 * x * x))",
}


def read(name: str) -> tuple[list[str], ast.expr]:
    """The parameters and the body."""
    function = syntax.expression(BODIES[name])
    assert isinstance(function, ast.Lambda)
    return [parameter.arg for parameter in function.args.args], function.body
