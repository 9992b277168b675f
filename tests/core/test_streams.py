"""Streams, graphs, threads and processes, on a GPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt

pytestmark = pytest.mark.gpu
DELAY = 200_000_000  # cycles: about 0.1 s


def warmed(size=1024):
    """Loading a kernel waits for the GPU, which would hide a missing dependency."""
    x = torch.zeros(size, device="cuda")
    bc.ops.add(x, 1), x.fill_(0), x + 1
    bc.synchronize()
    return x


@pytest.mark.parametrize("ops", [bc.ops, bt])
def test_op_follows_work_on_a_side_stream(ops):
    x = warmed()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        x.fill_(7)
        assert torch.from_dlpack(ops.add(x, 1)).cpu().unique().tolist() == [8]


def test_chosen_stream_waits_for_the_producer_and_export_for_it():
    x, ours = warmed(), torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        x.fill_(7)
        with bc.stream(ours):
            y = bc.ops.add(x, 1)
    assert torch.from_dlpack(y).cpu().unique().tolist() == [8]


def test_default_stream_is_1():
    class Spy:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream, max_version):
            self.stream = stream
            return torch.ones(3, device="cuda").__dlpack__()

    spy = Spy()
    assert (bc.ops.sum(spy).item(), spy.stream) == (3, 1)


@pytest.mark.parametrize("own", [False, True])
def test_dropped_input_is_not_reused_while_it_is_read(own):
    side, zeros = torch.cuda.Stream(), warmed(1 << 20)
    make = (lambda v: bc.ops.add(zeros, v)) if own else (lambda v: zeros + v)
    x = make(5)
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY)
    with bc.stream(side):
        y = bc.ops.add(x, 1)
    del x
    others = [make(-1) for _ in range(4)]
    assert set(y.numpy()) == {6}
    assert len(others) == 4


@pytest.mark.parametrize("ops", [bc.ops, bt])
def test_replay_uses_new_values(ops):
    """The ops are planned and compiled inside the capture."""
    x, w = torch.ones(8, 96, device="cuda"), torch.ones(96, 96, device="cuda")
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph), bc.stream(torch.cuda.current_stream()):
        y = ops.sum(ops.linear(ops.mul(x, 2.5), w), 1)
    for value in (1, 3):
        x.fill_(value)
        graph.replay()
        assert torch.from_dlpack(y).unique().tolist() == [value * 2.5 * 96 * 96]


@pytest.mark.parametrize("generator", [None, bc.Generator(1)])
def test_replays_draw_anew(generator):
    x, graph, draws = torch.ones(256, device="cuda"), torch.cuda.CUDAGraph(), set()
    bt.dropout(x, generator=generator)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        y = bt.dropout(x, generator=generator)
    for _ in range(20):
        graph.replay()
        draws.add(tuple(y.tolist()))
    assert len(draws) == 20


@pytest.mark.parametrize("name", ["fft_fft", "linear"])
def test_one_plan_on_many_streams(name):
    def arguments():
        if name == "fft_fft":
            return (torch.randn(16, 100_003, dtype=torch.complex64, device="cuda"),)
        return [torch.randn(s, device="cuda") for s in ((16, 65536), (32, 65536), (32,))]

    function, inputs = getattr(bt, name), [arguments() for _ in range(8)]
    serial = [function(*given) for given in inputs]
    torch.cuda.synchronize()

    def repeats(i):
        with torch.cuda.stream(torch.cuda.Stream()):
            return all(torch.equal(y, serial[i]) for y in [function(*inputs[i]) for _ in range(10)])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(repeats, range(8)))


def test_first_cuda_call_of_a_thread():
    x = bc.asarray(np.ones(5, np.float32), device="cuda")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: bc.ops.sum(x).item()).result() == 5


def test_fork_after_import():
    code = """
import os, baracuda_core as bc
if os.fork() == 0:
    os._exit(int(bc.ops.sum(bc.asarray([1.0, 2.0], device="cuda")).item()))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 3"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_mixed_devices():
    x = torch.ones(3, device="cuda")
    with pytest.raises(ValueError, match="add: 'other' is on cpu but 'input' is on cuda:0"):
        bc.ops.add(x, x.cpu())
    assert bt.add(x, torch.tensor(2.0)).tolist() == [3, 3, 3]


def test_out_of_memory_leaves_the_device_usable():
    with pytest.raises(MemoryError, match="full: allocating"):
        bc.ops.full((1 << 40,), 1.0, device="cuda")
    assert bc.ops.full((), 1.0, device="cuda").item() == 1
