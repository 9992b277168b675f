"""Kernel source to cubin, through NVRTC. It needs no GPU."""

import re
import time
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from baracuda_core.backends.cuda import cache as disk
from baracuda_core.backends.cuda.libraries import bindings, checked, load
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import paths
from baracuda_core.base.errors import CompileError
from baracuda_core.base.log import log
from baracuda_core.base.parallel import thread_map

FLAGS = ("--std=c++20", "-default-device")
_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"](.+?)[>"]', re.MULTILINE)
Job = tuple[Kernel, str]  # with its arch


class Cubin(NamedTuple):
    symbol: str
    image: bytes
    log: str = ""


def _included(path: Path, include: tuple[Path, ...]) -> dict[Path, tuple[str, str]]:
    """A file and all that it includes, each with the name that it is included by and its text."""
    files: dict[Path, tuple[str, str]] = {}

    def visit(file: Path, included_as: str) -> None:
        if file in files:
            return
        files[file] = included_as, file.read_text("utf-8-sig", "replace")
        for name in _INCLUDE.findall(files[file][1]):
            found = (folder / name for folder in (*include, file.parent))
            if header := next(filter(Path.is_file, found), None):
                visit(header.resolve(), name)

    visit(path, str(path))
    return files


@cache
def source_digest(path: Path, include: tuple[Path, ...] = (paths.INCLUDE,)) -> str:
    """Of a file and all that it includes. Paths play no part, so a cache can be moved."""
    return disk.key_of(*(text for _, text in _included(path, include).values()))


def _users_files(kernel: Kernel) -> dict[bytes, bytes]:
    """By name, to hand to NVRTC, which cannot read a file that begins with a byte order mark."""
    source = Path(kernel.source)
    files = _included(source, (paths.INCLUDE,)) if source.is_absolute() else {}
    return {
        name.encode(): f'#line 1 "{file}"\n{text}'.encode()
        for file, (name, text) in files.items()
        if not file.is_relative_to(paths.KERNELS)
    }


def kernel_digest(kernel: Kernel, include: tuple[Path, ...] = (paths.INCLUDE,)) -> str:
    files = (
        paths.KERNELS / kernel.source,
        *(paths.INCLUDE / h for h in _INCLUDE.findall(kernel.prelude)),
    )
    # A user's source may be edited while the process lives, so it is read each time.
    digest = source_digest.__wrapped__ if Path(kernel.source).is_absolute() else source_digest
    return disk.key_of(kernel.name, kernel.prelude, *(digest(file, include) for file in files))


def translation_unit(kernel: Kernel) -> str:
    headers = "".join(f"#include <{name}>\n" for name in _INCLUDE.findall(kernel.prelude))
    return (
        f'#include "{paths.KERNELS / kernel.source}"\n{headers}'
        f"namespace bc {{\n{_INCLUDE.sub('', kernel.prelude)}\n}}\nusing namespace bc;\n"
    )


@cache
def nvrtc_version() -> tuple[int, int]:
    load("nvrtc")
    major, minor = checked(bindings("cuda.bindings.nvrtc").nvrtcVersion(), "loading NVRTC")
    return major, minor


def _flags(kernel: Kernel) -> tuple[str, ...]:
    return FLAGS if kernel.contracts else (*FLAGS, "--fmad=false")


def cache_key(kernel: Kernel, arch: str) -> str:
    return disk.key_of(kernel_digest(kernel), _flags(kernel), arch, nvrtc_version())


def _stored(kernel: Kernel, arch: str) -> Cubin | None:
    symbol, _, image = (disk.read(cache_key(kernel, arch)) or b"").partition(b"\0")
    return Cubin(symbol.decode(), image) if image else None


def _compile_and_store(job: Job) -> Cubin:
    key, cubin = cache_key(*job), compile_kernel(*job)
    disk.write(key, cubin.symbol.encode() + b"\0" + cubin.image)
    return cubin


def missing(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if not _stored(*job)]


def cubin_for(kernel: Kernel, arch: str) -> Cubin:
    return _stored(kernel, arch) or _compile_and_store((kernel, arch))


def cubins_for(jobs: Iterable[Job]) -> dict[Job, Cubin]:
    """Those that the cache lacks compile in parallel."""
    stored = {job: _stored(*job) for job in jobs}
    misses = [job for job, cubin in stored.items() if not cubin]
    compiled = dict(zip(misses, thread_map(_compile_and_store, misses)))
    return {job: cubin or compiled[job] for job, cubin in stored.items()}


def compile_kernel(kernel: Kernel, arch: str, extra_flags: Sequence[str] = ()) -> Cubin:
    """Machine code, not PTX: a driver cannot read the PTX of a newer NVRTC.

    The arch "sm_90a as sm_80" is code for the first that takes the source's paths for the second.
    """
    started = time.perf_counter()
    nvrtc_version()
    nvrtc = bindings("cuda.bindings.nvrtc")
    text = translation_unit(kernel)
    machine, _, older = arch.partition(" as sm_")
    if older:
        text = f"#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ {older.rstrip('a')}0\n{text}"
    flags = [*_flags(kernel), f"-arch={machine}", f"-I{paths.INCLUDE}", *extra_flags]
    name = kernel.name.encode()
    files = _users_files(kernel)
    headers = len(files), [*files.values()], [*files]
    program = checked(nvrtc.nvrtcCreateProgram(text.encode(), b"generated.cu", *headers), "NVRTC")

    def fetch(what: str) -> bytes:
        buffer = bytearray(checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program), "NVRTC"))
        checked(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer), "NVRTC")
        return bytes(buffer)

    try:
        if name:
            checked(nvrtc.nvrtcAddNameExpression(program, name), "NVRTC")
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        messages = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(f"{kernel.name} does not compile for {arch}:\n{messages}")
        symbol = checked(nvrtc.nvrtcGetLoweredName(program, name), "NVRTC") if name else b""
        log.info("compiled %s for %s in %.2f s", kernel.name, arch, time.perf_counter() - started)
        return Cubin(symbol.decode(), fetch("CUBIN"), messages)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
