"""Pointwise functions. Those that are spelt out have JAX's gradients at their corners."""

from math import inf, log
from typing import Any

from baracuda_jax.fusing import fuse
from baracuda_jax.nn.arguments import array, floats, operand, ops


def identity(x: Any) -> Any:
    """x, as an array."""
    return array(x)


def relu(x: Any) -> Any:
    """max(x, 0)."""
    return ops.relu(array(x))


def relu6(x: Any) -> Any:
    """min(max(x, 0), 6)."""
    return ops.relu6(floats(x))


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))."""
    return ops.sigmoid(floats(x))


def log_sigmoid(x: Any) -> Any:
    """-softplus(-x)."""
    return ops.logsigmoid(floats(x))


def tanh(x: Any, /) -> Any:
    """The hyperbolic tangent."""
    return ops.tanh(floats(x))


def softplus(x: Any) -> Any:
    """log(1 + exp(x))."""
    return ops.softplus(floats(x), threshold=inf)


def soft_sign(x: Any) -> Any:
    """x / (1 + |x|)."""
    return ops.softsign(floats(x))


def silu(x: Any) -> Any:
    """x * sigmoid(x)."""
    return ops.silu(floats(x))


def mish(x: Any) -> Any:
    """x * tanh(softplus(x))."""
    return ops.mish(floats(x))


def selu(x: Any) -> Any:
    """The self-normalising multiple of elu."""
    return ops.selu(floats(x))


def gelu(x: Any, approximate: bool = True) -> Any:
    """x times the normal distribution function at x, by default in its tanh form."""
    return ops.gelu(floats(x), "tanh" if approximate else "none")


def hard_sigmoid(x: Any) -> Any:
    """relu6(x + 3) / 6."""
    return ops.hardsigmoid(floats(x))


def hard_silu(x: Any) -> Any:
    """x * hard_sigmoid(x)."""
    return ops.hardswish(floats(x))


def glu(x: Any, axis: int = -1) -> Any:
    """a * sigmoid(b), where a and b are the halves of x along an axis."""
    return ops.glu(floats(x), axis)


@fuse
def elu(x: Any, alpha: Any = 1.0) -> Any:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    x = floats(x)
    return ops.where(x > 0, x, ops.expm1(ops.where(x > 0, 0, x)) * operand(alpha))


@fuse
def celu(x: Any, alpha: Any = 1.0) -> Any:
    """elu(x / alpha) * alpha."""
    x, alpha = floats(x), operand(alpha)
    return ops.where(x > 0, x, ops.expm1(ops.where(x > 0, 0, x) / alpha) * alpha)


@fuse
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """x where it is not negative, and negative_slope * x elsewhere."""
    x = floats(x)
    return ops.where(x >= 0, x, x * operand(negative_slope))


@fuse
def hard_tanh(x: Any) -> Any:
    """x, held within [-1, 1]."""
    x = array(x)
    return ops.where(x > 1, 1, ops.where(x < -1, -1, x))


@fuse
def squareplus(x: Any, b: Any = 4) -> Any:
    """(x + sqrt(x^2 + b)) / 2."""
    x = floats(x)
    return (x + ops.sqrt(x * x + operand(b))) / 2


@fuse
def sparse_plus(x: Any) -> Any:
    """0 up to -1, x from 1 on, and (x + 1)^2 / 4 between."""
    x = floats(x)
    return ops.where(x <= -1, 0, ops.where(x >= 1, x, ops.square(x + 1) / 4))


@fuse
def sparse_sigmoid(x: Any) -> Any:
    """(x + 1) / 2, held within [0, 1]."""
    return ops.minimum(ops.maximum(floats(x) + 1, array(0)), array(2)) / 2


@fuse
def log1mexp(x: Any) -> Any:
    """log(1 - exp(-x)), for positive x."""
    x = floats(x)
    small, large = ops.where(x < log(2), x, 1), ops.where(x < log(2), 1, x)
    return ops.where(x < log(2), ops.log(-ops.expm1(-small)), ops.log1p(-ops.exp(-large)))


swish, hard_swish = silu, hard_silu
