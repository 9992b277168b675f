"""Batched transforms of dense rows through cuFFT."""

import weakref
from functools import lru_cache
from typing import Any

from baracuda_core import _native, dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, Call
from baracuda_core.dtypes import DType
from baracuda_core.errors import BackendError
from baracuda_core.families.gemm.cublaslt import DATA_TYPES

FORWARD, INVERSE = -1, 1


class _Plan:
    """Its stream and work area are set on each call, under `mutex`, so streams share nothing."""

    def __init__(self, length: int, batch: int, dtype: DType) -> None:
        libraries.load("cufft")
        cufft: Any = libraries.bindings("nvmath.bindings.cufft")
        self.mutex, kind = _native.Mutex(), DATA_TYPES[dtype.ctype]
        try:
            self.handle: int = cufft.create()
            weakref.finalize(self, cufft.destroy, self.handle).atexit = False
            cufft.set_auto_allocation(self.handle, 0)
            side = [length], 1, length, kind
            self.workspace_bytes: int = cufft.xt_make_plan_many(
                self.handle, 1, [length], *side, *side, batch, kind
            )
        except cufft.cuFFTError as error:
            raise BackendError(f"cuFFT cannot plan {batch} rows of {length}: {error}") from None


@lru_cache(maxsize=256)
def _plan_for(backend: Backend, length: int, batch: int, dtype: DType) -> _Plan:
    with backend.current():
        return _Plan(length, batch, dtype)


def transform(p: Builder, output: Ref, input: Ref, direction: int) -> None:
    """Complex to complex and unscaled, along the last axis."""
    length = input.shape[-1]
    plan = _plan_for(p.backend, length, input.size // length, input.dtype)
    p.resources.append(plan)
    calls = [Call("cufft", "cufftSetStream", (plan.handle, CURRENT_STREAM))]
    if plan.workspace_bytes:
        workspace = p.empty((plan.workspace_bytes,), dtypes.uint8)
        calls.append(Call("cufft", "cufftSetWorkArea", (plan.handle, workspace)))
    p.call(
        *calls,
        Call("cufft", "cufftXtExec", (plan.handle, input, output, direction)),
        mutex=plan.mutex,
    )
