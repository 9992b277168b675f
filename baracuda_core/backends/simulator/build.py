"""Compiles the simulator's runtime, and kernels for it, with g++."""

import ctypes
import secrets
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from baracuda_core.backends.cuda.cache import folder, key_of
from baracuda_core.backends.cuda.compiler import kernel_digest, source_digest, translation_unit
from baracuda_core.backends.simulator import shared_variables
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import forks, paths
from baracuda_core.base.errors import CompileError
from baracuda_core.base.files import publish
from baracuda_core.base.parallel import thread_map

HERE = Path(__file__).parent
SHIM = HERE / "shim.h"
CACHE = folder() / "simulator"
INCLUDE = paths.PTX_TWINS, paths.INCLUDE
COMMON = "g++", "-std=c++20", "-fPIC", "-pipe", "-w"
LINKING = "-shared", "-fno-use-linker-plugin", *["-fuse-ld=gold"] * bool(shutil.which("ld.gold"))
RUNTIME_FLAGS = "-O3", "-fno-strict-aliasing", "-fno-semantic-interposition"
KERNEL_FLAGS = (
    *("-Og", "-fvisibility=hidden", "-fno-gnu-unique", "-fno-exceptions"),
    *("-fno-strict-aliasing", "-fwrapv", "-fno-asynchronous-unwind-tables"),
    "-fsanitize=kernel-address,alignment",
    "--param=asan-instrumentation-with-call-threshold=0",
)
_header_locks: dict[Path, forks.Lock] = {}


def _run(*flags: str, text: str = "") -> str:
    result = subprocess.run(
        [*COMMON, *flags], input=text, capture_output=True, encoding="utf-8", errors="replace"
    )
    if result.returncode:
        errors = [line[:400] for line in result.stderr.splitlines() if "error" in line]
        raise CompileError("\n".join([text, *errors[:10]]))
    return result.stdout


def _compiled(path: Path, *flags: str, text: str = "") -> Path:
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        temporary = path.with_suffix(f".{secrets.token_hex(8)}")
        _run("-o", str(temporary), *flags, text=text)
        temporary.replace(path)
    return path


@cache
def runtime() -> ctypes.CDLL:
    source = HERE / "runtime.cpp"
    path = CACHE / f"{source_digest(source, ())}.so"
    return ctypes.CDLL(str(_compiled(path, str(source), *RUNTIME_FLAGS, *LINKING)))


def _flags() -> list[str]:
    return [*KERNEL_FLAGS, *(f"-I{path}" for path in INCLUDE)]


@cache
def _tools_digest() -> str:
    return key_of(
        source_digest(SHIM, ()), Path(shared_variables.__file__).read_text(), KERNEL_FLAGS
    )


def _digest(kernel: Kernel) -> str:
    return key_of(_tools_digest(), kernel_digest(kernel, INCLUDE))


def _precompiled(source: str, includes: str) -> Path:
    """The shim, the source and its headers, whose parsing is a quarter of a small compile."""
    text = f'#include "{SHIM}"\n{includes}'
    headers = includes.partition("\n")[2]
    header = CACHE / f"{key_of(text, _digest(Kernel(source, '', prelude=headers)))}.h"
    with _header_locks.setdefault(header, forks.Lock()):  # a plan's kernels often share one
        if not header.exists():
            preprocessed = _run("-E", "-dD", "-xc++", "-", *_flags(), text=text)
            publish(header, shared_variables.behind_references(preprocessed).encode())
        _compiled(header.with_suffix(".h.gch"), str(header), *_flags())
    return header


class Entry(ctypes.Structure):
    _fields_ = (
        ("pointers", ctypes.c_void_p * 4),
        ("count", ctypes.c_int),
        ("sizes", ctypes.c_int * 64),
        ("kinds", ctypes.c_char * 64),
    )


def _library(kernel: Kernel) -> Path:
    return CACHE / f"{key_of(_digest(kernel), runtime()._name)}.so"


def _build(kernel: Kernel) -> Path:
    if (path := _library(kernel)).exists():
        return path
    includes, opening, prelude = translation_unit(kernel).partition("namespace bc {\n")
    header = _precompiled(kernel.source, includes)
    text = f"""{opening}{prelude}
namespace bc {{
constexpr auto kSimulated = +{kernel.name};  // g++ 12 cannot take & of a const pack
extern "C" __attribute__((visibility("default")))
constinit const sim::Entry entry = sim::entry<kSimulated>(kSimulated);
}}"""
    inputs = "-include", str(header), "-xc++", "-", "-xnone", runtime()._name
    return _compiled(path, *inputs, *_flags(), *LINKING, "-nostdlib", "-s", text=text)


def build_all(kernels: Iterable[Kernel]) -> None:
    """Those that the cache lacks compile in parallel."""
    thread_map(_build, [kernel for kernel in kernels if not _library(kernel).exists()])


@cache
def entry(kernel: Kernel) -> Entry:
    return Entry.in_dll(ctypes.CDLL(str(_build(kernel))), "entry")
