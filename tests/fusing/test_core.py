"""Fused functions in the core and CuPy: vjp, explain, compiling ahead, graphs and streams."""

import logging
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import _native
from baracuda_core.api.precompile.survey import Request, logged_calls, survey
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.base.log import log


def block(x, residual, w, eps=1e-6, ops=bc.ops):
    h = x + residual
    return ops.rms_norm(h, w.shape, 1 + w, eps), h


fused = bc.fuse(block)


def inputs(device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape, device=device, dtype=dtype) for shape in ((5, 64), (5, 64), (64,))]


def to_torch(tensors):
    return [torch.from_dlpack(tensor) for tensor in tensors]


def expected_passes(args):
    """With the first two arguments as the cotangents."""
    outputs, pullback = torch.func.vjp(lambda *args: block(*args, ops=F), *args)
    return [*outputs], [*pullback((args[0], args[1]))]


def test_vjp(device):
    args = inputs(device)
    outputs, pullback = bc.vjp(fused, *args)
    assert all(type(y) is bc.Tensor for y in outputs)
    assert_close((to_torch(outputs), to_torch(pullback(*args[:2]))), expected_passes(args))


def test_vjp_by_name_and_across_a_cut():
    scale = np.arange(3.0)

    @bc.fuse
    def function(x, *, weights):
        h = x * weights["w"]
        return {"y": h * bc.ops.nonzero(h).sum() * scale, "where": h > 0}

    x, w = np.array([0.0, 2, 3]), np.full(3, 5.0)
    result, pullback = bc.vjp(function, x, weights={"w": w}, wrt="weights")
    x[:] = 9  # the pullback holds copies
    (dw,) = pullback({"y": np.ones(3)})
    assert result["y"].numpy().tolist() == [0, 30, 90] and dw.numpy().tolist() == [0, 6, 18]
    with pytest.raises(ValueError, match="'wrt' names 'w'"):
        bc.vjp(function, x, weights={"w": w}, wrt="w")


def test_vjp_of_a_method_that_writes_to_its_argument():
    class Model:
        @bc.fuse
        def step(self, x):
            h = x * x
            x += 1
            x *= 2
            return h * x

    x = np.arange(3.0)
    y, pullback = bc.vjp(Model().step, x)
    assert x.tolist() == [2, 4, 6] and y.numpy().tolist() == [0, 4, 24]
    assert pullback(np.ones(3))[0].numpy().tolist() == [0, 10, 32]


def test_vjp_loses_no_gradient_in_a_write():
    room = np.zeros(3)
    y, pullback = bc.vjp(bc.fuse(lambda x: bc.ops.sum(bc.ops.mul(x, 2, out=room))), np.ones(3))
    assert y.item() == 6 and room.tolist() == [2, 2, 2]
    with pytest.raises(bc.UnsupportedError, match="written in place"):
        pullback(y)


def test_numpy_methods():
    def function(x):
        return x.max(axis=0) - x.transpose(1, 0).min(axis=1) + x.transpose().clip(1, 4).max()

    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(bc.fuse(function)(x).numpy(), function(x))


def test_numpy_on_either_side():
    x, w = np.arange(6, dtype="float32").reshape(2, 3), np.arange(3, dtype="float32")

    def function(x):
        return (w - x.astype("float64").mean(axis=0, keepdims=True)) * np.float32(2) + x @ w[
            :, None
        ]

    np.testing.assert_allclose(bc.fuse(function)(x).numpy(), function(x))


def test_intermediates_keep_float32(device):
    x = torch.ones(8, dtype=torch.bfloat16, device=device)
    function = bc.fuse(lambda x: (x + 2**-10 - x, (x + 2**-10).float().to(x.dtype) - x))
    kept, rounded = function(x)
    assert_close(to_torch([kept, rounded]), [x * 2**-10, x * 0])


def test_explain():
    specs = [bc.Spec(shape, "bfloat16") for shape in ((512, 4096), (512, 4096), (4096,))]
    report = fused.explain(*specs, arch="sm_90a")
    assert len(report.launches) == 1 and 1 <= len(report.backward_launches) <= 2
    assert str(report).splitlines()[:2] == [
        "forward on sm_90a: 1 launch",
        f"  {report.launches[0]}",
    ]
    tensors = [torch.empty(x.shape, dtype=torch.bfloat16, device="meta") for x in specs]
    assert bt.fuse(block).explain(*tensors, arch="sm_90a") == report
    assert bc.fuse(lambda x: x > 0).explain(np.ones(3)).backward_launches == []


def test_explain_changes_nothing():
    mean, var, generator = np.zeros(3), np.ones(3), bc.Generator(1)

    @bc.fuse
    def function(x):
        return bc.ops.dropout(bc.ops.batch_norm(x, mean, var, training=True), generator=generator)

    assert function.explain(np.arange(6.0).reshape(2, 3)).launches
    assert not mean.any()
    assert np.array_equal(*(g.next_key("cpu").numpy() for g in (generator, bc.Generator(1))))


def test_precompile_covers_training_and_inference(monkeypatch, caplog):
    x, w = torch.randn(5, 48, requires_grad=True), torch.randn(48, requires_grad=True)
    function, found = bt.fuse(lambda x: bt.softmax(x * w, -1) * x), []
    monkeypatch.setattr("baracuda_core.api.precompile.compiled", lambda _, made: found.extend(made))
    function.precompile(x, arch="sm_90a")

    _native.clear_plans()
    with caplog.at_level(logging.DEBUG, log.name):
        with torch.no_grad():
            function(x)
        function(x).backward(torch.ones(5, 48))
    calls = logged_calls(caplog.text)
    assert [call.partition("(")[0] for call in calls] == ["fused"] * 3
    assert {*survey(Request([], logged=calls), AbsentGpu(TYPICAL["sm_90a"])).kernels} == {*found}


PROGRAM = """
import numpy as np, baracuda_core as bc
f = bc.fuse(lambda x, t: bc.ops.softmax(bc.ops.gelu(x[:, 8:], "tanh") / t, -1))
x = bc.asarray(np.ones((24, 40), np.float32), device=bc.devices()[-1])
"""
CALLS = """
y, back = bc.vjp(f, x, 0.7)
back(y)
f(x, 0.5)
bc.synchronize()
"""


def logged(program, level):
    environment = {**os.environ, "BARACUDA_LOG": level}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.decode()


def test_a_log_gives_the_kernels_of_a_fused_call(monkeypatch):
    calls, scope, needed = logged_calls(logged(PROGRAM + CALLS, "1")), {}, []
    found = survey(Request((), logged=calls), AbsentGpu(TYPICAL["sm_90a"]))
    exec(PROGRAM, scope)
    forward = [call for call in calls if call.startswith("fused(")][-1]
    assert bc.preload(forward, arch="sm_90a", gradients=False).kernels == 1
    monkeypatch.setattr(
        "baracuda_core.api.precompile.compiled", lambda _, made: needed.extend(made)
    )
    scope["f"].precompile(scope["x"], 0.1, arch="sm_90a")
    assert not found.notes and needed and {*needed} <= {*found.kernels}


@pytest.mark.gpu
def test_a_precompiled_function_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("BARACUDA_CACHE_DIR", str(tmp_path))
    assert "compiled" in logged(PROGRAM + "f.precompile(x, 1.5)", "info")
    assert "compiled" not in logged(PROGRAM + "f(x, 0.5); bc.synchronize()", "info")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_graphed(device):
    step, args = bc.graphed(fused, device), inputs(device)
    for _ in range(2):
        assert_close(to_torch(step(*args)), [*block(*args, ops=F)])
        args[0].normal_()


@pytest.mark.gpu
def test_a_graph_draws_anew():
    generator, x = bc.Generator(0), bc.asarray(np.ones(4096, "float32"), device="cuda:0")
    function = bc.fuse(lambda x: bc.ops.dropout(x * 2, 0.5, generator=generator) + 1)
    function(x)
    with bc.Graph("cuda:0") as graph:
        y = function(x)
    draws = []
    for _ in range(2):
        graph.replay()
        draws.append(y.numpy().copy())
    assert np.unique(draws).tolist() == [1, 5] and not np.array_equal(*draws)


@pytest.mark.gpu
def test_a_named_stream_waits_for_the_inputs():
    args, side = inputs("cuda"), torch.cuda.Stream()
    late = torch.zeros_like(args[0])
    fused(late, *args[1:])
    torch.cuda._sleep(10**8)
    late.copy_(args[0])
    with bc.stream(side):
        outputs = fused(late, *args[1:])
    assert_close(to_torch(outputs), [*block(*args, ops=F)])


@pytest.mark.gpu
def test_cupy():
    cupy = pytest.importorskip("cupy")
    import baracuda_cupy as bcp

    args = inputs("cuda")
    x, residual, w = map(cupy.from_dlpack, args)
    outputs, pullback = bcp.vjp(bcp.fuse(block), x, residual, w)
    found = outputs, pullback(x, residual)
    assert all(type(y) is cupy.ndarray for group in found for y in group)
    assert_close((*map(to_torch, found),), expected_passes(args))
    closed_over = bcp.fuse(lambda x: w - bcp.tanh(x[1:]) * np.float32(2))(x)
    cupy.testing.assert_allclose(closed_over, w - cupy.tanh(x[1:]) * 2, atol=1e-5)


@pytest.mark.gpu
def test_cupy_captures_it():
    cupy = pytest.importorskip("cupy")
    import baracuda_cupy as bcp

    function, draws = bcp.fuse(lambda x: bcp.dropout(x * 2, 0.5) + 1), []
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(4096, "float32")
        function(x)
        stream.begin_capture()
        y = function(x)
        graph = stream.end_capture()
        for _ in range(2):
            graph.launch(stream)
            draws.append(y.get(stream))
            stream.synchronize()
    assert np.unique(draws).tolist() == [1, 5] and not np.array_equal(*draws)
