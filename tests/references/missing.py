"""References of the reductions and scans that pass over NaN, and samples that hold some."""

import math

import torch

from conformance.samples import call, index
from references.jax_bridge import from_jax

nanmax, nanmin, nanargmax, nanargmin, nanvar, nanstd, nancumsum = (
    from_jax(f"numpy.nan{name}")
    for name in ("max", "min", "argmax", "argmin", "var", "std", "cumsum")
)


def _for_complex_too(function):
    """On the CPU PyTorch takes no complex numbers, so their parts go in one by one."""

    def reference(input, *args, **kwargs):
        if not input.is_complex():
            return function(input, *args, **kwargs)
        parts = (part.where(~input.isnan(), math.nan) for part in (input.real, input.imag))
        return torch.complex(*(function(part, *args, **kwargs) for part in parts))

    return reference


nansum, nanmean = map(_for_complex_too, (torch.nansum, torch.nanmean))


def with_gaps(x):
    """A third of the elements become NaN."""
    inexact = x.is_floating_point() or x.is_complex()
    return x.where(index(3, *x.shape) > 0, math.nan) if inexact else x


def _with_a_blank_row(x):
    x = with_gaps(x)
    x[1] = math.nan if x.is_floating_point() else x[1]
    return x


def along_axes(t, dtype):
    yield call(with_gaps(t(4, 72)), 1)
    yield call(_with_a_blank_row(t(3, 9)), -1, True)
    yield call(with_gaps(t(2100, 4)), 0)


def positions(t, dtype):
    yield call(with_gaps(t(4, 72)), 1)
    yield call(_with_a_blank_row(t(4, 72)), 1)
    yield call(with_gaps(t(2100, 4)), keepdims=True)


def extremes(t, dtype):
    yield from positions(t, dtype)
    yield call(_with_a_blank_row(t(4, 9)), (1,), initial=1, where=index(2, 9) > 0)
    yield call(index(9, 3, 5), 0, initial=4, where=index(2, 3, 5) > 0)
    yield call(with_gaps(t(2, 3)), ())
    yield call(t(3, 0), 1, initial=2)


def spreads(t, dtype):
    yield call(with_gaps(t(4, 72)), 1)
    yield call(_with_a_blank_row(t(4, 72)), 1)
    yield call(with_gaps(t(2100, 4)), 0, ddof=1, where=index(2, 2100, 1) > 0)
    wide = None if dtype.is_complex else torch.float64  # JAX takes no real one for complex values
    yield call(with_gaps(t(4, 9)), 1, wide, ddof=6, mean=t(4, 1))
    yield call(t(2, 3), (), mean=t(1, 3))
    yield call(with_gaps(t(3, 9001)), keepdims=True)


def running(t, dtype):
    yield call(with_gaps(t(4, 24)), 1)
    yield call(with_gaps(t(3, 5)))
    yield call(with_gaps(t(6, 3) * 3), 0, torch.int32)
