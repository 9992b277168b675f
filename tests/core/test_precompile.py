"""Compiling ahead, the log, and the names that profilers show."""

import os
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

import baracuda_core as bc
from baracuda_core import catalog
from baracuda_core.api.precompile.survey import Request, logged_calls, survey
from baracuda_core.backends.cuda import cache, compiler
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu, limited_to
from baracuda_core.backends.steps import Kernel
from baracuda_core.cli import app
from baracuda_core.planning import notation
from conformance.rehearsed import rehearsed
from conformance.samples import call

HOPPER = AbsentGpu(TYPICAL["sm_90a"])
PROGRAM = """
import numpy as np, baracuda_core as bc
x = bc.asarray(np.ones((24, 40), np.float32), device=bc.devices()[-1])
y, back = bc.vjp("silu_mul", x, x)
back(y)
bc.ops.sum(bc.ops.transpose(x, 0, 1), 1)
bc.ops.add(x, 2, out=x)
bc.synchronize()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BARACUDA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def precompile(*arguments):
    """In a process of its own: it forks, which is unsafe beside JAX's threads."""
    command = [sys.executable, "-m", "baracuda_core.cli", "precompile", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def logged(program, level="1"):
    environment = {**os.environ, "BARACUDA_LOG": level}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def needed(op, *args, backend=HOPPER, **kwargs):
    return set(rehearsed(catalog.find(op), call(*args, **kwargs), backend).kernels)


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_a_read_only_cache_serves_with_no_compile(folder, monkeypatch):
    asked = "softmax", "--dtype", "bf16", "--arch", "sm_80,sm_90a", "--width", 4096
    report = precompile(*asked)
    assert report.endswith(f": {len(cache.entries())} compiled\n")
    assert precompile(*asked).endswith(": 0 compiled\n")

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(compiler, "compile_kernel", None)
    for arch in ("sm_80", "sm_90a"):
        kernels = needed("softmax", meta(777, 4096), -1, backend=AbsentGpu(TYPICAL[arch]))
        assert len(kernels) == 3  # forward, forward that saves the rows' statistics, backward
        assert all(compiler.cubin_for(kernel, arch).image for kernel in kernels)


@pytest.fixture(scope="module")
def swept():
    ops = "rms_norm", "layer_norm", "silu_mul", "softmax", "cross_entropy", "add"
    return set(survey(Request(ops, ["bf16"]), HOPPER).kernels)


@pytest.mark.parametrize("width", [768, 2048, 5120, 14336, 128256])
def test_the_ladder_of_widths_meets_real_models(width, swept):
    x, row = meta(4, 512, width), meta(width)
    for kernels in (
        needed("rms_norm", x, (width,), row),
        needed("layer_norm", x, (width,), row, row),
        needed("silu_mul", x, x),
        needed("add", x, x),
        needed("softmax", x, -1),
        needed("cross_entropy", meta(2048, width), meta(2048, dtype=torch.int64)),
    ):
        assert not kernels - swept


def test_a_log_gives_the_kernels_of_its_program(folder, tmp_path):
    text = logged(PROGRAM)
    assert "baracuda: planned silu_mul(a=f32[24,40], b=f32[24,40], saved=True) on " in text
    assert "f32[40,24](strides=(1, 40))" in text
    x = meta(24, 40, dtype=torch.float32)
    found = survey(Request((), logged=logged_calls(text)), HOPPER)
    assert not found.notes
    assert needed("silu_mul", x, x) <= set(found.kernels)
    (tmp_path / "log").write_text(text)
    assert f"{len(found.kernels)} kernels" in precompile(
        "--log", tmp_path / "log", "--arch", "sm_90a"
    )


@pytest.mark.gpu
def test_a_precompiled_program_compiles_nothing(folder, tmp_path, monkeypatch):
    first = logged(PROGRAM)
    assert "baracuda: compiled map<silu_mul_op" in first
    (tmp_path / "log").write_text(first)
    monkeypatch.setenv("BARACUDA_CACHE_DIR", str(tmp_path / "shipped"))
    precompile("--log", tmp_path / "log")
    (tmp_path / "shipped").chmod(0o555)
    assert "compiled" not in logged(PROGRAM, "info")


def test_preload_for_an_arch(folder):
    assert bc.preload("tanh(f16[8,64])", arch="sm_89") == (2, 2)
    assert bc.preload("tanh(f16[99,128])", arch="sm_89", gradients=False) == (1, 0)
    assert bc.preload("tanh", device="cpu") == (0, 0)


@pytest.mark.gpu
def test_preload_leaves_a_first_call_nothing_to_load(monkeypatch):
    assert bc.preload("log_softmax", dtypes="f16", widths=[1536]).kernels
    monkeypatch.setattr("baracuda_core.backends.cuda.device.cubins_for", None)
    x = torch.randn(50, 1536, dtype=torch.float16, device="cuda")
    torch.testing.assert_close(torch.from_dlpack(bc.ops.log_softmax(x, -1)), x.log_softmax(-1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--arch", "sm_80"], "name ops"),
        (["sofmax", "--arch", "sm_80"], "did you mean softmax"),
        (["softmax", "--arch", "h100"], "'arch' is 'h100'"),
        (["softmax", "--arch", "sm_70"], "sm_80 or newer"),
        (["softmax", "--arch", "sm_80", "--dtype", "f17"], "not a dtype"),
        (["softmax", "--arch", "sm_80", "--width", "0"], "positive"),
        (["softmax(f32[4", "--arch", "sm_80"], "write a call as"),
        (["softmax(f32[4], axis=0)", "--arch", "sm_80"], "baracuda show softmax"),
        (["--log", __file__.replace("test_precompile", "capsules")], "holds no calls"),
    ],
)
def test_bad_requests(folder, arguments, message):
    with pytest.raises(bc.BaracudaError, match=message):
        CliRunner().invoke(app, ["precompile", *map(str, arguments)], catch_exceptions=False)
    assert not cache.entries()


@pytest.mark.parametrize(
    "text",
    ["bf16[]", "[f32[2,3](strides=(1, 2), align=4), 1.0]", "(-inf, 'a', None)", "i32[](weak=True)"],
)
def test_notation_round_trip(text):
    assert notation.write(notation.read(text, "cpu")) == text


def test_a_kernel_is_named_for_its_op():
    forward, backward = sorted(needed("silu_mul", meta(64), meta(64)), key=lambda k: len(k.name))
    assert forward.name.startswith("map<silu_mul_op,")
    assert backward.name.startswith("map<silu_mul_backward_op,")
    assert "silu_mul_op" in compiler.cubin_for(forward, "sm_80").symbol


def test_a_newer_card_takes_an_older_archs_paths(tmp_path):
    assert limited_to(TYPICAL["sm_90a"], "sm_80") == (80, 132, 163 << 10)
    with pytest.raises(bc.ArgumentValueError, match="BARACUDA_ARCH"):
        limited_to(TYPICAL["sm_80"], "sm_90a")
    (tmp_path / "old.cu").write_text("static_assert(__CUDA_ARCH__ == 800);")
    kernel = Kernel(str(tmp_path / "old.cu"), "")
    assert compiler.compile_kernel(kernel, "sm_90a as sm_80").image
    with pytest.raises(bc.CompileError):
        compiler.compile_kernel(kernel, "sm_90a")
