"""Every op of the registry against its reference, on each backend and from each framework.

By default an op runs all its samples in one dtype, and its first in each other dtype. The simulator
takes a seeded few of the OpInfo samples. `--full` runs every sample in every dtype and layout.
"""

import random
from itertools import cycle

import pytest

from baracuda_core import catalog
from baracuda_core.base import dtypes
from conformance import runners
from conformance.check import check
from conformance.samples import (
    LAYOUTS,
    in_layout,
    is_skipped,
    opinfo_samples,
    opinfos,
    own_samples,
    torch_dtype,
)

SIMULATED_OPINFO_SAMPLES = 3
# The ops in which the map kernel meets every dtype, and which are compiled by default.
MAP_KERNEL_OPS = ("add", "mul")
COMPILED_OPS = (
    *("add", "silu_mul", "rms_norm", "cross_entropy", "linear", "embedding", "sum", "softmax"),
    *("cat", "max", "dropout", "nonzero", "batch_norm", "transpose", "fft_fft", "contiguous"),
)


def pytest_generate_tests(metafunc):
    chosen = (metafunc.config.getoption("--ops") or "").split(",")
    names = (
        catalog.names()
        if chosen == [""]
        else [n for n in catalog.names() if n in chosen or catalog.family_of(n) in chosen]
    )
    ops = [op for op in map(catalog.find, names) if not op.entry.serves]
    metafunc.parametrize("op", ops, ids=lambda op: op.name)


def usual_dtype(op):
    return next(
        d for d in (dtypes.float32, dtypes.bfloat16, dtypes.int32, *op.dtypes) if d in op.dtypes
    )


def samples_of(op, dtype):
    own, theirs = own_samples(op, dtype), opinfo_samples(op, dtype)
    return ([s for s in found if not is_skipped(op, s, dtype)] for found in (own, theirs))


def typical(op, dtype):
    """The entry's first sample, or else the OpInfo's largest."""
    own = [s for s in own_samples(op, dtype) if not is_skipped(op, s, dtype)]
    if own:
        return own[:1]
    _, theirs = samples_of(op, dtype)
    return sorted(theirs, key=lambda s: -sum(t.numel() for t in s.tensors))[:1]


def in_layouts(op, dtype, chosen, layouts):
    changed = [in_layout(op, sample, layout) for sample, layout in zip(cycle(chosen), layouts)]
    return [sample for sample in changed if not is_skipped(op, sample, dtype)]


def test_entry_is_tested(op):
    assert op.entry.reference, "an op needs an outside reference"
    dtype = usual_dtype(op)
    assert typical(op, dtype), "an op needs samples or an OpInfo"
    served = set(map(torch_dtype, op.dtypes))
    known = set(map(torch_dtype, dtypes.ALL))
    for info in opinfos(op) if op.entry.dtype_from != "output" else ():
        assert not (info.dtypesIfCUDA & known) - served, "the reference serves more dtypes on CUDA"


def test_op(op, backend, device, request):
    full, simulated = request.config.getoption("--full"), backend == "simulator"
    planned = (s.entry.planner for s in op.skus if s.backend in ("numpy", "kernel", "composite"))
    if simulated and not any(planned) and not full:
        pytest.skip("a library call")
    seeded = random.Random(op.name)
    for dtype in op.dtypes:
        if full or dtype is usual_dtype(op):
            own, theirs = samples_of(op, dtype)
            layouts = list(LAYOUTS)
            if simulated and not full:
                few = 1 if op.formula else SIMULATED_OPINFO_SAMPLES
                theirs = seeded.sample(theirs, min(len(theirs), few))
                layouts = seeded.sample(layouts, 1 if op.formula else 3)
            chosen = own + theirs + in_layouts(op, dtype, typical(op, dtype), layouts)
            for sample in own[1:] if full else ():
                chosen += in_layouts(op, dtype, [sample], LAYOUTS)
        elif simulated and op.formula and op.name not in MAP_KERNEL_OPS:
            chosen = typical(op, dtype) if dtype in (dtypes.int32, dtypes.complex64) else []
        else:
            chosen = typical(op, dtype)
        for sample in chosen:
            check(op, sample, runners.core, device)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("framework", ["pytorch", "compiled", "jitted", "cupy_arrays"])
def test_adapter(op, framework, backend, device, request):
    if framework == "cupy_arrays" and backend == "cpu":
        pytest.skip("CuPy has no CPU arrays")
    if framework == "compiled" and not (
        op.name in COMPILED_OPS
        or request.config.getoption("--full")
        or request.config.getoption("--ops")
    ):
        pytest.skip("compiled with --full")
    for sample in typical(op, usual_dtype(op)):
        check(op, sample, getattr(runners, framework), device)
