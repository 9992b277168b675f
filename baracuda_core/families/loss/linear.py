"""linear_cross_entropy, a chunk of tokens at a time.

A chunk's logits are overwritten by their gradient, which two more products turn into the chunk's
rows of dx and its share of dW. Doing that in the backward pass would take the logits a second time:
four products for PyTorch's three. So where the loss is one number, the forward pass saves the
slopes, which are the gradients for a cotangent of 1, and the backward pass only scales them.
float16 is the exception: its slopes would underflow before a loss scale could lift them.
"""

from math import prod
from typing import Any

from baracuda_core import catalog
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.loss import classes
from baracuda_core.families.loss.product_sum import TILE_ROWS, ProductSum
from baracuda_core.families.map.backward import plan_with_gradients
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_WORKSPACE_BYTES = 1408 << 20  # for a chunk's logits and dW's float32 sums
_LEAST_BYTES, _MOST_BYTES = 384 << 20, 1024 << 20  # of logits. Few chunks keep dW's traffic low
_LINEAR = ("input", "linear_weight", "linear_bias")
_DIFFERENTIABLE = (*_LINEAR, "target", "weight")
_OPTIONS = ("ignore_index", "label_smoothing", "chunk_size")
_SHARE = """(1.0 if soft else 0.0 if t == ignored else w[t] if w is not None
    else 1.0 if 0 <= t < end else nan)"""  # a sample's, of a mean's divisor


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
    checks.axes("tokens, features", "features", input=input)
    shape, reduction = linear_weight.shape, arguments["reduction"]
    if len(shape) < 2 or shape[-1] != input.shape[-1] or (len(shape) > 2 and input.ndim == 1):
        raise ArgumentValueError(
            f"'linear_weight' has shape {shape}, not (classes, {input.shape[-1]})"
        )
    checks.shape(shape[:-1], linear_bias=linear_bias)
    checks.dtype(input.dtype, linear_weight=linear_weight, linear_bias=linear_bias)
    checks.positive(chunk_size=arguments["chunk_size"])
    options = arguments["weight"], _ignored(arguments), arguments["label_smoothing"], arguments
    samples = classes.cross_entropy(Spec(_logits_shape(arguments)), target, *options).reduced or ()
    dtype = input.dtype.wide if arguments["widen"] else input.dtype
    early = reduction != "none" and input.dtype is not dtypes.float16 and not target.dtype.inexact
    return [
        Spec(samples if reduction == "none" else (), dtype),
        Spec((), dtype.wide) if reduction == "mean" else None,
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


def _by_token(arguments: dict[str, Any]) -> tuple[Shape, Shape, Ref]:
    """The shapes of the logits and of the losses, and the target, all with a token axis."""
    target, shape = arguments["target"], _logits_shape(arguments)
    if arguments["input"].ndim == 1:
        target, shape = target.reshape(1, *(shape if target.dtype.inexact else ())), (1, *shape)
    return shape, geometry.replaced(shape, 1, 1), target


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
    (shape, _, target), (x, w, b) = _by_token(arguments), map(arguments.get, _LINEAR)
    dx, dw, db, dt, dc = gradients
    assert x and w
    tokens, width, features = shape[0], prod(shape[1:]), x.shape[-1]
    if not tokens * width:
        for ref in filter(None, (losses, *gradients)):
            p.clear(ref)
        return
    x, dx = (ref and ref.reshape(tokens, features) for ref in (x, dx))
    w, dw = (ref and ref.reshape(width, features) for ref in (w, dw))
    b, dt = b and b.reshape(width), dt and dt.reshape(*shape)
    size = min(arguments["chunk_size"] or _chunk_size(tokens, width * x.dtype.itemsize, dw), tokens)
    starts = range(0, tokens, size)
    bias_sums, class_sums = (
        ref and p.empty((len(starts), ref.size), losses.dtype) for ref in (db, dc)
    )
    weight_sum = dw and ProductSum(p, dw, len(starts))
    op = catalog.find("cross_entropy")
    kept, room = p.workspace_top, p.empty((size, width), x.dtype)

    for k, start in enumerate(starts):
        top, count = p.workspace_top, min(size, tokens - start)
        rows, own_target, own_losses, own_grad, own_dt = (
            _rows(ref, start, count) for ref in (x, target, losses, grad, dt)
        )
        logits = p.ops.linear(rows, w, b, out=room.narrow(0, 0, count))
        scores = logits.reshape(count, *shape[1:])
        given = scores, own_target, arguments["weight"], None, _ignored(arguments), None, "none"
        named = dict(zip(op.names, (*given, arguments["label_smoothing"])))
        wanted = {
            "input": scores,
            "target": own_dt,
            "weight": class_sums and class_sums.select(0, k),
        }
        plan_with_gradients(p, op, named, own_losses, own_grad, wanted if grad else {})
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


def plan(p: Builder, reduction: str, arguments: dict[str, Any], outputs: list[Any]) -> None:
    (output, divisor, *slopes), (shape, samples, target) = outputs, _by_token(arguments)
    wide, axes, weight = output.dtype.wide, range(len(shape)), arguments["weight"]
    losses, grad = p.empty(samples, wide), p.empty((), wide) if any(slopes) else None
    if reduction == "mean":
        divisor, soft = divisor or p.empty((), wide), target.dtype.inexact
        values: dict[str, Any] = {
            "t": None if soft else Exact(target.reshape(*samples)),
            "w": weight and Table(weight.reshape(shape[1]), 0, p.bad_index("target"), wide),
            "ignored": Exact(_ignored(arguments)),
            "end": Exact(shape[1]),
        }
        finish = "total, 1 / total"
        reduce(p, SUM, _SHARE, axes, [divisor, grad], finish, wide, x=losses, soft=soft, **values)
    elif grad:
        elementwise(p, "1.0", grad)
    _sweep(p, arguments, losses, grad, [*slopes, None, None])
    if reduction == "none":
        p.copy(output.reshape(*samples), losses)
    else:
        reduce(p, SUM, "x", axes, output, "total / n", wide, x=losses, n=divisor or 1)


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
        if divisor:
            grad = ops.map("grad / n", divisor.dtype, grad=grad, n=divisor)
        given = [arguments[name] for name in (*_DIFFERENTIABLE, *_OPTIONS)]
        made = ops.linear_cross_entropy_backward(grad, *given, wanted)
        found.update(zip(wanted, made if len(wanted) > 1 else [made]))
    weight, target = arguments["weight"], arguments["target"]
    if "weight" in needs and divisor and not target.dtype.inexact:
        # The loss is linear in the weights but for its divisor, which is the sum of w[target].
        share = -ops.sum(found["weight"] * weight.to(divisor.dtype)) / divisor
        formula, ignored = "cast(-1) if t == ignored else t", _ignored(arguments)
        keys = ops.map(formula, dtypes.int64, t=target.to(dtypes.int64), ignored=ignored)
        zeros, shares = (
            filled(ops, share, 0, shape=(weight.size,)),
            share.broadcast_to((keys.size,)),
        )
        sums = ops.put_rows(zeros, keys.reshape(keys.size), shares, True, reported=True)
        found["weight"] += sums.reshape(*weight.shape)
    return found


def infer_backward(arguments: dict[str, Any], wanted: tuple[str, ...]) -> list[Spec | None]:
    return _gradient_specs(arguments, wanted)


def plan_backward(
    p: Builder, grad: Ref, input: Ref, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    samples = _by_token(arguments)[1]
    grad = grad.reshape(*(() if grad.size == 1 else samples))
    _sweep(p, arguments, p.empty(samples, input.dtype.wide), grad, outputs)
