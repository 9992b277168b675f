"""Functions along axes."""

from collections.abc import Callable, Sequence
from math import inf, nan, prod
from typing import Any

import jax

from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentValueError
from baracuda_jax.fusing import fuse
from baracuda_jax.nn.arguments import array, flags, floats, operand, ops

Axis = int | Sequence[int] | None


def _axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    given = range(ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    return geometry.axes(given, ndim, "axis")


def _reduced(op: Callable[..., Any], x: Any, axis: Axis, keepdims: bool = True) -> Any:
    """Our ops would take no axes for all."""
    axes = _axes(axis, x.ndim)
    return op(x, axes, keepdims) if axes else op(ops.unsqueeze(x, -1), -1)


def _masked(where: Any, x: Any, other: float) -> Any:
    return x if where is None else ops.where(flags("where", where), x, other)


def _count(x: Any, axis: Axis, where: Any, keepdims: bool = True) -> Any:
    one = ops.ones((), dtype=x.value.dtype.wide)
    return _reduced(ops.sum, _masked(where, ops.broadcast_to(one, x.shape), 0), axis, keepdims)


def _normalised(op: Callable[..., Any], x: Any, axis: Axis, where: Any, hidden: float) -> Any:
    x = _masked(where, floats(x), -inf)
    if len(axes := _axes(axis, x.ndim)) == 1:
        return _masked(where, op(x, *axes), hidden)
    others = [d for d in range(x.ndim) if d not in axes]
    moved = x.permute(order := [*others, *axes])
    rows = moved.reshape(*moved.shape[: len(others)], prod(x.shape[d] for d in axes))
    made = op(rows, -1).reshape(moved.shape).permute([*map(order.index, range(x.ndim))])
    return _masked(where, made, hidden)


@fuse
def softmax(x: Any, axis: Axis = -1, where: Any = None) -> Any:
    """exp(x) / sum(exp(x)) along some axes, among the elements `where` it holds. The rest are 0."""
    return _normalised(ops.softmax, x, axis, where, 0)


@fuse
def log_softmax(x: Any, axis: Axis = -1, where: Any = None) -> Any:
    """log(softmax(x, axis, where))."""
    return _normalised(ops.log_softmax, x, axis, where, -inf)


@fuse
def logsumexp(
    a: Any,
    axis: Axis = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: Any = None,
) -> Any:
    """log(sum(b * exp(a))) without overflow. With `return_sign`, that of the sum's size, and its
    sign."""
    a = _masked(where, floats(a), -inf)
    if b is None and not return_sign:
        return _reduced(ops.logsumexp, a, axis, keepdims)
    b = array(1 if b is None else b)
    a = ops.where(b == 0, -inf, a)
    peak = _reduced(ops.amax, a.detach(), axis)
    peak = ops.where(ops.isfinite(peak), peak, 0)
    total = _reduced(ops.sum, _masked(where, ops.exp(a - peak) * b, 0), axis, keepdims)
    made = ops.log(abs(total)) + peak.reshape(total.shape)
    sign = ops.where(ops.isnan(total), nan, ops.sign(total))
    return (made, sign) if return_sign else ops.where(total < 0, nan, made)


@fuse
def logmeanexp(x: Any, axis: Axis = None, where: Any = None, keepdims: bool = False) -> Any:
    """log(mean(exp(x))) without overflow."""
    x = floats(x)
    total = logsumexp(x, axis, keepdims=keepdims, where=where)
    return (total - ops.log(_count(x, axis, where, keepdims))).to(x)


@fuse
def standardize(
    x: Any,
    axis: Axis = -1,
    mean: Any = None,
    variance: Any = None,
    epsilon: Any = 1e-5,
    where: Any = None,
    *,
    algorithm: str = "fast",
) -> Any:
    """(x - mean) / sqrt(variance + epsilon). The variance is that about the mean, but for a given
    `mean` under "fast", where it is mean(x^2) - mean^2."""
    if algorithm not in ("fast", "stable"):
        raise ArgumentValueError(f"'algorithm' is {algorithm!r}; use 'fast' or 'stable'")
    x = floats(x)

    def average(terms: Any) -> Any:
        if where is None:
            return _reduced(ops.mean, terms, axis)
        total = _reduced(ops.sum, _masked(where, terms, 0), axis)
        return (total / _count(terms, axis, where)).to(terms)

    centre = average(x) if mean is None else array(mean)
    if variance is not None:
        variance = array(variance)
    elif mean is not None and algorithm == "fast":
        variance = ops.relu(average(x * x) - centre * centre)
    else:
        variance = average(ops.square(_masked(where, x - centre, 0)))
    return (x - centre) * ops.rsqrt(variance + operand(epsilon))


def one_hot(
    x: Any, num_classes: int, *, dtype: Any = None, axis: Any = -1, out_sharding: Any = None
) -> Any:
    """1 where an index is the position along a new axis, or along a named one. An index out of
    range gives zeros."""
    made = _one_hot(x, num_classes, dtype, axis)
    return made if out_sharding is None else jax.sharding.reshard(made, out_sharding)


@fuse
def _one_hot(x: Any, num_classes: int, dtype: Any, axis: Any) -> Any:
    if (x := array(x)).dtype.kind == "u":
        x = x.to("int64")
    if isinstance(axis, str):
        if num_classes != (size := jax.lax.axis_size(axis)):
            raise ArgumentValueError(f"'num_classes' is {num_classes}, but {axis!r} has {size}")
        classes = array(jax.lax.axis_index(axis))
    else:
        after = x.ndim - geometry.axis(axis, x.ndim + 1, "axis")
        classes = ops.arange(num_classes, dtype="int32").reshape(num_classes, *[1] * after)
        x = ops.unsqueeze(x, axis)
    return (x == classes).to(jax.dtypes.canonicalize_dtype(float if dtype is None else dtype))
