"""Hinge losses over classes, and over triplets.

The first two save each sample's slopes, the derivative of its loss, which the backward pass scales.
"""

from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.loss.class_weights import sums_by_class
from baracuda_core.families.loss.classes import check_indices, check_weight
from baracuda_core.families.loss.reduction import divisor_of, loss_spec, reduction_of, write_loss
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_THREADS = 128


def _matrix_shape(input: Spec) -> tuple[int, int]:
    """(samples, classes)"""
    require(input.ndim <= 2, "'input' must have the shape (N, C), (C,) or ()")
    samples, classes = (1, 1, *input.shape)[-2:]
    require(classes != 0, "'input' needs at least one class")
    return samples, classes


def infer_multi(
    input: Spec, target: Spec, weight: Spec | None, arguments: dict[str, Any]
) -> tuple[Spec, Spec]:
    samples, classes = _matrix_shape(input)
    require(arguments["p"] in (1, 2), "'p' must be 1 or 2")
    check_indices(target)
    check_weight(weight, classes)
    if target.ndim > 1 or target.size != samples:
        raise ArgumentValueError(f"'target' has shape {target.shape}, not ({samples},)")
    loss = loss_spec(reduction_of(arguments), target.shape, input.dtype)
    return loss, Spec((samples, classes), input.dtype.wide)


def plan_multi(
    p: Builder,
    input: Ref,
    target: Ref,
    weight: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    slopes: Ref | None,
) -> None:
    (samples, classes), wide, fault = _matrix_shape(input), input.dtype.wide, p.bad_index("target")
    x, losses, pull = input.reshape(samples, classes), *(p.empty((samples, 1), wide) for _ in "ab")
    values: dict[str, Any] = {
        "x": x,
        "row": Table(x, 1, fault),
        "t": Exact(target.reshape(samples, 1)),
        "c": Position(x.shape, 1),
        "w": weight and Table(weight.reshape(classes), 0, fault, wide),
        "margin": arguments["margin"],
        "classes": classes,
        "end": Exact(classes),
        "squared": arguments["p"] == 2,
    }
    shared = """
z = margin - row[t] + x
known = 0 <= t < end
k = (1 if w is None else w[t]) / classes if known else nan
counts = (z > 0 and c != t) or not known
loss = k * (z * z if squared else z) if counts else 0
slope = (2 * k * z if squared else k) if counts else 0
"""
    reduce(p, SUM, f"{shared}loss, slope", [1], [losses, pull], compute=wide, **values)
    elementwise(p, f"{shared}-pull if c == t else slope", [slopes], wide, pull=pull, **values)
    write_loss(p, "x", losses.shape, reduction_of(arguments), output, x=losses)


def infer_multilabel(input: Spec, target: Spec, arguments: dict[str, Any]) -> tuple[Spec, Spec]:
    shape = _matrix_shape(input)
    check_indices(target)
    if target.shape != input.shape and (
        max(input.ndim, target.ndim) > 1 or target.size != input.size
    ):
        raise ArgumentValueError(f"'target' has shape {target.shape}, not {input.shape}")
    loss = loss_spec(reduction_of(arguments), input.shape[:-1], input.dtype)
    return loss, Spec(shape, input.dtype.wide)


def _multilabel_on_host(
    fault: Fault, x: Array, target: Array, losses: Array, slopes: Array
) -> None:
    classes = x.shape[1]
    if (bad := (target < -1) | (target >= classes)).any():
        raise fault.exception(target[bad][0])
    for n, (scores, labels) in enumerate(zip(cast(x, dtypes.as_dtype(losses.dtype)), target)):
        labels = labels[np.logical_and.accumulate(labels >= 0)]
        z = 1 - scores[labels, None] + scores
        counts = (z > 0) & ~np.isin(np.arange(classes), labels)
        losses[n] = z[counts].sum() / classes
        slopes[n] = (counts.sum(0) - np.bincount(labels, counts.sum(1), classes)) / classes


def plan_multilabel(
    p: Builder, input: Ref, target: Ref, arguments: dict[str, Any], output: Ref, slopes: Ref | None
) -> None:
    shape, wide, fault = _matrix_shape(input), input.dtype.wide, p.bad_index("target")
    x, labels = (p.dense(ref.reshape(*shape)) for ref in (input, target))
    losses, slopes = p.empty(shape[:1], wide), slopes or p.empty(shape, wide)
    if p.on_host:
        p.host(_multilabel_on_host, fault, x, labels, losses, slopes)
    else:
        name = f"multilabel_margin<{x.dtype.ctype}, {labels.dtype.ctype}>"
        kernel, marks = Kernel("loss/multilabel_margin.cu", name), p.zeros(shape, dtypes.bool_)
        p.launch(
            kernel, shape[0], _THREADS, shape[1], x, labels, p.raising(fault), marks, losses, slopes
        )
    write_loss(p, "x", losses.shape, reduction_of(arguments), output, x=losses)


def gradient(
    ops: Ops, needs: set[str], grad: Value, slopes: Value, arguments: dict[str, Any]
) -> dict[str, Value]:
    like, n = arguments["input"], divisor_of(reduction_of(arguments), slopes.shape[:1])
    scaled = ops.map("g / n * s", like.dtype, g=grad.reshape(grad.size, 1), n=n, s=slopes)
    found = {"input": scaled.reshape(*like.shape)}
    if "weight" in needs:
        target, *options = (arguments[name] for name in ("target", "p", "margin"))
        each = ops.multi_margin_loss(like.to(slopes.dtype), target, *options, reduction="none")
        terms = ops.map("g / n * each", slopes.dtype, g=grad, n=n, each=each)
        found["weight"] = sums_by_class(ops, terms, target, arguments["weight"])
    return found


def triplet(
    ops: Ops, anchor: Value, positive: Value, negative: Value, arguments: dict[str, Any]
) -> Any:
    margin, reduction = arguments["margin"], reduction_of(arguments)
    require(margin > 0, "'margin' must be positive")
    require(
        anchor.ndim == positive.ndim == negative.ndim,
        "'anchor', 'positive' and 'negative' need the same number of axes",
    )
    dtype = dtypes.result_type((anchor, positive, negative))
    dtype = dtype if dtype.inexact else dtypes.float32
    anchor, positive, negative = (x.to(dtype.wide) for x in (anchor, positive, negative))

    def distance(a: Value, b: Value) -> Any:
        return ops.linalg_vector_norm(a - b + arguments["eps"], arguments["p"], -1)

    near, far = distance(anchor, positive), distance(anchor, negative)
    if arguments["swap"]:
        far = ops.minimum(far, distance(positive, negative))
    one = ops.full((1,) * far.ndim, 1, dtype=far.dtype, device=far.device)
    return ops.margin_ranking_loss(far, near, one, margin, reduction=reduction).to(dtype.real)
