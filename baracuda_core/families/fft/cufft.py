"""A batch of transforms through cuFFT."""

import weakref
from functools import lru_cache
from typing import Any

from baracuda_core import _native
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, Call
from baracuda_core.base import dtypes
from baracuda_core.base.errors import BackendError
from baracuda_core.families.fft.batch import Batch
from baracuda_core.families.gemm.cublaslt.descriptors import DATA_TYPES

_FORWARD, _INVERSE = -1, 1
_CACHED_PLANS = 256


class _Plan:
    """Its stream and work area are set on each call, under `mutex`, so streams share nothing."""

    def __init__(self, batch: Batch) -> None:
        libraries.load("cufft")
        cufft: Any = libraries.bindings("nvmath.bindings.cufft")
        self.mutex = _native.Mutex()
        # Null embeddings ask for the basic layout, in which the strides are ignored.
        basic = batch.is_dense(batch.source) and batch.is_dense(batch.target)
        source, target = (
            (0 if basic else list(embed), stride, distance, DATA_TYPES[dtype.ctype])
            for embed, stride, distance, dtype in (batch.source, batch.target)
        )
        lengths, compute = list(batch.lengths), DATA_TYPES[batch.source.dtype.complex.ctype]
        try:
            self.handle: int = cufft.create()
            weakref.finalize(self, cufft.destroy, self.handle).atexit = False
            cufft.set_auto_allocation(self.handle, 0)
            self.workspace_bytes: int = cufft.xt_make_plan_many(
                self.handle, len(lengths), lengths, *source, *target, batch.signals, compute
            )
        except cufft.cuFFTError as error:
            raise BackendError(
                f"cuFFT cannot plan {batch.signals} signals of shape {batch.lengths}: {error}"
            ) from None


@lru_cache(maxsize=_CACHED_PLANS)
def _plan_for(backend: Backend, batch: Batch) -> _Plan:
    with backend.current():
        return _Plan(batch)


def execute(p: Builder, batch: Batch, target: Ref, source: Ref, inverse: bool) -> None:
    """Unscaled. A transform to real overwrites its source."""
    plan = _plan_for(p.backend, batch)
    p.resources.append(plan)
    calls = [Call("cufft", "cufftSetStream", (plan.handle, CURRENT_STREAM))]
    if plan.workspace_bytes:
        workspace = p.empty((plan.workspace_bytes,), dtypes.uint8)
        calls.append(Call("cufft", "cufftSetWorkArea", (plan.handle, workspace)))
    direction = _INVERSE if inverse else _FORWARD
    calls.append(Call("cufft", "cufftXtExec", (plan.handle, source, target, direction)))
    p.call(*calls, mutex=plan.mutex)
