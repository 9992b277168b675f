"""Hinge losses over classes, and over triplets."""

from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.loss.classes import CLASS_DTYPES, check_weight
from baracuda_core.families.loss.reduction import losses, reduction_of
from baracuda_core.families.map.traits import Rows
from baracuda_core.ir.functions import Array, cast

_THREADS = 128


def _matrix_shape(input: Spec) -> tuple[int, int]:
    """(samples, classes)"""
    require(input.ndim <= 2, "'input' must have the shape (N, C), (C,) or ()")
    samples, classes = (1, 1, *input.shape)[-2:]
    require(classes != 0, "'input' needs at least one class")
    return samples, classes


def multi(input: Spec, target: Spec, weight: Spec | None, arguments: dict[str, Any]) -> Rows:
    samples, classes = shape = _matrix_shape(input)
    checks.one_of((1, 2), p=arguments["p"])
    checks.dtype(*CLASS_DTYPES, target=target)
    checks.shape((samples,), *[()] * bool(samples == 1), target=target)
    check_weight(weight, classes)
    shapes = {"input": shape, "target": (samples, 1)} | ({"weight": (classes,)} if weight else {})
    return losses(reduction_of(arguments), target.shape, [1], shapes=shapes)


def infer_multilabel(input: Spec, target: Spec) -> tuple[Spec, Spec]:
    shape = _matrix_shape(input)
    checks.dtype(*CLASS_DTYPES, target=target)
    checks.shape(input.shape, *[(), (1,)] * bool(input.ndim < 2 and input.size == 1), target=target)
    return Spec(input.shape[:-1], input.dtype.wide), Spec(shape, input.dtype.wide)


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


def plan_multilabel(p: Builder, input: Ref, target: Ref, output: Ref, slopes: Ref | None) -> None:
    shape, fault = _matrix_shape(input), p.bad_index("target")
    x, labels = (p.dense(ref.reshape(*shape)) for ref in (input, target))
    results = output.reshape(shape[0]), slopes or p.empty(shape, output.dtype)
    if p.on_host:
        p.host(_multilabel_on_host, fault, x, labels, *results)
        return
    name = f"multilabel_margin<{x.dtype.ctype}, {labels.dtype.ctype}>"
    kernel, marks = Kernel("loss/multilabel_margin.cu", name), p.zeros(shape, dtypes.bool_)
    p.launch(kernel, shape[0], _THREADS, shape[1], x, labels, p.raising(fault), marks, *results)


def multilabel_gradient(ops: Ops, grad: Value, slopes: Value, input_spec: Spec) -> Any:
    scaled = ops.map("g * s", input_spec.dtype, g=grad.reshape(grad.size, 1), s=slopes)
    return scaled.reshape(*input_spec.shape)


def multilabel(ops: Ops, input: Value, target: Value, arguments: dict[str, Any]) -> Any:
    reduction, each = reduction_of(arguments), ops.multilabel_margins(input, target)
    return (each if reduction == "none" else getattr(ops, reduction)(each)).to(input.dtype)


def triplet(
    ops: Ops, anchor: Value, positive: Value, negative: Value, arguments: dict[str, Any]
) -> Any:
    margin, reduction = arguments["margin"], reduction_of(arguments)
    checks.positive(margin=margin)
    checks.rank(anchor.ndim, positive=positive, negative=negative)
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
