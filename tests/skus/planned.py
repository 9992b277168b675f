"""The kernels of each listed SKU, in each dtype and on each architecture."""

from contextlib import suppress
from itertools import tee

from baracuda_core import BaracudaError, Preference
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.base import dtypes
from baracuda_core.cli.browse import sku_rows
from conformance.rehearsed import rehearsed
from conformance.samples import is_skipped, opinfo_samples, own_samples, torch_dtype
from sanitizer.rare import rare_samples


def _samples(op, dtype):
    yield from (s for s in own_samples(op, dtype) if not is_skipped(op, s, dtype))
    theirs = [s for s in opinfo_samples(op, dtype) if not is_skipped(op, s, dtype)]
    yield from sorted(theirs, key=lambda s: -sum(tensor.numel() for tensor in s.tensors))
    yield from (sample for name, sample in rare_samples() if name == op.name)
    # PyTorch's samples leave out the dtypes that its own op lacks.
    for sample in opinfo_samples(op, dtypes.float32):
        yield sample.map(lambda t: t.to(torch_dtype(dtype)) if t.is_floating_point() else t)


def _first_served(op, row, samples):
    prefer = Preference(allow_tf32=True, allow_emulation=True, choice=(row["sku"], 0))
    backend, wanted = AbsentGpu(TYPICAL[row["arch"]]), (op, row["sku"], row["dtype"])
    for sample in samples:
        with suppress(BaracudaError):
            planned = rehearsed(op, sample, backend, prefer, row["differentiable"])
            if wanted in {(sku.op, sku.name, dtype.name) for sku, dtype in planned.skus}:
                return [*planned.kernels]
    return None


def rows_with_kernels(op, archs):
    """Each row of the listing, and its kernels, or None if no sample is served by that SKU."""
    samples = {}
    for row in sku_rows(op, archs):
        dtype = dtypes.BY_NAME[row["dtype"]]
        # Made only as far as they are needed, and once.
        samples[dtype], these = tee(samples.get(dtype) or _samples(op, dtype))
        yield row, _first_served(op, row, these)
