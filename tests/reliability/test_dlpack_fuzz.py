"""The native DLPack import, built with AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import nanobind
import pytest

from baracuda_core.backends.cuda.cache import folder, key_of

TESTS = Path(__file__).parents[1]
NATIVE = TESTS.parent / "baracuda_core" / "native"
FLAGS = "-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-w"
SANITIZERS = "-fsanitize=address,undefined", "-fno-sanitize=vptr", "-fno-sanitize-recover=all"


def built():
    """As one translation unit, without XLA's handler, whose headers would double the time."""
    ours = [path for path in sorted(NATIVE.glob("*.cpp")) if path.name != "xla.cpp"]
    binding = Path(nanobind.source_dir())
    text = "".join(f'#include "{path}"\n' for path in ours)
    text += "void bc::bind_xla(nb::module_&) {}\nvoid bc::clear_xla_plans() {}\n"
    sources = [path.read_text() for path in sorted(NATIVE.iterdir())]
    key = key_of(sources, FLAGS, SANITIZERS, nanobind.__version__, sys.version)
    path = folder() / "sanitized" / f"{key}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        header = next(f for f in metadata.files("cuda-core") if f.name == "dlpack.h").locate()
        folders = nanobind.include_dir(), binding.parent / "ext/robin_map/include", header.parent
        command = ["g++", *FLAGS, *SANITIZERS, *(f"-I{found}" for found in folders)]
        command += [f"-I{sysconfig.get_path('include')}", binding / "nb_combined.cpp"]
        temporary = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-xc++", "-", "-o", temporary], input=text, text=True, check=True)
        temporary.replace(path)
    return path


def fuzzed(extension, how):
    def library(name):
        return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()

    environment = {
        **os.environ,
        # AddressSanitizer must find the C++ runtime when it starts, to follow exceptions.
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:protect_shadow_gap=0",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", ".")]),
    }
    command = [sys.executable, "-m", "reliability.fuzz_dlpack", extension, str(how)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_each_malformed_capsule_gets_an_error(request):
    extension = built()
    done = fuzzed(extension, 20_000 if request.config.getoption("--full") else 1000)
    if done.returncode:
        pytest.fail(done.stderr[-6000:], pytrace=False)
    assert "heap-buffer-overflow" in fuzzed(extension, "lie").stderr
