"""Host costs: small calls, the first call, a new shape and the import."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench import training_calls
from baracuda_bench.cost import Cost, against
from baracuda_bench.timing import host_seconds
from baracuda_bench.workload import randn
from baracuda_core import Spec

_IMPORT = (
    "import time; t = time.perf_counter(); import baracuda_core; print(time.perf_counter() - t)"
)
_FIRST_CALL = """
import time, torch, baracuda_torch as bt
x = torch.randn(64, 4096, device="cuda", dtype=torch.bfloat16)
torch.cuda.synchronize()
t = time.perf_counter()
{}
torch.cuda.synchronize()
print(time.perf_counter() - t)"""
_OP = "bt.rms_norm(x, (4096,), x[0], 1e-6)"
_CHAIN = "bt.fuse(lambda x, z, w: bt.rms_norm(x * bt.silu(z), (4096,), 1 + w, 1e-6))(x, x, x[0])"


def _in_new_process(code: str) -> float:
    with tempfile.TemporaryDirectory() as empty_cache:
        environment = {**os.environ, "BARACUDA_CACHE_DIR": empty_cache, "CUDA_CACHE_DISABLE": "1"}
        return 1e6 * float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def _further_jax_op() -> Cost:
    import jax

    import baracuda_jax as bj

    x, y = jax.random.normal(jax.random.key(0), (2, 1024))

    def chain(length: int) -> float:
        def run(a: Any, b: Any) -> Any:
            for _ in range(length):
                a = bj.add(a, b)
            return a

        jitted = jax.jit(run)
        return host_seconds(lambda: jitted(x, y).block_until_ready(), lambda: None, 50)

    return Cost("each further op under jax.jit", 1e6 * (chain(110) - chain(10)) / 100, 6)


def _new_row_count() -> Cost:
    x, w, times = randn(600, 4096), randn(4096), []
    for rows in range(100, 600):
        part, start = x[:rows], time.perf_counter()
        bt.rms_norm(part, (4096,), w, 1e-6)
        times.append(time.perf_counter() - start)
    return Cost("rms_norm with a new row count", 1e6 * statistics.median(times), 200)


def _trace_and_plan(count: int) -> Cost:
    """`explain` plans without compiling. Each run traces a new function."""
    x, w, times = Spec((4096, 1024), "bfloat16"), Spec((1024,), "bfloat16"), []

    def layers(x: Any, w: Any) -> Any:
        for _ in range(count // 5):
            x = x + bt.silu(bt.rms_norm(x, (1024,), w, 1e-6) * w + 1)
        return x

    for _ in range(3):
        start = time.perf_counter()
        bt.fuse(partial(layers)).explain(x, w, arch="sm_90a")
        times.append(time.perf_counter() - start)
    return Cost(f"tracing and planning {count:,} ops", 1e6 * statistics.median(times))


def fusion_costs() -> Iterator[Cost]:
    yield from map(_trace_and_plan, (100, 1000))
    yield Cost("first fused call, cold cache", _in_new_process(_FIRST_CALL.format(_CHAIN)), 5e5)


def costs() -> Iterator[Cost]:
    a, b = randn(1024, dtype=torch.float32), randn(1024, dtype=torch.float32)
    x, w, m = randn(8, 1024), randn(1024), randn(256, 1024)
    yield against("small bt.add", lambda: bt.add(a, b), lambda: torch.add(a, b), 0.85)
    yield against(
        "small bt.rms_norm",
        lambda: bt.rms_norm(x, (1024,), w, 1e-6),
        lambda: F.rms_norm(x, (1024,), w, 1e-6),
        0.7,
    )
    yield against("small bt.linear", lambda: bt.linear(x, m), lambda: F.linear(x, m), 0.7)
    with suppress(ImportError):
        import cupy

        import baracuda_cupy as bcp

        c, d = cupy.asarray(a), cupy.asarray(b)
        yield against("small bcp.add", lambda: bcp.add(c, d), lambda: cupy.add(c, d), 1)
    with suppress(ImportError):
        yield _further_jax_op()
        yield training_calls.jitted_layers()
    yield from training_calls.recorded_costs()
    yield _new_row_count()
    yield training_calls.new_row_count()
    yield training_calls.new_attention_length()
    yield Cost("first call, cold cache", _in_new_process(_FIRST_CALL.format(_OP)), 5e5)
    yield from fusion_costs()
    yield Cost("import baracuda_core", min(_in_new_process(_IMPORT) for _ in range(3)), 4e5)
