"""CuPy's streams, pool and graphs, `out=` and `vjp`. The references run in NumPy and PyTorch."""

import gc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_core as bc

pytestmark = pytest.mark.gpu
cupy = pytest.importorskip("cupy")
bcp = pytest.importorskip("baracuda_cupy")
DELAY = 200_000_000  # cycles: about 0.1 s
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.fixture
def stream():
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as current:
        yield current
        if current.is_capturing():
            current.end_capture()
        current.synchronize()


@pytest.fixture
def pool():
    own = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(own.malloc):
        yield own
    cupy.cuda.Device().synchronize()


def captured(stream, function):
    stream.begin_capture()
    result = function()
    return stream.end_capture(), result


@pytest.mark.parametrize("ops", [bcp, bc.ops])
def test_op_follows_work_on_the_current_stream(ops, stream):
    x = cupy.zeros(1024, "float32")
    ops.add(x, 1), x.fill(1)  # loading a kernel waits for the GPU, and would hide a race
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(DELAY)
    x.fill(7)
    y = ops.add(x, 1)
    assert not stream.done
    assert set(y.get() if ops is bcp else y.numpy()) == {8}


def test_results_and_workspace_come_from_the_pool(pool):
    x = cupy.asarray(normal(1 << 20))
    assert bc.plan("sort", x).workspace_bytes
    values, indices = bcp.sort(x)
    held = x.nbytes + values.nbytes + indices.nbytes
    assert pool.used_bytes() == held < pool.total_bytes()
    assert_array_equal(values.get(), np.sort(x.get()))
    del values, indices
    assert pool.used_bytes() == x.nbytes


def test_pool_limit(pool):
    pool.set_limit(1 << 20)
    with pytest.raises(MemoryError):
        bcp.full((1 << 20,), 1.0)
    assert bcp.full((3,), 1.0).tolist() == [1, 1, 1]


def test_replay_uses_new_values(stream):
    """The ops are planned and compiled inside the capture."""
    x, w = cupy.ones((24, 88), "float32"), cupy.asarray(normal(40, 88))
    graph, y = captured(stream, lambda: bcp.sum(bcp.linear(bcp.mul(x, 2.5), w), 1))
    for seed in (1, 2):
        x.set(normal(24, 88, seed=seed))
        graph.launch(stream)
        assert_allclose(y.get(), (2.5 * x.get() @ w.get().T).sum(1), rtol=1e-4, atol=1e-3)


def test_graph_keeps_its_workspace_and_temporaries_from_the_pool(stream, pool):
    x = cupy.asarray(normal(1 << 20))
    graph, y = captured(stream, lambda: bcp.sort(bcp.neg(x)).values)
    others = [cupy.full(1 << 18, 5, "float32") for _ in range(64)]
    graph.launch(stream)
    assert_array_equal(y.get(), np.sort(-x.get()))
    assert all(bool((other == 5).all()) for other in others)
    del graph, y, others
    for _ in range(100):  # the driver lets go on a thread of its own
        gc.collect(0), cupy.cuda.Device().synchronize(), bcp.neg(x).get()
    assert pool.used_bytes() == x.nbytes


@pytest.mark.parametrize("seed", [None, 1])
def test_replays_draw_anew(seed, stream):
    x, generator, draws = cupy.ones(256, "float32"), seed and bc.Generator(seed), set()
    graph, y = captured(stream, lambda: bcp.dropout(x, generator=generator))
    for _ in range(20):
        graph.launch(stream)
        draws.add(tuple(y.tolist()))
    assert len(draws) == 20


def test_random_ops_follow_cupys_seed():
    draws = []
    for seed in (1, 1, 2):
        cupy.random.seed(seed)
        draws.append(bcp.uniform((8,)).tolist())
    assert draws[0] == draws[1] != draws[2]


def test_out():
    a = normal(6, 8)
    x, room = cupy.asarray(a), cupy.zeros((8, 12), "float32")
    target = room[:, ::2].T
    assert bcp.exp(x, out=target) is target
    assert_allclose(room.get()[:, ::2], np.exp(a).T, **CLOSE)
    assert not room.get()[:, 1::2].any()

    given = [cupy.empty(6, "float32"), cupy.empty(6, "int64")]
    assert bcp.max(x, 1, out=given).indices is given[1]
    assert_array_equal(given[0].get(), a.max(1))
    assert_array_equal(given[1].get(), a.argmax(1))

    bcp.add(x[:-1], 1, out=x[1:])
    assert_allclose(x.get()[1:], a[:-1] + 1, **CLOSE)


def test_bad_out_is_not_written():
    x, short = cupy.ones(6, "float32"), cupy.zeros(5, "float32")
    with pytest.raises(ValueError, match="exp: 'out'"):
        bcp.exp(x, out=short)
    with pytest.raises(TypeError, match="exp: 'out' is not a cupy"):
        bcp.exp(x, out=np.zeros(6, "float32"))
    assert not short.any()


@pytest.mark.parametrize("in_graph", [False, True])
def test_vjp(in_graph, stream):
    arrays = [normal(*shape, seed=i) for i, shape in enumerate([(5, 32), (32,), (5, 32)])]
    x, weight, cotangent = map(cupy.asarray, arrays)

    def both_passes():
        y, pull = bcp.vjp("rms_norm", x, (32,), weight, eps=1e-5)
        return y, *pull(cotangent)

    if in_graph:
        graph, found = captured(stream, both_passes)
        graph.launch(stream)
    else:
        found = both_passes()
    leaves = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays[:2]]
    y = torch.nn.functional.rms_norm(leaves[0], (32,), leaves[1], 1e-5)
    expected = y.detach(), *torch.autograd.grad(y, leaves, torch.tensor(arrays[2]).double())
    assert [type(array) for array in found] == [cupy.ndarray] * 3
    for ours, theirs in zip(found, expected):
        assert_allclose(ours.get(), theirs.numpy(), **CLOSE)
