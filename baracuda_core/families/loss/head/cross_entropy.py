"""linear_cross_entropy, a chunk of tokens at a time.

A chunk's logits are overwritten by their gradient, which two more products turn into the chunk's
rows of dx and its share of dW. Doing that in the backward pass would take the logits a second time:
four products for PyTorch's three. So where the loss is one number, the forward pass saves the
slopes, which are the gradients for a cotangent of 1, and the backward pass only scales them.
"""

from math import inf
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.loss import classes
from baracuda_core.families.loss.head import logits
from baracuda_core.families.loss.head.chunks import TOKENS, Chunk, Head, sweep, tokens_in_chunk
from baracuda_core.families.loss.head.class_rows import score
from baracuda_core.families.loss.head.logits import LINEAR, Scaling
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_DIFFERENTIABLE = (*LINEAR, "target", "weight")
_OPTIONS = ("ignore_index", "label_smoothing", "chunk_size", "logit_scale", "softcap", "z_loss")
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
    Scaling.of(arguments)
    if not 0 <= arguments["z_loss"] < inf:
        raise checks.bad_value("z_loss", arguments["z_loss"], "be finite, and not negative")
    scores, soft = arguments["return_accuracy"], target.dtype.inexact
    require(not (scores and soft), "'return_accuracy' needs class indices as 'target'")
    dtype = input.dtype.wide if arguments["widen"] else input.dtype
    shape = samples if reduction == "none" else ()
    early = reduction != "none" and logits.has_slopes(input) and not soft
    return [
        Spec(shape, dtype),
        Spec(shape, dtype.wide) if scores else None,
        Spec((), dtype.wide) if reduction == "mean" else None,
        *logits.gradient_specs(arguments, LINEAR, LINEAR if early else ()),
    ]


def _by_token(arguments: dict[str, Any]) -> tuple[Shape, Shape, Ref]:
    """The shapes of the logits and of the losses, and the target, all with a token axis."""
    target, shape = arguments["target"], _logits_shape(arguments)
    if arguments["input"].ndim == 1:
        target, shape = target.reshape(1, *(shape if target.dtype.inexact else ())), (1, *shape)
    return shape, geometry.replaced(shape, 1, 1), target


def _sweep(
    p: Builder, arguments: dict[str, Any], results: list[Any], grad: Any, gradients: list[Any]
) -> None:
    """Writes each sample's loss and hit and, from `grad`, the `gradients` that are not None."""
    (shape, _, target), (dt, dc) = _by_token(arguments), gradients[3:]
    head = Head.of([arguments[name] for name in LINEAR], gradients[:3])
    size = arguments["chunk_size"] or tokens_in_chunk([head], head.shape[1] * head.x.dtype.itemsize)
    if 0 in shape:
        for ref in filter(None, (*results, dt, dc)):
            p.clear(ref)
        dc = None
    class_sums = dc and p.empty((geometry.ceil_div(shape[0], size), dc.size), dc.dtype)
    options = {name: arguments[name] for name in ("weight", "label_smoothing")}
    options["ignore_index"] = _ignored(arguments)

    def step(chunk: Chunk, part: Head) -> list[Ref]:
        sums = p.ops.linear(*part[:3], out=p.empty(part.shape, part.x.dtype))
        scores = sums.reshape(chunk.length, *shape[1:])
        wanted = {
            "input": scores if part.learns else None,
            "target": chunk.of(dt and dt.reshape(*shape)),
            "weight": class_sums and class_sums.select(0, chunk.number),
        }
        given = {"input": scores, "target": chunk.of(target), **options}
        extras = Scaling.of(arguments), arguments["z_loss"]
        score(p, given, *extras, [*map(chunk.of, results)], chunk.of(grad), wanted)
        return [sums]

    sweep(p, [head], TOKENS, size, step)
    reduce(p, SUM, "x", [0], [dc], x=class_sums)


def plan(p: Builder, reduction: str, arguments: dict[str, Any], outputs: list[Any]) -> None:
    (output, accuracy, divisor, *slopes), (shape, samples, target) = outputs, _by_token(arguments)
    wide, axes, weight = output.dtype.wide, range(len(shape)), arguments["weight"]
    losses, grad = p.empty(samples, wide), p.empty((), wide) if any(slopes) else None
    hits = accuracy and (
        accuracy.reshape(*samples) if reduction == "none" else p.empty_like(losses)
    )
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
    _sweep(p, arguments, [losses, hits], grad, [*slopes, None, None])
    if reduction == "none":
        p.copy(output.reshape(*samples), losses)
        return
    reduce(p, SUM, "x", axes, output, "total / n", wide, x=losses, n=divisor or 1)
    if accuracy:
        values = {"t": Exact(target.reshape(*samples)), "ignored": Exact(_ignored(arguments))}
        finish = "total[0] / maximum(total[1], 1)"
        reduce(p, SUM, "hit, t != ignored", axes, accuracy, finish, wide, hit=hits, **values)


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
    def backward(wanted: tuple[str, ...]) -> Any:
        each = ops.map("grad / n", divisor.dtype, grad=grad, n=divisor) if divisor else grad
        given = [arguments[name] for name in (*_DIFFERENTIABLE, *_OPTIONS)]
        return ops.linear_cross_entropy_backward(each, *given, wanted)

    slopes = input_slope, weight_slope, bias_slope
    found = logits.loss_gradients(ops, needs, grad, slopes, _DIFFERENTIABLE, backward)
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
    *specs, weight = logits.gradient_specs(arguments, _DIFFERENTIABLE, wanted)
    # A mean's divisor has a share of the class weights' gradient still to come.
    return [*specs, weight and Spec(weight.shape, arguments["input"].dtype.wide)]


def plan_backward(
    p: Builder, grad: Ref, input: Ref, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    samples = _by_token(arguments)[1]
    grad = grad.reshape(*(() if grad.size == 1 else samples))
    _sweep(p, arguments, [p.empty(samples, input.dtype.wide), None], grad, outputs)
