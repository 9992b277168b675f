"""C++'s operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

HEADER = "math.cuh"
_OPERATORS: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("+", np.add),
    "sub": ("-", np.subtract),
    "mul": ("*", np.multiply),
    "div": ("/", np.divide),
    "neg": ("-", np.negative),
    "bit_and": ("&", np.bitwise_and),
    "bit_or": ("|", np.bitwise_or),
    "bit_xor": ("^", np.bitwise_xor),
    "bit_not": ("~", np.invert),
    "lshift": ("<<", np.left_shift),
    "rshift": (">>", np.right_shift),
    "eq": ("==", np.equal),
    "ne": ("!=", np.not_equal),
    "lt": ("<", np.less),
    "le": ("<=", np.less_equal),
    "gt": (">", np.greater),
    "ge": (">=", np.greater_equal),
    "and": ("&&", np.logical_and),
    "or": ("||", np.logical_or),
    "not": ("!", np.logical_not),
}
SYMBOLS = {name: symbol for name, (symbol, _) in _OPERATORS.items()}
FUNCTIONS = {name: twin for name, (_, twin) in _OPERATORS.items()}
