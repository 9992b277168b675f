"""Compiling kernels ahead of their first call."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from baracuda_core import backends
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.log import log
from baracuda_core.base.spec import as_device

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Preloaded(NamedTuple):
    kernels: int
    compiled: int  # the rest were in the cache


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _ensure(kernel: Kernel, arch: str) -> None:
    from baracuda_core.backends.cuda.compiler import cubin_for

    cubin_for(kernel, arch)


def missing(kernels: Sequence[Kernel], arch: str) -> list[tuple[Kernel, str]]:
    from baracuda_core.backends.cuda import cache, compiler

    return [(k, arch) for k in kernels if cache.read(compiler.cache_key(k, arch)) is None]


def compiling(jobs: Sequence[tuple[Kernel, str]], pool: "Executor") -> Iterator[None]:
    """Starts to fill the cache, and yields as each kernel is done."""
    from concurrent.futures import as_completed

    futures = [pool.submit(_ensure, *job) for job in jobs]

    def finished() -> Iterator[None]:
        try:
            for done in as_completed(futures):
                yield done.result()
        finally:
            pool.shutdown(cancel_futures=True)

    return finished()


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
    from concurrent.futures import ThreadPoolExecutor

    from baracuda_core.api.precompile.rehearsal import DEVICE
    from baracuda_core.api.precompile.survey import Request, survey
    from baracuda_core.backends.cuda.absent import AbsentGpu, typical_gpu
    from baracuda_core.backends.cuda.device import CudaBackend

    if not ops or not all(isinstance(op, str) for op in ops):
        raise ArgumentTypeError("preload takes names of ops or families, or calls, as strings")
    place = DEVICE if arch else backends.default_device() if device is None else as_device(device)
    backend = AbsentGpu(typical_gpu(arch)) if arch else backends.backend_for(place)
    if backend.gpu is None:
        return Preloaded(0, 0)
    dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes]
    widths = widths if isinstance(widths, list | tuple | range) else [widths]  # type: ignore[list-item]
    kernels, notes = survey(Request(ops, dtypes, widths, gradients), backend, place)
    for note in notes:
        log.warning("preload: %s", note)
    on_gpu = backend if isinstance(backend, CudaBackend) else None
    jobs = missing(kernels, on_gpu.compile_target if on_gpu else backend.gpu.arch)
    compiled = sum(1 for _ in compiling(jobs, ThreadPoolExecutor(cores())))
    for kernel in kernels if on_gpu else ():
        assert on_gpu is not None
        on_gpu.function(kernel)
    return Preloaded(len(kernels), compiled)
