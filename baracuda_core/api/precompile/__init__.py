"""Compiling kernels ahead of their first call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from baracuda_core import backends
from baracuda_core.api.precompile.rehearsal import DEVICE
from baracuda_core.backends.cuda.absent import AbsentGpu, typical_gpu
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.log import log
from baracuda_core.base.spec import as_device


class Preloaded(NamedTuple):
    kernels: int
    compiled: int  # the rest were in the cache


def preload(
    *ops: str,
    dtypes: Sequence[Any] = (),
    widths: Sequence[int] = (),
    gradients: bool = True,
    device: Any = None,
    arch: str | None = None,
) -> Preloaded:
    """Compiles the kernels of ops, families or calls such as "softmax(bf16[8,4096], -1)", and loads
    them on `device`. With `arch` it only fills the cache. The CPU needs nothing."""
    from baracuda_core.api.precompile.survey import Request, survey

    if not ops or not all(isinstance(op, str) for op in ops):
        raise ArgumentTypeError("preload takes names of ops or families, or calls, as strings")
    backend, place = target(device, arch)
    if backend.gpu is None:
        return Preloaded(0, 0)
    dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes]
    widths = widths if isinstance(widths, list | tuple | range) else [widths]  # type: ignore[list-item]
    kernels, notes = survey(Request(ops, dtypes, widths, gradients), backend, place)
    for note in notes:
        log.warning("preload: %s", note)
    return compiled(backend, kernels)


def target(device: Any, arch: str | None) -> tuple[Backend, str]:
    """The backend to plan for, and its device."""
    if arch:
        return AbsentGpu(typical_gpu(arch)), DEVICE
    place = backends.default_device() if device is None else as_device(device)
    return backends.backend_for(place), place


def compiled(backend: Backend, kernels: Sequence[Kernel]) -> Preloaded:
    from baracuda_core.backends.cuda.compiler import cubins_for, missing
    from baracuda_core.backends.cuda.device import CudaBackend

    assert backend.gpu
    on_gpu = backend if isinstance(backend, CudaBackend) else None
    arch = on_gpu.compile_target if on_gpu else backend.gpu.arch
    made = cubins_for(missing((kernel, arch) for kernel in kernels))
    if on_gpu:
        on_gpu.load(kernels)
    return Preloaded(len(kernels), len(made))
