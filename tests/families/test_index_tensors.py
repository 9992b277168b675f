"""Indices of any integer dtype, and indices on the CPU for a tensor on a GPU."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import _native
from baracuda_core.api import dispatching
from baracuda_core.backends.simulator import Simulator

ROWS = 300  # more than a byte can count
ORDERED = bc.Preference(deterministic=True)
IDS = torch.tensor([3, 127, 0, 3, 44, 126])
PAIRS = IDS.view(3, 2)
OFFSETS = torch.tensor([0, 4])


def like(name, *given, **options):
    """PyTorch's op of that name, and ours, on the arguments that `given` makes of x and i."""

    def by(function):
        return lambda x, i: function(*(f(x, i) if callable(f) else f for f in given), **options)

    return by(getattr(F, name, None) or getattr(torch, name)), by(getattr(bt, name))


def table(x, i):
    return x


def ids(x, i):
    return i


def pairs(x, i):
    return i.view(3, 2)


def rows(x, i):
    return x[:6]


def summed(x, i):
    return x.new_zeros(ROWS, 2).index_add(0, i, x[:6])


CASES = {
    "embedding": like("embedding", ids, table),
    "padded embedding": like("embedding", ids, table, 3, scale_grad_by_freq=True),
    "embedding_bag": like("embedding_bag", ids, table, lambda x, i: OFFSETS.to(i)),
    "index_select": like("index_select", table, 0, ids),
    "index_add": like("index_add", table, 0, ids, rows),
    "index_fill": like("index_fill", table, 0, ids, 2),
    "gather": like("gather", table, 0, pairs),
    "gather of one a line": like("gather", table, 0, lambda x, i: i[None, :2]),
    "take": like("take", table, ids),
    "take_along_dim": like("take_along_dim", table, pairs, 0),
    "scatter": like("scatter", table, 0, pairs, lambda x, i: x[:3]),
    "one_hot": like("one_hot", ids),
    "gather_nd": (lambda x, i: x[i], lambda x, i: bt.gather_nd(x, i[:, None])),
    "segment_sum": (summed, lambda x, i: bt.segment_sum(x[:6], i, ROWS, mode="clip")),
    "ordered": (summed, lambda x, i: bt.index_add(x * 0, 0, i, x[:6], prefer=ORDERED)),
}


def with_gradient(function, x, i):
    x = x.detach().requires_grad_()
    y = function(x, i)
    weights = torch.arange(y.numel(), device=y.device).view(y.shape).to(y.dtype)
    grads = torch.autograd.grad(y, x, weights) if y.requires_grad else ()
    return [t.cpu() for t in (y, *grads)]


@pytest.mark.parametrize("case", CASES)
def test_any_integers_are_indices(case, backend, device):
    (theirs, ours), x = CASES[case], torch.randn(ROWS, 2)
    others = () if backend == "simulator" else (torch.int8, torch.uint16, torch.uint32)
    for dtype in (torch.uint8, torch.uint64, *others):
        found = with_gradient(ours, x.to(device), IDS.to(dtype).to(device))
        assert_close(found, with_gradient(theirs, x, IDS))


@pytest.mark.parametrize("case", ["take", "take_along_dim", "index_fill", "gather_nd"])
def test_a_large_unsigned_index_is_not_a_negative_one(case, device):
    index = torch.full((6,), -1).view(torch.uint64)
    with pytest.raises(IndexError, match="out of range"):
        CASES[case][1](torch.ones(ROWS, 2, device=device), index.to(device))
        bc.synchronize()


@pytest.fixture
def floats_on_a_gpu(monkeypatch):
    """Planning takes every float tensor with an axis to be on a GPU, which is the simulator."""
    seen_in, simulator, calls = dispatching.seen_in, Simulator(), []

    def relabelled(described):
        seen = seen_in(described)
        for ref in (x.ref for x in seen if x.ref.dtype.inexact and x.ref.shape):
            ref.device = "cuda:0"
        return seen

    def program(built):
        calls.extend(call.symbol for step in built.steps for call in getattr(step, "calls", ()))
        return Simulator.program(simulator, built)

    monkeypatch.setattr(simulator, "program", program)
    monkeypatch.setattr(dispatching, "seen_in", relabelled)
    monkeypatch.setattr(dispatching, "ordinal_of", lambda device: -1)
    monkeypatch.setattr("baracuda_core.planning.blueprint.backend_for", lambda device: simulator)
    _native.clear_plans()
    yield calls
    _native.clear_plans()


def test_host_indices_are_copied_and_waited_for(floats_on_a_gpu):
    x, backwards = torch.randn(ROWS, 2), PAIRS.numpy()[::-1, 1:]
    assert_close(torch.from_dlpack(bc.ops.gather_nd(x, backwards)), x[PAIRS[:, 1].flip(0)])
    assert floats_on_a_gpu == ["cuMemcpyAsync", "cuStreamSynchronize"]
    indices, value = [PAIRS[:, 0], torch.tensor(1)], torch.tensor(7.0)
    assert_close(
        torch.from_dlpack(bc.ops.index_put(x, indices, value)), x.index_put(indices, value)
    )


def test_other_host_tensors_are_refused(floats_on_a_gpu):
    with pytest.raises(ValueError, match="'index' is on cpu but 'input' is on cuda:0"):
        bc.ops.index_select(torch.ones(ROWS), 0, IDS)


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [lambda f: f, bt.fuse], ids=["eager", "fused"])
@pytest.mark.parametrize("index", [IDS, torch.arange(ROWS) % 3 == 0], ids=["indices", "mask"])
def test_host_indices_for_a_gpu_tensor(index, wrap):
    def put(ops):
        return lambda x, i: ops.index_put(x, [i], torch.tensor(7.0))

    x = torch.randn(ROWS, 2, device="cuda")
    for theirs, ours in [(put(torch), put(bt)), *[CASES["gather_nd"]] * (index is IDS)]:
        found = with_gradient(wrap(ours), x, index.pin_memory())
        assert_close(found, with_gradient(theirs, x, index))
