"""ctc_loss: its checks, and its launches. ctc.cu explains the method; ctc_host.py is its twin."""

from typing import Any

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import WARP, Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import float64
from baracuda_core.base.errors import ArgumentValueError, OutOfRangeError, require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.constants import constant_vector
from baracuda_core.families.loss import ctc_host
from baracuda_core.families.loss.classes import CLASS_DTYPES
from baracuda_core.families.loss.reduction import reduction_of
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_SOURCE = "loss/ctc.cu"
_THREADS, _MOST_THREADS = 128, 1024
_LENGTHS = ("input_lengths", "target_lengths")


def _saved_specs(log_probs: Spec, targets: Spec, target_lengths: Spec | Shape) -> list[Spec]:
    """The losses, the paths, the labels and the lengths."""
    steps, batch = log_probs.shape[0], log_probs.shape[1] if log_probs.ndim == 3 else 1
    longest = min(steps, targets.shape[-1])  # a label takes a step at least
    if not isinstance(target_lengths, Spec):
        longest = min(longest, max((0, *target_lengths)))
    return [
        Spec((batch,), log_probs.dtype.wide),
        Spec((2, batch, steps, 2 * longest + 1), log_probs.dtype.wide),
        Spec((batch, longest, 3), dtypes.int32),
        Spec((batch, 2), dtypes.int32),
    ]


def infer(log_probs: Spec, targets: Spec, blank: int, arguments: dict[str, Any]) -> list[Spec]:
    require(log_probs.ndim in (2, 3), "'log_probs' must have the shape (T, N, C) or (T, C)")
    batch, classes = log_probs.shape[1] if log_probs.ndim == 3 else 1, log_probs.shape[-1]
    if not 0 <= blank < classes:
        raise OutOfRangeError(f"'blank' is {blank}; it must lie in [0, {classes - 1}]")
    checks.dtype(*CLASS_DTYPES, targets=targets)
    if targets.ndim != 1 and targets.shape[:-1] != (batch,):
        raise ArgumentValueError(
            f"'targets' has shape {targets.shape}; it must be ({batch}, S), or all in one row"
        )
    for name in _LENGTHS:
        if isinstance(lengths := arguments[name], Spec):
            checks.dtype(*CLASS_DTYPES, **{name: lengths})
        count = lengths.size if isinstance(lengths, Spec) else len(lengths)
        require(count == batch, f"'{name}' needs one length for each sample")
    loss = Spec(log_probs.shape[1:-1] if reduction_of(arguments) == "none" else (), log_probs.dtype)
    return [loss, *_saved_specs(log_probs, targets, arguments["target_lengths"])]


def _as_tensor(p: Builder, lengths: Ref | Shape) -> Ref:
    if isinstance(lengths, Ref):
        return p.dense(lengths.reshape(lengths.size), dtypes.int64)
    return constant_vector(p, lengths, dtypes.int64)


def _batched(log_probs: Ref) -> Ref:
    return log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)


def _problem(x: Ref, blank: int, labels: Ref, lengths: Ref) -> Any:
    """The kernel argument Ctc<T>."""
    return struct(x, *x.strides, *x.shape, labels.shape[1], i32(blank), labels, lengths)


def plan(
    p: Builder,
    log_probs: Ref,
    targets: Ref,
    blank: int,
    arguments: dict[str, Any],
    outputs: list[Any],
) -> None:
    x, targets, paths = _batched(log_probs), p.dense(targets), outputs[2]
    specs = _saved_specs(log_probs, targets, arguments["target_lengths"])
    losses, labels, lengths = (outputs[1 + k] or p.empty_like(specs[k]) for k in (0, 2, 3))
    given = [_as_tensor(p, arguments[name]) for name in _LENGTHS]
    faults = [
        *(p.fault(f"'{name}' holds {{}}, which is out of range") for name in _LENGTHS),
        p.bad_index("targets"),
    ]
    if p.on_host:
        p.host(ctc_host.prepare, x.shape, targets, *given, *faults, labels, lengths)
        p.host(ctc_host.forward, x, blank, labels, lengths, losses, paths)
    else:
        batch, states, problem = x.shape[1], specs[1].shape[-1], _problem(x, blank, labels, lengths)
        kernel = Kernel(_SOURCE, f"ctc_prepare<{x.dtype.ctype}, {targets.dtype.ctype}>")
        layout = targets.shape[-1], targets.ndim == 1
        p.launch(
            kernel, batch, _THREADS, problem, targets, *layout, *given, *map(p.raising, faults)
        )
        grid, row_bytes = (batch, 2 if paths else 1), 2 * states * float64.itemsize
        rows = p.empty((*grid, 2, states), float64) if row_bytes > p.gpu.shared_bytes else None
        p.launch(
            Kernel(_SOURCE, f"ctc_paths<{x.dtype.ctype}, {str(rows is None).lower()}>"),
            grid,
            min(ceil_div(states, WARP) * WARP, _MOST_THREADS),
            *(problem, rows, paths, losses),
            shared_bytes=0 if rows else row_bytes,
        )
    mean, loss = arguments["reduction"] == "mean", "(0 if zeroes and x == inf else x)"
    values = {"x": losses, "zeroes": arguments["zero_infinity"], "n": lengths.select(1, 1)}
    if arguments["reduction"] == "none":
        elementwise(p, loss, outputs[0].reshape(losses.size), **values)
    else:
        term, count = loss + " / maximum(n, 1.0)" * mean, losses.size if mean else 1
        reduce(p, SUM, term, [0], outputs[0], "total / count", count=count, **values)


def gradient(
    ops: Ops,
    grad: Value,
    log_probs: Value,
    blank: int,
    reduction: str,
    zero_infinity: bool,
    losses: Value,
    paths: Value,
    labels: Value,
    lengths: Value,
) -> Any:
    n = lengths.narrow(1, 1, 1).squeeze(1)
    values = {"g": grad, "n": n, "batch": losses.size, "like": losses}
    formula = "g / (batch * maximum(n, 1.0))" if reduction == "mean" else "g"
    scales = ops.map(formula, losses.dtype, **values)
    return ops.ctc_loss_backward(
        log_probs, scales, losses, paths, labels, lengths, blank, zero_infinity
    )


def infer_backward(log_probs: Spec) -> Spec:
    return Spec(log_probs.shape, log_probs.dtype)


def plan_backward(
    p: Builder,
    log_probs: Ref,
    blank: int,
    zero_infinity: bool,
    arguments: dict[str, Any],
    output: Ref,
) -> None:
    names = "scales", "losses", "paths", "labels", "lengths"
    *found, labels, lengths = (p.dense(arguments[name]) for name in names)
    x, dx = _batched(log_probs), _batched(output)
    if p.on_host:
        p.host(ctc_host.backward, x, blank, labels, lengths, *found, zero_infinity, dx)
        return
    kernel = Kernel(_SOURCE, f"ctc_gradient<{x.dtype.ctype}>")
    blocks = ceil_div(x.shape[0] * x.shape[1], _THREADS // WARP)
    p.launch(
        kernel, blocks, _THREADS, _problem(x, blank, labels, lengths), *found, zero_infinity, dx
    )
