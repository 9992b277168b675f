"""Fills the compilers' caches on disk from several processes, so that timing waits for none."""

import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch._inductor.config
from torch._inductor.runtime.cache_dir_utils import cache_dir

from baracuda_bench.running import compile_peers
from baracuda_bench.workload import all_workloads


def _compile(name: str) -> None:
    torch._inductor.config.compile_threads = 1
    compile_peers(next(each for each in all_workloads() if each.name == name).build())
    torch.cuda.empty_cache()


def warm(names: Sequence[str], processes: int) -> None:
    started = time.time()
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        for name, job in [(name, pool.submit(_compile, name)) for name in names]:
            if error := job.exception():
                print(f"{name}: not warmed: {error!r:.300}", flush=True)
    # Inductor chose among its kernels on a shared GPU. It must choose again on a quiet one.
    for choice in Path(cache_dir()).rglob("*.best_config"):
        if choice.stat().st_mtime >= started:
            choice.unlink()
    print(f"warmed {len(names)} workloads in {time.time() - started:.0f} s", flush=True)
