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


def filled(value):
    return bc.ops.full((1 << 20,), float(value), device="cuda")


def delayed_and_not(race):
    """The first run loads the kernels, which waits for the GPU."""
    results = [race(lambda: None), race(lambda: torch.cuda._sleep(DELAY))]
    bc.synchronize()
    return results


def test_a_dropped_export_is_not_reused_while_torch_reads_it():
    def race(delay):
        with torch.cuda.stream(torch.cuda.Stream()):
            exported = torch.from_dlpack(filled(2))
            delay()
            read = exported + 0
            del exported
        others = [filled(-1) for _ in range(4)]
        torch.cuda.synchronize()
        return read.unique().tolist(), len(others)

    assert delayed_and_not(race) == [([2], 4)] * 2


def test_a_dropped_export_is_not_reused_while_cupy_reads_it():
    cupy = pytest.importorskip("cupy")

    def race(delay):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            exported = cupy.from_dlpack(filled(2))
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                delay()
            read = exported + 0
        del stream
        del exported
        others = [filled(-1) for _ in range(4)]
        torch.cuda.synchronize()
        return float(read.min()), len(others)

    assert delayed_and_not(race) == [(2, 4)] * 2


def test_a_dropped_export_is_not_reused_while_jax_reads_it():
    import jax

    with jax.default_device(jax.devices("gpu")[0]):
        eye = jax.numpy.eye(4096)
        slow = jax.jit(lambda m: jax.lax.fori_loop(0, 150, lambda _, a: a @ m, m, unroll=True))
        scaled = jax.jit(lambda m, x: x * m[0, 0])
        for _ in range(3):
            exported = jax.numpy.from_dlpack(filled(2))
            read = scaled(slow(eye), exported)
            del exported
            others = [filled(-1) for _ in range(4)]
            assert (float(read.min()), len(others)) == (2, 4)


@pytest.mark.parametrize("read", [lambda x: bc.ops.mul(x, 1).numpy(), bc.Tensor.numpy])
@pytest.mark.parametrize("ours", [False, True])
def test_shared_memory_follows_a_later_write_on_torchs_stream(ours, read):
    def race(delay):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = filled(0) if ours else bc.asarray(torch.zeros(1 << 20, device="cuda"))
            theirs = torch.from_dlpack(x)
            delay()
            theirs.fill_(1)
            return set(read(x))

    assert delayed_and_not(race) == [{1}] * 2


@pytest.mark.parametrize("wrap", [lambda x: x, bc.asarray])
def test_the_core_follows_cupys_stream(wrap):
    cupy = pytest.importorskip("cupy")

    def race(delay):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x, out = cupy.zeros(1 << 20, "f"), cupy.zeros(1 << 20, "f")
            given = wrap(x), wrap(out)
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                delay()
            x.fill(1)
            bc.ops.mul(given[0], 2, out=given[1])
            y = bc.ops.mul(given[0], 3)
            x.fill(-1)
            return float((out + 0).min()), set(y.numpy())

    assert delayed_and_not(race) == [(2, {3})] * 2


def test_each_thread_has_its_own_per_thread_stream():
    def race(delay):
        def write():
            with torch.cuda.stream(torch.cuda.ExternalStream(2)):
                delay()
            with bc.stream(2):
                return bc.ops.add(x, 1, out=x)

        def read():
            with bc.stream(2):
                return set(bc.ops.mul(x, 1).numpy())

        x = filled(0)
        with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            first.submit(write).result()
            return second.submit(read).result()

    assert delayed_and_not(race) == [{1}] * 2


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_free_does_not_break_cupys_capture(non_blocking):
    cupy = pytest.importorskip("cupy")
    x = cupy.zeros(4, "f")
    x += 0
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        dropped = [filled(1), cupy.from_dlpack(filled(1))]
        bc.synchronize()
        stream.begin_capture()
        dropped.clear()
        x += 1
        stream.end_capture().launch(stream)
        stream.synchronize()
    bc.synchronize()
    assert x.tolist() == [1] * 4


def test_a_replay_is_ordered_as_a_call_is():
    double, side = bc.graphed(lambda x: bc.ops.mul(x, 2)), torch.cuda.Stream()
    values = iter(range(1, 9))

    def race(delay):
        x = filled(first := next(values))
        with torch.cuda.stream(side):
            delay()
        with bc.stream(side):
            y = double(x)
        with torch.cuda.stream(torch.cuda.Stream()):
            theirs = torch.empty(1 << 20, device="cuda")
            delay()
            z = torch.from_dlpack(double(theirs.fill_(first + 10))) + 0
            return set(y.numpy() / first), set(z.cpu().numpy() / (first + 10))

    assert delayed_and_not(race) == [({2}, {2})] * 2


@pytest.mark.parametrize("scope", [bc.stream, torch.cuda.stream])
def test_the_pool_does_not_grow_while_the_host_runs_ahead(scope):
    x, side = warmed(1 << 24), torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY)
    with scope(side):
        assert len({bc.ops.add(x, 1).data_ptr for _ in range(50)}) <= 2
