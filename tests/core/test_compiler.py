"""NVRTC, the cubin cache and the search for libraries. None of it needs a GPU."""

import errno
import os
import re
import subprocess
import sys

import pytest

import baracuda_core as bc
from baracuda_core.backends.cuda import cache, compiler, libraries
from baracuda_core.backends.cuda.absent import TYPICAL
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import paths

SOURCES = sorted(str(path.relative_to(paths.KERNELS)) for path in paths.KERNELS.rglob("*.cu"))
ELF = b"\x7fELF"


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("BARACUDA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "value.cuh").write_text("constexpr int kValue = 1;")
    (tmp_path / "fill.cu").write_text(
        '#include "value.cuh"\n__global__ void fill(int* p) { *p = kValue; }'
    )
    return Kernel(str(tmp_path / "fill.cu"), "fill")


@pytest.mark.parametrize("source", SOURCES)
def test_source_compiles_for_every_arch(source):
    """The simulator's tests compile an instance of each template for these too."""
    for arch in TYPICAL:
        assert compiler.cubin_for(Kernel(source, ""), arch).image.startswith(ELF)


def test_the_headers_of_products_compile_together():
    folders = "tile", "gemm", "attention", "quant"
    headers = [path for name in folders for path in sorted((paths.KERNELS / name).glob("*.cuh"))]
    prelude = "".join(f"#include <{path}>\n" for path in headers)
    assert compiler.cubin_for(Kernel("gemm/dense.cu", "", prelude), "sm_90a").image.startswith(ELF)


def test_no_toolkit_header_and_no_stray_ptx():
    for path in paths.KERNELS.rglob("*.cu*"):
        text = path.read_text()
        for name in re.findall(r'#include [<"](.+)[>"]', text):
            assert (paths.INCLUDE / name).exists() or (path.parent / name).exists(), path
        assert path.parent.name == "ptx" or not re.search(r"\basm\b", text), path


def test_eight_processes_share_an_empty_cache(kernel):
    code = f"""
from baracuda_core.backends.cuda.compiler import Kernel, cubin_for
assert cubin_for({kernel!r}, "sm_80").symbol"""
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert len(list(cache.folder().iterdir())) == 1


@pytest.mark.parametrize("kept", [0, 10, 200])
def test_a_file_cut_short_is_rebuilt(kernel, kept):
    whole = compiler.cubin_for(kernel, "sm_80").image
    (entry,) = cache.entries()
    entry.write_bytes(entry.read_bytes()[:kept])
    assert compiler.cubin_for(kernel, "sm_80").image == whole
    assert entry.stat().st_size > len(whole)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_folder_is_no_obstacle(kernel, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    assert compiler.cubin_for(kernel, "sm_80").image.startswith(ELF)
    assert not list(cache.folder().iterdir())


def test_a_hit_compiles_nothing(kernel, monkeypatch):
    first = compiler.cubin_for(kernel, "sm_80")
    monkeypatch.setattr(compiler, "compile_kernel", None)
    assert compiler.cubin_for(kernel, "sm_80")[:2] == first[:2]


def test_any_change_is_a_miss(kernel, tmp_path, monkeypatch):
    keys = [compiler.cache_key(kernel, arch) for arch in ("sm_80", "sm_90a")]
    (tmp_path / "value.cuh").write_text("constexpr int kValue = 2;")
    compiler.source_digest.cache_clear()
    keys.append(compiler.cache_key(kernel, "sm_80"))
    for name, value in (("FLAGS", ("-G",)), ("nvrtc_version", lambda: (99, 0))):
        monkeypatch.setattr(compiler, name, value)
        keys.append(compiler.cache_key(kernel, "sm_80"))
    assert len(set(keys)) == 5


def test_the_cache_keeps_its_newest_within_a_limit(kernel):
    for age, key in enumerate("abc"):
        cache.write(key, bytes(968))
        os.utime(cache.folder() / f"{key}.kernel", (0, 100 - age))
    cache.trim(2000)
    assert sorted(path.stem for path in cache.entries()) == ["a", "b"]


def test_writes_keep_the_cache_under_its_cap_and_spare_what_is_read(kernel, monkeypatch):
    monkeypatch.setenv("BARACUDA_CACHE_BYTES", "5kB")
    cache.write("used", bytes(968))
    for age in range(20):
        cache.write(f"k{age}", bytes(968))
        os.utime(cache.folder() / f"k{age}.kernel", (0, age))
        assert sum(path.stat().st_size for path in cache.entries()) <= 5000
        os.utime(cache.folder() / "used.kernel", (0, 0))
        assert cache.read("used")
    assert {path.stem for path in cache.entries()} == {"used", "k16", "k17", "k18", "k19"}


def test_a_compile_error_gives_file_and_line(tmp_path):
    (tmp_path / "bad.cu").write_text("\n__global__ void bad() { missing(); }")
    with pytest.raises(bc.CompileError, match=r"bad\.cu\(2\)"):
        compiler.compile_kernel(Kernel(str(tmp_path / "bad.cu"), "bad"), "sm_80")


def test_another_major_version_than_the_loaded_is_named():
    loaded = {12: "/lib/libcudart.so.12"}
    libraries.require_one_major("/wheel/libnvrtc.so.12", loaded)
    with pytest.raises(bc.BackendError, match=r"/wheel/libnvrtc\.so\.13 .*libcudart\.so\.12.*cu12"):
        libraries.require_one_major("/wheel/libnvrtc.so.13", loaded)


def test_a_missing_library_names_the_extra():
    with pytest.raises(bc.BackendError, match=r"pip install '\.\[cu1[23]\]'"):
        libraries.bindings("no_such_bindings")


def test_import_loads_no_framework_and_no_driver():
    code = """
import sys, baracuda_core
assert not {"torch", "jax", "cupy", "cuda", "scipy", "pydantic"} & sys.modules.keys()
assert "libcuda" not in open("/proc/self/maps").read()"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
