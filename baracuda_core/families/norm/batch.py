"""batch_norm and its backward pass."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import ArgumentValueError, require
from baracuda_core.families.map import elementwise
from baracuda_core.families.reduce import SUM, reduce
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

_PER_CHANNEL = ("running_mean", "running_var", "weight", "bias")


def infer(input: Spec, training: bool, arguments: dict[str, Any]) -> tuple[Spec, Spec, Spec]:
    require(input.ndim >= 2 or input.size == 0, "'input' needs a batch axis and a channel axis")
    channels = input.shape[:2][-1]
    for name in _PER_CHANNEL:
        if arguments[name] and arguments[name].shape != (channels,):
            raise ArgumentValueError(
                f"'{name}' has shape {arguments[name].shape}, not ({channels},)"
            )
    tracked = [arguments[name] is not None for name in _PER_CHANNEL[:2]]
    require(
        all(tracked) or (training and not any(tracked)),
        "'running_mean' and 'running_var' go together, and evaluation needs both",
    )
    require(
        not training or input.size != channels or not channels,
        "training needs 'input' to have more than one value a channel",
    )
    return input.like(), Spec((channels,), input.dtype.wide), Spec((channels,), input.dtype.wide)


def _along_channels(input: Ref, **vectors: Ref | None) -> dict[str, Any]:
    ones = (1,) * (input.ndim - 2)
    return {name: ref and ref.reshape(*ref.shape, *ones) for name, ref in vectors.items()}


def plan(p: Builder, input: Ref, arguments: dict[str, Any], outputs: list[Any]) -> None:
    wide, channels = input.dtype.wide, input.shape[:2][-1]
    mean, rstd = (ref or p.empty((channels,), wide) for ref in outputs[1:])
    if not input.size:
        p.clear(mean)
        p.clear(rstd)
        return
    old = {"m": arguments["running_mean"], "v": arguments["running_var"]}
    if arguments["training"]:
        axes, n, var = (
            [0, *range(2, input.ndim)],
            input.size // channels,
            p.empty((channels,), wide),
        )
        reduce(p, SUM, "x", axes, mean, finish="total / n", x=input, n=n)
        centre = _along_channels(input, m=mean)
        reduce(p, SUM, "(x - m) * (x - m)", axes, var, finish="total / n", x=input, n=n, **centre)
        elementwise(p, "rsqrt(var + eps)", rstd, wide, var=var, eps=arguments["eps"])
        update = "m + k * (mean - m), v + k * (var * n / (n - 1) - v)"
        elementwise(
            p,
            update,
            [*old.values()],
            wide,
            mean=mean,
            var=var,
            n=n,
            k=arguments["momentum"],
            **old,
        )
    else:
        elementwise(p, "m, rsqrt(v + eps)", [mean, rstd], wide, eps=arguments["eps"], **old)
    vectors = _along_channels(input, m=mean, r=rstd, w=arguments["weight"], b=arguments["bias"])
    formula = "(x - m) * r * (1 if w is None else w) + (0 if b is None else b)"
    elementwise(p, formula, outputs[0], wide, x=input, **vectors)


def gradient(
    ops: Ops, grad: Value, input: Value, weight: Value, mean: Value, rstd: Value, training: bool
) -> dict[str, Value]:
    grads = ops.batch_norm_backward(grad, input, weight, mean, rstd, training)
    return dict(zip(("input", "weight", "bias"), grads))


def infer_backward(input: Spec, mean: Spec) -> tuple[Spec, Spec, Spec]:
    return input.like(), mean.like(), mean.like()


def plan_backward(
    p: Builder,
    grad: Ref,
    input: Ref,
    weight: Ref | None,
    mean: Ref,
    rstd: Ref,
    training: bool,
    outputs: list[Ref],
) -> None:
    dx, dw, db = outputs
    if not input.size:
        p.clear(dw)
        p.clear(db)
        return
    axes, n = [0, *range(2, input.ndim)], input.size // input.shape[1]
    values = {"dy": grad, "x": input, **_along_channels(input, m=mean, r=rstd, w=weight)}
    reduce(p, SUM, "dy", axes, db, dy=grad)
    reduce(p, SUM, "dy * (x - m) * r", axes, dw, **values)
    formula = "(dy - (db + (x - m) * r * dw) / n if training else dy) * r * (1 if w is None else w)"
    sums = _along_channels(input, dw=dw, db=db)
    elementwise(p, formula, dx, mean.dtype, n=n, training=training, **values, **sums)
