"""`precompile`: fills the cache of kernels."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from baracuda_core import backends
from baracuda_core.api.precompile.rehearsal import DEVICE
from baracuda_core.api.precompile.survey import Request, logged_calls, survey
from baracuda_core.backends.cuda import cache as disk
from baracuda_core.backends.cuda.absent import AbsentGpu, typical_gpu
from baracuda_core.backends.cuda.compiler import cubin_for, missing
from baracuda_core.backends.protocol import Backend
from baracuda_core.base.errors import ArgumentValueError, BackendError, require
from baracuda_core.base.parallel import cores

Repeated = list[str] | None


def _split(options: Repeated) -> list[str]:
    return [part.strip() for option in options or () for part in option.split(",") if part.strip()]


def _targets(archs: list[str]) -> dict[str, tuple[Backend, str]]:
    """By arch: a backend to plan with, and its device."""
    if archs:
        return {gpu.arch: (AbsentGpu(gpu), DEVICE) for gpu in map(typical_gpu, archs)}
    present = [(backends.backend_for(device), device) for device in backends.devices()[1:]]
    require(present, "there is no GPU here; name one, as in --arch sm_90a")
    return {backend.gpu.arch: (backend, device) for backend, device in present if backend.gpu}


def _logged(path: Path) -> list[str]:
    if calls := logged_calls(path.read_text("utf-8", "replace")):
        return calls
    raise ArgumentValueError(f"{path} holds no calls; run your program with BARACUDA_LOG=1 2>FILE")


def precompile(
    ops: Annotated[
        Repeated,
        typer.Argument(help="Ops, families, `everything`, or calls: 'softmax(bf16[8,4096], -1)'."),
    ] = None,
    dtype: Annotated[Repeated, typer.Option(help="By default bf16, f16 and f32.")] = None,
    arch: Annotated[Repeated, typer.Option(help="Such as sm_90a; by default, this GPU's.")] = None,
    width: Annotated[Repeated, typer.Option(help="Row lengths; by default 32 to 229376.")] = None,
    log: Annotated[
        list[Path] | None, typer.Option(help="The calls in a file that BARACUDA_LOG=1 wrote.")
    ] = None,
    gradients: Annotated[bool, typer.Option(help="The backward passes too.")] = True,
    jobs: Annotated[int | None, typer.Option(min=1, help="By default, one for each core.")] = None,
) -> None:
    """Compile kernels into the cache. With --arch it needs no GPU."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from rich.console import Console
    from rich.progress import track

    require(ops or log, "name ops, families or calls, or give --log")
    require(all(text.isdecimal() for text in _split(width)), "--width takes positive ints")
    subjects = [part for op in ops or () for part in ([op] if "(" in op else _split([op]))]
    logged = [call for path in log or () for call in _logged(path)]
    request = Request(subjects, _split(dtype), [*map(int, _split(width))], gradients, logged)
    targets = _targets(_split(arch))
    disk.folder().mkdir(parents=True, exist_ok=True)
    if not os.access(disk.folder(), os.W_OK):
        raise BackendError(f"{disk.folder()} is read-only; set BARACUDA_CACHE_DIR")

    surveys = {name: survey(request, *target) for name, target in targets.items()}
    for note in dict.fromkeys(note for found in surveys.values() for note in found.notes):
        print(f"note: {note}", file=sys.stderr)

    wanted = [(kernel, name) for name, found in surveys.items() for kernel in found.kernels]
    if work := missing(wanted):
        # Processes, since NVRTC serialises parts of a compile among threads. Forked, since
        # spawning would run the main script again.
        with ProcessPoolExecutor(min(jobs or cores(), len(work)), get_context("fork")) as pool:
            done = pool.map(cubin_for, *zip(*work))
            for _ in track(done, "compiling", len(work), console=Console(stderr=True)):
                pass
    if lost := len(missing(wanted)):
        raise BackendError(
            f"{lost} kernels are not in {disk.folder()}: the disk is full, or they need a larger "
            "BARACUDA_CACHE_BYTES"
        )
    archs = ", ".join(surveys)
    print(f"{len(wanted)} kernels for {archs} in {disk.folder()}: {len(work)} compiled")
