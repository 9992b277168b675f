"""Pooling in NumPy, an axis at a time. Arrays are [batch, channel, *spatial]."""

from collections.abc import Sequence
from math import prod

import numpy as np

from baracuda_core.base.dtypes import DType
from baracuda_core.families.pool.job import Job
from baracuda_core.families.pool.windows import Axis
from baracuda_core.ir import to_numpy
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.formulas import read_over


def _inside(axis: Axis, taps: Array, margin: int = 0) -> Array:
    return (taps >= -margin) & (taps < axis.inputs + margin)


def _windows(array: Array, dim: int, taps: Array) -> Array:
    """[..., output, tap], with the other axes before them. A tap outside reads some element."""
    rows = np.moveaxis(array, dim, -1)[..., None, :]
    taps = taps.clip(0, rows.shape[-1] - 1)
    return np.take_along_axis(rows, taps[(None,) * (rows.ndim - taps.ndim)], -1)


def _divisors(job: Job, dtype: DType) -> Array:
    counts = np.ones((), np.int64)
    for axis, margin in zip(job.axes, job.margins):
        taps, belongs = axis.taps()
        counts = np.multiply.outer(counts, (belongs & _inside(axis, taps, margin)).sum(-1))
    return cast(job.divisor or counts, dtype)


def _sums(job: Job, values: Array) -> Array:
    for dim, axis in enumerate(job.axes, 2):
        taps, belongs = axis.taps()
        terms = np.where(belongs & _inside(axis, taps), _windows(values, dim, taps), 0)
        values = np.moveaxis(terms.sum(-1), -1, dim)
    return values


def _maxima(job: Job, values: Array, samples: Sequence[Array | None]) -> tuple[Array, Array]:
    """Taking the last axis first leaves the first of equal numbers, and the last NaN."""
    plane = values.shape[2:]
    positions = np.broadcast_to(np.arange(prod(plane)).reshape(plane), values.shape)
    for dim, (axis, drawn) in reversed([*enumerate(zip(job.axes, samples), 2)]):
        taps, belongs = axis.taps(None if drawn is None else drawn[(..., *[None] * len(plane[1:]))])
        real = belongs & _inside(axis, taps)
        terms = np.where(real, _windows(values, dim, taps), -np.inf)
        best, nans = terms.max(-1, keepdims=True), np.isnan(terms)
        winner = np.where(
            np.isnan(best),
            taps.shape[-1] - 1 - nans[..., ::-1].argmax(-1, keepdims=True),
            ((terms == best) & real).argmax(-1, keepdims=True),
        )
        # Where dilation steps over the whole input, PyTorch names the tap just past it.
        past = np.where(real.any(-1, keepdims=True), 0, taps[..., -1:] - axis.inputs + 1)
        found = _windows(positions, dim, np.where(past, axis.inputs - 1, taps))
        found = np.take_along_axis(found, winner, -1) + past * prod(plane[dim - 1 :])
        values, positions = (np.moveaxis(array[..., 0], -1, dim) for array in (best, found))
    return values, positions


def forward(
    job: Job,
    wide: DType,
    input: Array,
    samples: Sequence[Array | None],
    output: Array,
    *position_outputs: Array | None,
) -> None:
    def evaluate(text: str, **operands: Array) -> Array:
        results = read_over(" ".join(["p", *operands]), text, wide)
        return cast(to_numpy.evaluate(results, [job.order, *operands.values()])[0], wide)

    terms = evaluate(job.term, x=cast(input, wide))
    if job.maximum:
        value, positions = _maxima(job, terms, samples)
        for target in position_outputs:
            if target is not None:
                np.copyto(target, positions, "unsafe")
    else:
        value = _sums(job, terms) / _divisors(job, wide)
    np.copyto(output, evaluate(job.finish, value=value), "unsafe")


def _spread_sums(job: Job, shares: Array) -> Array:
    for dim, axis in enumerate(job.axes, 2):
        taps, belongs = axis.taps()
        real, rows = belongs & _inside(axis, taps), np.moveaxis(shares, dim, 0)
        sums = np.zeros((axis.inputs, *rows.shape[1:]), rows.dtype)
        np.add.at(sums, taps[real], rows[real.nonzero()[0]])
        shares = np.moveaxis(sums, 0, dim)
    return shares


def _spread_maxima(job: Job, grad: Array, taken: Array) -> Array:
    """A position is the first with its low bits, from its window's corner on."""
    corners, plane = np.zeros((), np.int64), [axis.inputs for axis in job.axes]
    for axis in job.axes:
        first = axis.taps()[0][:, 0] * (axis.kind == "sliding")
        corners = np.add.outer(corners * axis.inputs, first)
    positions = corners + (taken - corners).astype(f"u{taken.itemsize}").astype(np.int64)
    sums = np.zeros((*grad.shape[:2], prod(plane) + 1), grad.dtype)  # the last is for empty windows
    planes = np.indices(grad.shape, sparse=True)[:2]
    np.add.at(sums, (*planes, positions.clip(max=prod(plane))), grad)
    return sums[..., :-1].reshape(*grad.shape[:2], *plane)


def backward(job: Job, wide: DType, grad: Array, taken: Array | None, output: Array) -> None:
    grad = cast(grad, wide)
    if taken is None:
        np.copyto(output, _spread_sums(job, grad / _divisors(job, wide)), "unsafe")
    else:
        np.copyto(output, _spread_maxima(job, grad, taken), "unsafe")
