"""Calls over many shapes from 8 threads, in rounds. It prints the memory held after each."""

import ctypes
import gc
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import baracuda_core as bc
from baracuda_core import _native, backends
from baracuda_core.backends.cuda.device import driver
from baracuda_core.backends.cuda.libraries import checked

THREADS, ROUNDS = 8, 4
WIDTHS = range(8, 88, 8)


class Heap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)  # glibc's mallinfo2


def host_bytes():
    """In use by malloc, from its arenas and from mmap."""
    info = ctypes.CDLL(None).mallinfo2
    info.restype = Heap
    counts = info().counts
    return counts[7] + counts[4]


def peak_resident_bytes():
    """getrusage would count the peak of the process that started this one."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def pool_bytes(backend, which):
    if backend.gpu is None:
        return 0
    attribute = getattr(driver().CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{which}_MEM_CURRENT")
    return int(checked(driver().cuMemPoolGetAttribute(backend.pool, attribute), which))


def new_stream(backend):
    if backend.gpu is None:
        return None
    with backend.current():
        return int(checked(driver().cuStreamCreate(1), "creating a stream"))


def main(device, shape_count, repeats):
    backend = backends.backend_for(device)
    shapes = [(1 + i // len(WIDTHS), WIDTHS[i % len(WIDTHS)]) for i in range(shape_count)]
    ones = bc.asarray(np.ones(max(r * c for r, c in shapes), np.float32), device=device)
    streams = [new_stream(backend) if thread % 2 else None for thread in range(THREADS)]
    calls = (
        (lambda x: bc.ops.add(x, 2), lambda columns: 3),
        (lambda x: bc.ops.sum(x, 1), lambda columns: columns),
        (lambda x: bc.ops.softmax(x, 1), lambda columns: 1 / columns),
    )

    def work(thread):
        with bc.stream(streams[thread]) if streams[thread] else nullcontext():
            for i in range(thread, shape_count, THREADS):
                (call, expected), (rows, columns) = calls[i % len(calls)], shapes[i]
                x = ones._view((rows, columns), (columns, 1), ones.dtype.code, 0)
                for _ in range(repeats):
                    y = call(x)
                if i % 47 == 0:
                    np.testing.assert_allclose(y.numpy(), expected(columns), 1e-6)

    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(ROUNDS):
            began = time.perf_counter()
            list(pool.map(work, range(THREADS)))
            bc.synchronize()
            record = {"seconds": time.perf_counter() - began, "plans": _native.cached_plans()}
            record["peak_resident"] = peak_resident_bytes()
            # The cache holds between half and all of its limit, which would hide a small leak.
            _native.clear_plans()
            gc.collect()
            record.update(host=host_bytes(), objects=sys.getallocatedblocks())
            record.update(
                {name.lower(): pool_bytes(backend, name) for name in ("USED", "RESERVED")}
            )
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
