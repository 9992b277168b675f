"""PyTorch's default dtype, and its tracer."""

import io

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import catalog
from baracuda_core.base import dtypes
from conformance import runners
from conformance.check import _run_reference
from test_conformance import typical

BIG = torch.tensor([2**24 + 1])


@pytest.fixture(params=[torch.float64, torch.float16])
def default(request):
    torch.set_default_dtype(request.param)
    yield request.param
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda ops: ops.div(BIG, 1024),
        lambda ops: ops.mul(BIG // 2**14, 0.1),
        lambda ops: ops.gt(BIG, 2.0**24),
        lambda ops: ops.where(BIG > 0, 0.1, 2),
        lambda ops: ops.mul(torch.ones(2, dtype=torch.float32), 0.1),
        lambda ops: ops.add(BIG, 1),
        lambda ops: ops.full((2,), 0.1),
        lambda ops: ops.full((2,), 7),
        lambda ops: ops.full((2,), 0.1, dtype=torch.float32),
        lambda ops: ops.zeros((2,)),
        lambda ops: ops.eye(2),
        lambda ops: ops.arange(0, 1, 0.25),
        lambda ops: ops.arange(3),
        lambda ops: ops.linspace(0, 1, 5),
    ],
)
def test_default_dtype(call, default):
    if default is torch.float16 and call(torch).isinf().any():
        assert call(bt).dtype is default
        return
    torch.testing.assert_close(call(bt), call(torch))


@pytest.mark.parametrize("default", [torch.float64], indirect=True)
def test_every_op_on_integers_follows_the_default_dtype(default):
    ops = [op for op in catalog.all_ops() if dtypes.int32 in op.dtypes]
    compared = 0
    for op in (op for op in ops if op.entry.reference.startswith("torch.")):
        for sample in typical(op, dtypes.int32):
            try:
                expected = [x.dtype for x in _run_reference(op, sample.map(torch.clone))]
            except (RuntimeError, NotImplementedError):  # it lacks int32 on the CPU
                continue
            assert [x.dtype for x in runners.pytorch(op, sample, "cpu").outputs] == expected, op
            compared += 1
    assert compared > 100
    assert bt.uniform((2,)).dtype == bt.normal(size=(2,)).dtype == default
    assert bt.mul(BIG, 1j).dtype == torch.complex128
    assert torch.compile(bt.sqrt, backend="aot_eager")(BIG).dtype == default


@pytest.mark.parametrize("function", [bt.silu, lambda x: bt.reshape(x, (-1,)), bt.dropout])
def test_the_tracer_gets_an_error_and_no_constant(function):
    with pytest.raises(bc.UnsupportedError, match=r"torch\.jit\.trace .* use torch\.export"):
        torch.jit.trace(lambda x: x + function(x), torch.ones(3))


@pytest.mark.parametrize("function", [bc.ops.silu, lambda x: bc.ops.silu(bc.asarray(x))])
def test_the_core_refuses_the_tracer_too(function):
    with pytest.raises(bc.UnsupportedError, match=r"'(input|x)' is under torch\.jit\.trace"):
        torch.jit.trace(lambda x: x + torch.from_dlpack(function(x)), torch.ones(3))


def test_the_tracing_exporter_gets_an_error():
    class Model(torch.nn.Module):
        def forward(self, x):
            return x + bt.silu(x)

    with pytest.raises(bc.UnsupportedError, match="silu: "):
        torch.onnx.export(Model(), (torch.ones(3),), io.BytesIO(), dynamo=False)
