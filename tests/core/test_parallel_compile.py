"""A plan's kernels compile side by side."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import baracuda_core as bc
from baracuda_core.backends import serving_host
from baracuda_core.backends.cuda import cache, compiler
from baracuda_core.backends.cuda.device import CudaBackend
from baracuda_core.backends.simulator import Simulator, build
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import parallel


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 2)


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("BARACUDA_CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "fill.cu"
    source.write_text("template <int N> __global__ void fill(int* p) { *p = N; }")
    return [Kernel(str(source), f"fill<{n}>") for n in (1, 2)]


def in_pairs(monkeypatch, module, name):
    """The first two calls fail unless both are under way at once."""
    function, barrier, calls = getattr(module, name), threading.Barrier(2, timeout=60), []

    def paired(*arguments):
        calls.append(arguments)
        if len(calls) <= 2:
            barrier.wait()
        return function(*arguments)

    monkeypatch.setattr(module, name, paired)
    return calls


def test_results_keep_their_order():
    assert parallel.thread_map(lambda n: time.sleep(0.01 * n) or n, [3, 0, 1]) == [3, 0, 1]


def test_the_error_is_the_first_items_and_ends_the_work():
    begun, second_failed, threads = [], threading.Event(), threading.active_count()

    def fail(n):
        begun.append(n)
        if n == 0:
            assert second_failed.wait(60)
            time.sleep(0.05)
        second_failed.set()
        raise KeyError(n)

    with pytest.raises(KeyError, match="0"):
        parallel.thread_map(fail, range(9))
    assert sorted(begun) == [0, 1]
    assert threading.active_count() == threads


def test_a_gpu_compiles_each_miss_once_and_together(kernels, monkeypatch):
    calls = in_pairs(monkeypatch, compiler, "compile_kernel")
    backend = CudaBackend.__new__(CudaBackend)
    backend.compile_target, backend._functions = "sm_80", {}
    backend._function = lambda kernel, cubin: cubin.symbol
    backend.load(kernels * 2)
    assert [*backend._functions.values()] == ["_Z4fillILi1EEvPi", "_Z4fillILi2EEvPi"]
    assert len(calls) == len(cache.entries()) == 2


def test_cache_hits_start_no_thread(kernels, monkeypatch):
    jobs = [(kernel, "sm_80") for kernel in kernels]
    images = [cubin.image for cubin in compiler.cubins_for(jobs).values()]
    monkeypatch.setattr(threading, "Thread", None)
    assert [cubin.image for cubin in compiler.cubins_for(jobs).values()] == images


def test_the_first_bad_kernel_is_the_one_reported(kernels):
    jobs = [(kernels[0]._replace(name=f"fill<bad{n}>"), "sm_80") for n in range(4)]
    with pytest.raises(bc.CompileError, match="fill<bad0> does not compile"):
        compiler.cubins_for(jobs)


def test_nvrtc_releases_the_gil(kernels, monkeypatch):
    nvrtc = compiler.bindings("cuda.bindings.nvrtc")
    compile_program, inside, seen = nvrtc.nvrtcCompileProgram, [], False

    def watched(*arguments):
        inside.append(True)
        result = compile_program(*arguments)
        inside.clear()
        return result

    monkeypatch.setattr(nvrtc, "nvrtcCompileProgram", watched)
    thread = threading.Thread(target=compiler.compile_kernel, args=(kernels[0], "sm_80"))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the GIL changes hands only where it is released
    try:
        thread.start()
        while thread.is_alive():
            seen |= bool(inside)
            time.sleep(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert seen


def test_the_simulator_builds_a_plans_kernels_together(tmp_path, monkeypatch):
    simulator = Simulator()
    monkeypatch.setattr(build, "CACHE", tmp_path)
    monkeypatch.setattr(build, "entry", build.entry.__wrapped__)
    in_pairs(monkeypatch, build, "_build")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    with serving_host(simulator):
        found = bc.ops.linalg_det(x @ x.T + np.eye(3, dtype=np.float32)).item()
    assert found == pytest.approx(np.linalg.det(x @ x.T + np.eye(3)), rel=1e-4)
    assert len([*tmp_path.glob("*.so")]) >= 2


def test_a_fork_waits_for_the_threads_and_work_at_exit_is_done():
    program = """
import atexit, os, threading, time
from baracuda_core.base import parallel
parallel.cores, begun, done = lambda: 2, threading.Event(), []
def work(n):
    begun.set(), time.sleep(0.2), done.append(n)
threading.Thread(target=parallel.thread_map, args=(work, range(4))).start()
begun.wait()
if os.fork() == 0:
    print(len(done), parallel.thread_map(abs, [-1, -2]), flush=True)
    os._exit(0)
os.wait()
atexit.register(lambda: print(parallel.thread_map(abs, [-3, -4])))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["4 [1, 2]", "[3, 4]"], done.stderr
