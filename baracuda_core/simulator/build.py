"""Compiles the simulator's runtime, and kernels for it, with g++."""

import ctypes
import os
import subprocess
from functools import cache
from pathlib import Path

from baracuda_core import paths
from baracuda_core.backends.cuda.cache import folder, key_of
from baracuda_core.backends.cuda.compiler import kernel_digest, source_digest, translation_unit
from baracuda_core.backends.steps import Kernel
from baracuda_core.errors import CompileError

HERE = Path(__file__).parent
CACHE = folder() / "simulator"
INCLUDE = paths.PTX_TWINS, paths.INCLUDE
COMMON = "g++", "-std=c++20", "-shared", "-fPIC", "-pipe", "-w"
KERNEL_FLAGS = (
    *("-Og", "-nostdlib", "-fvisibility=hidden", "-fno-gnu-unique", "-fno-exceptions"),
    *("-fno-strict-aliasing", "-fwrapv", "-fno-asynchronous-unwind-tables", "-s"),
    "-fsanitize=kernel-address,alignment",
    "--param=asan-instrumentation-with-call-threshold=0",
)


def _compiled(key: str, text: str, *flags: str) -> Path:
    path = CACHE / f"{key}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        temporary = path.with_suffix(f".{os.getpid()}")
        command = [*COMMON, "-o", str(temporary), "-x", "c++", "-", "-x", "none", *flags]
        result = subprocess.run(command, input=text, text=True, capture_output=True)
        if result.returncode:
            errors = [line[:400] for line in result.stderr.splitlines() if "error" in line]
            raise CompileError("\n".join([text, *errors[:10]]))
        temporary.replace(path)
    return path


@cache
def runtime() -> ctypes.CDLL:
    source = HERE / "runtime.cpp"
    return ctypes.CDLL(str(_compiled(source_digest(source, ()), f'#include "{source}"', "-O2")))


class Entry(ctypes.Structure):
    _fields_ = (
        ("pointers", ctypes.c_void_p * 4),
        ("count", ctypes.c_int),
        ("sizes", ctypes.c_int * 64),
        ("kinds", ctypes.c_char * 64),
    )


@cache
def entry(kernel: Kernel) -> Entry:
    library = runtime()._name
    text = f'#include "{HERE / "shim.h"}"\n{translation_unit(kernel)}'
    text += f"""
namespace bc {{
constexpr auto kSimulated = static_cast<decltype(&{kernel.name})>(&{kernel.name});
extern "C" __attribute__((visibility("default")))
constinit const sim::Entry entry = sim::entry<kSimulated>(kSimulated);
}}"""
    digests = source_digest(HERE / "shim.h", ()), kernel_digest(kernel, INCLUDE)
    key = key_of(digests, KERNEL_FLAGS, library)
    includes = (f"-I{path}" for path in INCLUDE)
    return Entry.in_dll(
        ctypes.CDLL(str(_compiled(key, text, *KERNEL_FLAGS, *includes, library))), "entry"
    )
