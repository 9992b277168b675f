"""Norms with a weight and a bias for each channel: batch_norm, instance_norm and group_norm.

Statistics have the shape (samples, groups): (N, G) in group_norm, (N, C) in instance_norm, and
(1, C) in batch_norm and wherever running statistics stand in. The passes first reduce each channel
on its own, which reads NCHW and channels-last alike in memory order; what follows, up to the last
map, works on one number a channel.
"""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.ir.reducers import MOMENTS
from baracuda_core.schedules.formulas import along, elementwise, reduce

_RUNNING = ("running_mean", "running_var")
_SCALE = "r = rsqrt(v + eps); m, r, r if w is None else r * w"
_BLEND = "rm + k * (m - rm), rv + k * (v * n / (n - 1) - rv)"  # with the variance unbiased


def _results(input: Spec, arguments: dict[str, Any], samples: int, groups: int) -> list[Spec]:
    parameters = {name: arguments.get(name) for name in (*_RUNNING, "weight", "bias")}
    checks.shape(input.shape[:2][-1:], **parameters)
    checks.kind(input.dtype.kind, **parameters)
    return [input.like(), *(Spec((samples, groups), input.dtype.wide) for _ in range(2))]


def _check_running(arguments: dict[str, Any], measures: bool) -> None:
    tracked = [arguments[name] is not None for name in _RUNNING]
    require(
        all(tracked) or (measures and not any(tracked)),
        "'running_mean' and 'running_var' go together, and evaluation needs both",
    )


def infer_batch(input: Spec, training: bool, arguments: dict[str, Any]) -> list[Spec]:
    require(input.ndim >= 2 or input.size == 0, "'input' needs a batch axis and a channel axis")
    _check_running(arguments, training)
    channels = input.shape[:2][-1]
    require(
        not training or input.size != channels or not channels,
        "training needs 'input' to have more than one value a channel",
    )
    return _results(input, arguments, 1, channels)


def infer_instance(input: Spec, use_input_stats: bool, arguments: dict[str, Any]) -> list[Spec]:
    require(input.ndim >= 2, "'input' needs a batch axis and a channel axis")
    _check_running(arguments, use_input_stats)
    require(
        not use_input_stats or prod(input.shape[2:]) != 1,
        "'input' needs more than one position a channel to take statistics from",
    )
    return _results(input, arguments, input.shape[0] if use_input_stats else 1, input.shape[1])


def infer_group(input: Spec, num_groups: int, arguments: dict[str, Any]) -> list[Spec]:
    require(input.ndim >= 2, "'input' needs a batch axis and a channel axis")
    checks.divides(input.shape[1], "channels", num_groups=num_groups)
    return _results(input, arguments, input.shape[0], num_groups)


class Channels:
    """Views of small tensors as (samples, groups, channels of a group), and back."""

    def __init__(self, p: Builder, x: Ref, samples: int, groups: int) -> None:
        self.p, self.x, self.wide = p, x, x.dtype.wide
        self.shape = (samples, groups, x.shape[1] // groups)
        self.grouped = self.shape[2] > 1
        self.axes = [*([0] if samples == 1 else []), *range(2, x.ndim)]  # within a channel
        self.count = x.size // (samples * groups)  # of the values behind one statistic

    def empty(self) -> Ref:
        return self.p.empty(self.shape, self.wide)

    def statistic(self, ref: Ref | None = None) -> Ref:
        shape = (*self.shape[:2], 1)
        return ref.reshape(*shape) if ref else self.p.empty(shape, self.wide)

    def parameter(self, ref: Ref | None) -> Ref | None:
        return ref and ref.reshape(1, *self.shape[1:])

    def spread(self, **refs: Ref | None) -> dict[str, Any]:
        """As operands beside the input."""
        tail = (self.x.shape[1], *(1,) * (self.x.ndim - 2))
        return {name: ref and ref.reshape(ref.shape[0], *tail) for name, ref in refs.items()}


def plan_rows(
    p: Builder, input: Ref, eps: Any, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    if arguments.get("running_mean") or not input.size or not outputs[0].is_contiguous:
        raise Refused("it tracks no running statistics, and needs each group to be one dense run")
    groups = arguments.get("num_groups", input.shape[1])
    shape = input.shape[0], groups, input.shape[1] // groups, prod(input.shape[2:])
    w, b = (ref and ref.reshape(*shape[1:3], 1) for ref in map(arguments.get, ("weight", "bias")))
    formula = """
mean, variance = moments(x)
rstd = rsqrt(variance + eps)
y = (x - mean) * (rstd if w is None else rstd * w)
y if b is None else y + b, mean, rstd"""
    results = [
        outputs[0].reshape(*shape),
        *(r and r.reshape(*shape[:2], 1, 1) for r in outputs[1:]),
    ]
    along(p, formula, (2, 3), results, input.dtype.wide, x=input.reshape(*shape), w=w, b=b, eps=eps)


def _measure(channels: Channels, results: list[Ref], arguments: dict[str, Any]) -> None:
    """Writes the results of _SCALE. The samples' mean statistics join any running ones."""
    p, x, axes, wide = channels.p, channels.x, channels.axes, channels.wide
    w, rm, rv = (channels.parameter(arguments.get(name)) for name in ("weight", *_RUNNING))
    numbers = {"eps": arguments["eps"], "k": arguments.get("momentum"), "n": channels.count}
    if channels.grouped:  # a group's variance: that between its channels, plus that within them
        a, b = channels.empty(), channels.empty()
        reduce(p, MOMENTS, "x", axes, [a, b], "mean, m2 / count", x=x)
        formula = f"m, between = moments(a); v = between + mean(b); {_SCALE}, m"
        along(p, formula, [2], results, wide, a=a, b=b, w=w, **numbers)
        return
    finish, values = f"m = mean; v = m2 / count; {_SCALE}", channels.spread(w=w, rm=rm, rv=rv)
    if rm and rv and channels.shape[0] == 1:
        finish, results = f"{finish}, {_BLEND}", [*results[:3], rm, rv]
    else:
        finish, results = f"{finish}, v", [*results[:3], *[channels.empty()] * bool(rm)]
    reduce(p, MOMENTS, "x", axes, results, finish, wide, x=x, **values, **numbers)
    if len(results) == 4:
        values = {"a": results[0], "b": results[3], "rm": rm, "rv": rv}
        along(p, f"m = mean(a); v = mean(b); {_BLEND}", [0], [rm, rv], wide, **values, **numbers)


def plan_in_passes(
    p: Builder,
    op: Op,
    input: Ref,
    eps: Any,
    arguments: dict[str, Any],
    outputs: list[Any],
    *,
    across_batch: bool = False,
) -> None:
    if not input.size:
        for ref in filter(None, outputs):
            p.clear(ref)
        return
    measures, wide = op.is_stateful(arguments), input.dtype.wide
    samples = input.shape[0] if measures and not across_batch else 1
    channels = Channels(p, input, samples, arguments.get("num_groups", input.shape[1]))
    mean, rstd = map(channels.statistic, outputs[1:])
    w, b = (channels.parameter(arguments[name]) for name in ("weight", "bias"))
    scale, centre = channels.empty(), channels.empty() if channels.grouped else mean
    if measures:
        _measure(channels, [mean, rstd, scale, centre], arguments)
    else:
        m, v = (channels.statistic(arguments[name]) for name in _RUNNING)
        elementwise(p, _SCALE, [mean, rstd, scale], wide, m=m, v=v, w=w, eps=eps)
    formula = "y = (x - m) * s; y if b is None else y + b"
    elementwise(p, formula, outputs[0], wide, x=input, **channels.spread(m=centre, s=scale, b=b))
