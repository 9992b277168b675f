"""The hooks of every pooling op."""

from collections.abc import Mapping
from math import isnan, prod
from typing import Any, Literal, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.pool import host, launches
from baracuda_core.families.pool.job import Job, norm_job
from baracuda_core.families.pool.windows import Axis, axes_of, simplified, taken_dtype
from baracuda_core.families.random.keys import check_key
from baracuda_core.ir.operands import RandomBits
from baracuda_core.ir.reducers import AMAX, POOLING_MAX, SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_MIN_REDUCED_TAPS = 32  # windows of this size are worth several threads each


class Pooling(NamedTuple):
    rank: int
    windows: Literal["sliding", "adaptive", "fractional"]
    takes: Literal["max", "mean", "norm"]


def _job(pooling: Pooling, arguments: Mapping[str, Any]) -> Job:
    axes, takes = axes_of(pooling.rank, pooling.windows, arguments), pooling.takes
    if takes == "norm":
        order = arguments["norm_type"]
        if not order or isnan(order):
            raise checks.bad_value("norm_type", order, "be a number other than 0")
        return norm_job(axes, order)
    divisor = arguments.get("divisor_override")
    require(divisor != 0, "'divisor_override' cannot be 0")
    return Job(axes, takes == "max", arguments.get("count_include_pad", True), divisor or 0)


def _is_channels_last(tensor: Spec, rank: int) -> bool:
    moving = [d for d in geometry.memory_order(tensor.shape, tensor.strides) if tensor.shape[d] > 1]
    return bool(moving) and moving[-1] == tensor.ndim - rank - 1 and not tensor.is_contiguous


def _dense(shape: Shape, dtype: DType, rank: int, channels_last: bool) -> Spec:
    order = list(range(len(shape)))
    if channels_last:
        order.append(order.pop(-rank - 1))
    return Spec(shape, dtype, geometry.strides_in_order(shape, order))


def _batched(ref: Any, rank: int) -> Any:
    return ref.unsqueeze(0) if ref and ref.ndim == rank + 1 else ref


def infer(op: Op, input: Spec, arguments: dict[str, Any], *, pooling: Pooling) -> Any:
    job, rank = _job(pooling, arguments), pooling.rank
    check_key(arguments.get("generator"))
    wanted = (*(1, *input.shape[:-rank])[-2:], rank)
    checks.shape(wanted, _random_samples=arguments.get("_random_samples"))
    shape = (*input.shape[:-rank], *(axis.outputs for axis in job.axes))
    wanted_dtypes = {
        "output": input.dtype,
        "indices": dtypes.int64 if arguments.get("return_indices") else None,
        "taken": taken_dtype(job.axes) if job.maximum else None,
    }
    layout = rank, _is_channels_last(input, rank)
    specs = [
        (dtype := wanted_dtypes[name]) and _dense(shape, dtype, *layout) for name in op.results
    ]
    return specs if len(specs) > 1 else specs[0]


def _samples(p: Builder, input: Ref, arguments: Mapping[str, Any]) -> list[Ref | None]:
    """For each axis of a fractional pooling, a number in [0, 1) for each plane."""
    rank, wide = input.ndim - 2, input.dtype.wide
    if "_random_samples" not in arguments:
        return [None] * rank
    if (samples := arguments["_random_samples"]) is None:
        samples = p.empty((*input.shape[:2], rank), wide)
        bits = RandomBits(arguments["generator"], samples.shape)
        elementwise(p, "unit_interval(bits)", samples, bits=bits)
    samples = p.dense(samples, wide)
    # PyTorch lists them width first in two dimensions, and depth first in three.
    return [samples.select(2, k) for k in ((1, 0) if rank == 2 else range(rank))]


def _tiles_in_large_windows(job: Job) -> bool:
    axes = [simplified(axis) for axis in job.axes]
    return prod(axis.kernel for axis in axes) >= _MIN_REDUCED_TAPS and all(
        axis.kind == "sliding"
        and (axis.padding, axis.dilation, axis.inputs) == (0, 1, axis.outputs * axis.kernel)
        and (axis.stride == axis.kernel or axis.outputs == 1)
        for axis in axes
    )


def _plan_reduction(p: Builder, job: Job, input: Ref, output: Ref) -> None:
    split = [n for axis in job.axes for n in (axis.outputs, axis.inputs // axis.outputs)]
    value = "total" if job.maximum else "total / n"
    reduce(
        *(p, AMAX if job.maximum else SUM, job.term, range(3, 2 + len(split), 2), output),
        finish=f"value = {value}; {job.finish}",
        x=input.reshape(*input.shape[:2], *split),
        n=job.divisor or prod(split[1::2]),
        p=job.order,
    )


def plan(
    p: Builder,
    op: Op,
    input: Ref,
    arguments: dict[str, Any],
    outputs: list[Any],
    *,
    pooling: Pooling,
) -> None:
    job, rank = _job(pooling, arguments), pooling.rank
    channels_last, results = _is_channels_last(input, rank), dict(zip(op.results, outputs))
    input, output, indices, taken = (
        _batched(ref, rank) for ref in (input, *map(results.get, ("output", "indices", "taken")))
    )
    samples = _samples(p, input, arguments)
    tiles = _tiles_in_large_windows(job)
    if tiles and not indices and not taken:
        _plan_reduction(p, job, input, output)
    elif tiles and prod(output.shape[2:]) == 1:  # a place in the window is then one in the plane
        finish, written = f"{job.finish}, index, index", [output, indices, taken]
        reduce(
            p,
            POOLING_MAX,
            job.term,
            range(2, input.ndim),
            written,
            finish,
            input.dtype.wide,
            x=input,
            p=job.order,
        )
    elif p.on_host:
        p.host(host.forward, job, input.dtype.wide, input, samples, output, indices, taken)
    else:
        launches.forward(p, job, channels_last, input, samples, output, indices, taken)


def _spread(ops: Ops, job: Job, input: Spec, grad: Value, taken: Value | None) -> Any:
    _, _, _, *windows = zip(*job.axes)
    return ops.pool_backward(
        *(grad, taken, input.shape, _is_channels_last(input, len(job.axes))),
        *(job.axes[0].kind, *windows, job.counts_padding, job.divisor),
    )


def gradient(
    ops: Ops,
    grad: Value,
    arguments_spec: dict[str, Any],
    taken: Value | None = None,
    *,
    pooling: Pooling,
) -> Any:
    return _spread(ops, _job(pooling, arguments_spec), arguments_spec["input"], grad, taken)


def norm_gradient(
    ops: Ops,
    op: Op,
    grad: Value,
    output: Value,
    taken: Value | None,
    arguments: dict[str, Any],
    *,
    pooling: Pooling,
) -> Any:
    """dy / dx = (x / y)^(p - 1) in a whole window, and 0 where y is."""
    job, x, wide = _job(pooling, arguments), arguments["input"], grad.dtype.wide
    if job.maximum:
        return ops.map("g * sign(x)", x.dtype, g=_spread(ops, job, x, grad, taken), x=x)
    if wide is not x.dtype:  # a rounded y would spoil sums whose terms cancel
        output = getattr(ops, op.name)(**{**arguments, "input": x.to(wide)})
    values = {"g": grad, "y": output, "p": job.order, "n": prod(axis.kernel for axis in job.axes)}
    shares = ops.map("0 if y == 0 else g * n * pow(y, 1 - p)", wide, **values)
    formula = "slope = pow(x, p - 1); 0 if g == 0 and not isfinite(slope) else g * slope"
    return ops.map(formula, x.dtype, x=x, g=_spread(ops, job, x, shares, None), p=job.order)


def infer_backward(grad: Spec, shape: Shape, kernel: Shape, channels_last: bool) -> Spec:
    return _dense(shape, grad.dtype, len(kernel), channels_last)


def plan_backward(
    p: Builder, grad: Ref, taken: Ref | None, kind: str, arguments: dict[str, Any], output: Ref
) -> None:
    windows = [arguments[name] for name in Axis._fields[3:]]
    rank = len(windows[0])
    axes = [Axis(kind, *row) for row in zip(output.shape[-rank:], grad.shape[-rank:], *windows)]
    job = Job(axes, taken is not None, arguments["counts_padding"], arguments["divisor"])
    grad, taken, output = (_batched(ref, rank) for ref in (grad, taken, output))
    if not grad.size:
        p.clear(output)
    elif p.on_host:
        p.host(host.backward, job, grad.dtype.wide, grad, taken, output)
    else:
        if taken and not grad.has_strides(taken.strides):
            grad = p.copy(p.empty(grad.shape, grad.dtype, taken.strides), grad)
        launches.backward(p, job, arguments["channels_last"], grad, taken, output)
