"""linear_cross_entropy, a chunk of tokens at a time.

A chunk's logits are overwritten by their gradient, which two more products turn into the chunk's
rows of dx and its share of dW. Doing that in the backward pass would take the logits a second time:
four products for PyTorch's three. So where the loss is one number, the forward pass saves the
slopes, which are the gradients for a cotangent of 1, and the backward pass only scales them.
float16 is the exception: its slopes would underflow before a loss scale could lift them.
"""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.loss import class_weights, classes, cross_entropy
from baracuda_core.families.loss.classes import OWN_WEIGHT, Targets
from baracuda_core.families.loss.product_sum import TILE_ROWS, ProductSum
from baracuda_core.families.loss.reduction import loss_spec, reduction_of
from baracuda_core.ir.operands import Position
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_WORKSPACE_BYTES = 1408 << 20  # for a chunk's logits and dW's float32 sums
_LEAST_BYTES, _MOST_BYTES = 384 << 20, 1024 << 20  # of logits. Few chunks keep dW's traffic low
_LINEAR = ("input", "linear_weight", "linear_bias")
_DIFFERENTIABLE = (*_LINEAR, "target", "weight")
_OPTIONS = ("ignore_index", "label_smoothing", "chunk_size")


def _logits_shape(arguments: dict[str, Any]) -> Shape:
    return (*arguments["input"].shape[:-1], *arguments["linear_weight"].shape[:-1])


def _ignored(arguments: dict[str, Any]) -> int:
    return -100 if (ignored := arguments["ignore_index"]) is None else int(ignored)


def infer(
    input: Spec,
    linear_weight: Spec,
    linear_bias: Spec | None,
    target: Spec,
    arguments: dict[str, Any],
) -> list[Spec | None]:
    require(input.ndim in (1, 2), "'input' must have the shape (tokens, features) or (features,)")
    shape, size = linear_weight.shape, arguments["chunk_size"]
    if len(shape) < 2 or shape[-1] != input.shape[-1] or (len(shape) > 2 and input.ndim == 1):
        raise ArgumentValueError(
            f"'linear_weight' has shape {shape}, not (classes, {input.shape[-1]})"
        )
    if linear_bias and linear_bias.shape != shape[:-1]:
        raise ArgumentValueError(f"'linear_bias' has shape {linear_bias.shape}, not {shape[:-1]}")
    for name in _LINEAR:
        if (spec := arguments[name]) and spec.dtype is not input.dtype:
            raise ArgumentTypeError(f"'{name}' is {spec.dtype}; convert it to {input.dtype}")
    require(size is None or size > 0, "'chunk_size' must be positive")
    options = arguments["weight"], _ignored(arguments), arguments["label_smoothing"]
    samples = cross_entropy.check(_logits_shape(arguments), target, *options)
    reduction = reduction_of(arguments)
    early = reduction != "none" and input.dtype is not dtypes.float16 and not target.dtype.inexact
    return [
        loss_spec(reduction, samples, input.dtype.wide if arguments["widen"] else input.dtype),
        classes.divisor_spec(reduction, input.dtype),
        *_gradient_specs(arguments, _LINEAR if early else ())[: len(_LINEAR)],
    ]


def _gradient_specs(arguments: dict[str, Any], wanted: tuple[str, ...]) -> list[Spec | None]:
    specs = {
        name: Spec(arguments[name].shape, arguments[name].dtype)
        for name in wanted
        if arguments[name]
    }
    if "weight" in specs:  # a mean's divisor has a share still to come
        specs["weight"] = Spec(specs["weight"].shape, arguments["input"].dtype.wide)
    return [*map(specs.get, _DIFFERENTIABLE)]


def _targets(arguments: dict[str, Any]) -> Targets:
    """With a token axis, even where the input has none."""
    target, shape = arguments["target"], _logits_shape(arguments)
    if arguments["input"].ndim == 1:
        target, shape = target.reshape(1, *(shape if target.dtype.inexact else ())), (1, *shape)
    return Targets(
        shape, target, arguments["weight"], _ignored(arguments), arguments["label_smoothing"]
    )


def _chunk_size(tokens: int, row_bytes: int, dw: Ref | None) -> int:
    if tokens * row_bytes <= _MOST_BYTES:
        return tokens
    room = _WORKSPACE_BYTES - (ProductSum.workspace_bytes(dw) if dw else 0)
    most = max(min(max(room, _LEAST_BYTES), _MOST_BYTES) // row_bytes, 1)
    unit = TILE_ROWS if most >= TILE_ROWS else 1
    units, most_units = ceil_div(tokens, unit), most // unit
    return ceil_div(units, ceil_div(units, most_units)) * unit


def _rows(ref: Ref | None, start: int, count: int) -> Any:
    """A chunk's part of a tensor; a 0-d one serves every chunk."""
    return ref.narrow(0, start, count) if ref and ref.ndim else ref


def _sweep(
    p: Builder, arguments: dict[str, Any], losses: Ref, grad: Ref | None, gradients: list[Any]
) -> None:
    """Writes each sample's loss and, from `grad`, the `gradients` that are not None."""
    targets, (x, w, b) = _targets(arguments), map(arguments.get, _LINEAR)
    dx, dw, db, dt, dc = gradients
    assert x and w
    tokens, width, features = targets.shape[0], prod(targets.shape[1:]), x.shape[-1]
    if not tokens * width:
        for ref in filter(None, (losses, *gradients)):
            p.clear(ref)
        return
    x, dx = (ref and ref.reshape(tokens, features) for ref in (x, dx))
    w, dw = (ref and ref.reshape(width, features) for ref in (w, dw))
    b, dt = b and b.reshape(width), dt and dt.reshape(*targets.shape)
    size = min(arguments["chunk_size"] or _chunk_size(tokens, width * x.dtype.itemsize, dw), tokens)
    starts = range(0, tokens, size)
    bias_sums, class_sums = (
        ref and p.empty((len(starts), ref.size), losses.dtype) for ref in (db, dc)
    )
    weight_sum = dw and ProductSum(p, dw, len(starts))
    kept, room = p.workspace_top, p.empty((size, width), x.dtype)

    for k, start in enumerate(starts):
        top, count = p.workspace_top, min(size, tokens - start)
        rows, target, own_losses, own_grad, own_dt = (
            _rows(ref, start, count) for ref in (x, targets.target, losses, grad, dt)
        )
        logits = p.ops.linear(rows, w, b, out=room.narrow(0, 0, count))
        chunk = targets._replace(shape=(count, *targets.shape[1:]), target=target)
        own_dc = class_sums and class_sums.select(0, k)
        _chunk_losses(p, logits.reshape(*chunk.shape), chunk, own_losses, own_grad, own_dt, own_dc)
        if dx:
            p.ops.matmul(logits, w, out=_rows(dx, start, count))
        if weight_sum:
            weight_sum.add(logits.mT, rows)
        if bias_sums:
            reduce(p, SUM, "x", [0], bias_sums.select(0, k), x=logits)
        p.workspace_top = top  # the next chunk takes over this one's workspace
    p.workspace_top = kept
    if weight_sum:
        weight_sum.finish()
    for total, sums in (db, bias_sums), (dc, class_sums):
        reduce(p, SUM, "x", [0], [total], x=sums)


def _chunk_losses(
    p: Builder,
    logits: Ref,
    targets: Targets,
    losses: Ref,
    grad: Ref | None,
    dt: Ref | None,
    dc: Ref | None,
) -> None:
    """Given `grad`, it leaves the logits' gradient in their place."""
    statistics = p.empty((len(cross_entropy.STATISTICS), *targets.samples), losses.dtype)
    if cross_entropy.fits_rows(p, logits, targets) and not dc:
        cross_entropy.losses_by_rows(p, logits, targets, losses, statistics, grad)
        return
    cross_entropy.losses_in_passes(p, logits, targets, losses, statistics)
    for name, output in (("target", dt), ("weight", dc), ("input", logits)):
        if grad and output:
            cross_entropy.write_gradient(p, name, output, grad, logits, targets, statistics)


def plan(p: Builder, arguments: dict[str, Any], outputs: list[Any]) -> None:
    (output, divisor, *slopes), targets = outputs, _targets(arguments)
    wide, reduction = output.dtype.wide, reduction_of(arguments)
    losses, share = p.empty(targets.samples, wide), p.empty((), wide) if slopes[0] else None
    if share and reduction == "mean":
        values, axes = targets.by_sample(p, wide), range(losses.ndim)
        values["each"] = Position(losses.shape)
        reduce(p, SUM, f"{OWN_WEIGHT}own", axes, share, "1 / total", wide, **values)
    elif share:
        elementwise(p, "1.0", share)
    _sweep(p, arguments, losses, share, [*slopes, None, None])
    targets.reduce(p, "loss", reduction, output, divisor, loss=losses)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    arguments: dict[str, Any],
    divisor: Value | None,
    input_slope: Value | None,
    weight_slope: Value | None,
    bias_slope: Value | None,
) -> dict[str, Value]:
    slopes = zip(_LINEAR, (input_slope, weight_slope, bias_slope))
    found = {n: ops.map("g * s", s.dtype, g=grad, s=s) for n, s in slopes if s and n in needs}
    if wanted := tuple(name for name in _DIFFERENTIABLE if name in needs and name not in found):
        grad = classes.sample_gradient(ops, grad, divisor, _logits_shape(arguments))
        given = [arguments[name] for name in (*_DIFFERENTIABLE, *_OPTIONS)]
        made = ops.linear_cross_entropy_backward(grad, *given, wanted)
        found.update(zip(wanted, made if len(wanted) > 1 else [made]))
    if "weight" in needs:
        weight, target = arguments["weight"], arguments["target"]
        found["weight"] = class_weights.gradient(
            ops, found["weight"], weight, target, _ignored(arguments), divisor
        )
    return found


def infer_backward(arguments: dict[str, Any], wanted: tuple[str, ...]) -> list[Spec | None]:
    return _gradient_specs(arguments, wanted)


def plan_backward(
    p: Builder, grad: Ref, input: Ref, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    grad = grad.reshape() if grad.size == 1 else grad
    _sweep(p, arguments, p.empty(_targets(arguments).samples, input.dtype.wide), grad, outputs)
