"""bc.Graph and bc.graphed."""

import gc
import time
import weakref

import numpy as np
import pytest

import baracuda_core as bc

gpu = pytest.mark.gpu
REAL = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=gpu)])


@REAL
def test_graphed_follows_its_arguments(device):
    calls, weight = [], np.arange(96 * 40, dtype=np.float32).reshape(40, 96) % 7
    ours = bc.asarray(weight, device=device)

    def function(x):
        calls.append(x.shape)
        return bc.ops.linear(bc.ops.relu(x), ours)

    step = bc.graphed(function, device)
    for rows, value in [(32, 1), (32, 3), (2, 5), (32, -1)]:
        x = np.full((96, rows), value, np.float32).T
        for given in (x, bc.asarray(x, device=device)):
            np.testing.assert_array_equal(step(given).numpy(), np.maximum(x, 0) @ weight.T)
    assert len(calls) == (8 if device == "cpu" else 2)


@REAL
def test_results_stay_valid(device):
    step = bc.graphed(lambda a, b: {"sum": [bc.ops.add(a, b)], "first": a}, device)
    a, b, history = np.ones(1), np.ones(1), []
    for _ in range(6):
        made = step(a, b)
        a, b = made["sum"][0], made["first"]
        history.append(a)
    assert [x.item() for x in history] == [2, 3, 5, 8, 13, 21]


@gpu
def test_results_can_be_reused():
    step = bc.graphed(bc.ops.neg, reuse_results=True)
    first = step(np.ones(1))
    assert step(np.full(1, 2.0)) is first and first.item() == -2


@REAL
@pytest.mark.parametrize("on_host", [False, True])
def test_mutated_arguments_are_written_back(on_host, device):
    def function(p, g):
        bc.ops.sgd_step([p], [g], lr=1.0)

    step, whole = bc.graphed(function, device), np.full((3, 2), 10, "f")
    p = whole[:, :1] if on_host else bc.ops.narrow(bc.asarray(whole, device=device), 1, 0, 1)
    for _ in range(3):
        step(p, np.ones((3, 1), "f"))
    assert bc.asarray(p).numpy().tolist() == [[7]] * 3 and whole[0, 1] == 10


@REAL
def test_arguments_that_share_memory(device):
    def function(x, y):
        bc.ops.add(x, 1, out=x)
        bc.ops.add(kept, 10, out=kept)
        return bc.ops.mul(y, 1)

    kept, a, b = (bc.ops.zeros((), device=device) for _ in range(3))
    step = bc.graphed(function, device)
    assert [step(*pair).item() for pair in [(a, b), (a, a), (a, kept), (kept, b)]] == [0, 2, 30, 0]
    assert (a.item(), kept.item()) == (3, 41)


@REAL
def test_graphed_functions_nest(device):
    inner = bc.graphed(bc.ops.neg, device)
    assert bc.graphed(lambda x: inner(bc.ops.mul(x, 2)), device)(np.ones(1)).item() == -2


def test_a_graph_needs_a_gpu():
    with pytest.raises(ValueError, match="'device' must be a GPU"):
        bc.Graph("cpu")


@gpu
def test_recording_runs_nothing_and_each_replay_runs_all():
    x = bc.ops.zeros((5,), device="cuda")
    with bc.Graph() as graph:
        bc.ops.add(x, bc.asarray([1, 2, 3, 4, 5], "float32", device="cuda"), out=x)
    assert not x.numpy().any()
    for _ in range(3):
        graph.replay()
    assert x.numpy().tolist() == [3, 6, 9, 12, 15]


@gpu
def test_a_generator_first_used_in_a_graph_draws_anew():
    logits, draws = bc.ops.zeros((8, 1000), device="cuda"), set()
    with bc.Graph() as graph:
        tokens = bc.ops.sample_logits(logits, generator=bc.Generator(1))
    for _ in range(20):
        graph.replay()
        draws.add(tuple(tokens.numpy()))
    assert len(draws) == 20


@gpu
def test_tensors_live_as_long_as_the_graph():
    torch = pytest.importorskip("torch")
    x = torch.ones(4, device="cuda")
    torch.cuda.synchronize()
    with bc.Graph() as graph:
        y = bc.ops.add(x, 1)
    watched = weakref.ref(x)
    del x
    gc.collect()
    graph.replay()
    assert y.numpy().tolist() == [2] * 4 and watched() is not None
    del graph
    for _ in range(100):  # the driver lets go on a thread of its own
        gc.collect(0), bc.synchronize(), time.sleep(0.01)
        if watched() is None:
            break
    assert watched() is None


@gpu
def test_misuse_is_an_error_and_leaves_the_device_usable():
    x, graph = bc.ops.ones((3,), device="cuda"), bc.Graph()
    with pytest.raises(bc.BackendError, match="no values while a graph records"), graph:
        bc.ops.sum(x).item()
    with pytest.raises(bc.BackendError, match="nothing was recorded"):
        graph.replay()
    with pytest.raises(bc.BackendError, match="do not nest"), bc.Graph(), bc.Graph():
        pass
    assert bc.graphed(bc.ops.sum)(x).item() == bc.ops.sum(x).item() == 3
