"""Who hears of a bad index on a GPU: the thread that made the call, and no innocent call."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt

pytestmark = pytest.mark.gpu
BAD_INDEX = {"expected_exception": IndexError, "match": "index_select: 'index' holds the index 9"}


def test_the_calling_thread_alone():
    x = torch.arange(4.0, device="cuda")
    bt.relu(x), bt.index_select(x, 0, torch.tensor([9], device="cuda"))
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (bt.relu(x), bc.ops.relu(x).numpy(), bc.synchronize())).result()
    with pytest.raises(**BAD_INDEX):
        bt.relu(x)
    bc.synchronize()


def test_a_thread_that_has_ended_leaves_it_to_synchronize():
    x, bad = torch.arange(4.0, device="cuda"), torch.tensor([9], device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(bt.index_select, x, 0, bad).result()
    torch.cuda.synchronize()
    bt.relu(x)
    with pytest.raises(**BAD_INDEX):
        for _ in range(1000):  # a joined thread may still be running its destructors
            bc.synchronize()


def test_a_backward_pass_does_not_spoil_the_next():
    x = torch.arange(4.0, device="cuda", requires_grad=True)
    bt.index_select(x, 0, torch.tensor([9], device="cuda")).sum().backward()
    with pytest.raises(**BAD_INDEX):
        bc.synchronize()
    good = bt.index_select(x, 0, torch.tensor([1], device="cuda"))
    assert torch.autograd.grad(good.sum(), x)[0].tolist() == [0, 1, 0, 0]
    bc.synchronize()


def test_the_thread_that_replays_a_graph():
    table = bc.asarray([1.0, 2.0], device="cuda")
    step = bc.graphed(lambda i: bc.ops.index_select(table, 0, i))
    assert step(np.array([1])).item() == 2
    with ThreadPoolExecutor(1) as pool, pytest.raises(**BAD_INDEX):
        pool.submit(lambda: step(np.array([9])).numpy()).result()
    assert step(np.array([0])).item() == 1


def test_jax():
    with jax.default_device(jax.devices("gpu")[0]):
        x, bad = jax.numpy.arange(4.0), jax.numpy.array([1, 9])
        jitted = jax.jit(lambda x, index: bj.index_select(x, 0, index))
        for call in (lambda: bj.index_select(x, 0, bad), lambda: jitted(x.astype(int), bad)):
            with pytest.raises(Exception, match=BAD_INDEX["match"]):
                call().block_until_ready()
        bc.synchronize()
        np.testing.assert_array_equal(jitted(x, bad), [1, np.nan])
        assert bj.relu(x).sum() == 6 and bj.index_select(x, 0, bad[:1]) == 1
    with pytest.raises(**BAD_INDEX):
        bc.synchronize()
