"""A program whose threads all make each op's first call at once, as XLA's devices do."""

import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np

import baracuda_core as bc

THREADS = 4
CASES = {
    "add": lambda x: ((x, 2.0), x + 2),
    "silu": lambda x: ((x,), x / (1 + np.exp(-x))),
    "sum": lambda x: ((x, 0), x.sum(0)),
    "softmax": lambda x: ((x, 1), np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "rms_norm": lambda x: ((x, x.shape[1:], None, 0.0), x / np.sqrt((x * x).mean(1))[:, None]),
    "matmul": lambda x: ((x, x.T), x @ x.T),
    "cat": lambda x: (([x, x],), np.concatenate([x, x])),
    "cumsum": lambda x: ((x, 1), x.cumsum(1)),
}


def main():
    def call(name, seed):
        arguments, expected = CASES[name](np.random.default_rng(seed).normal(size=(3, 5 + seed)))
        together.wait()
        np.testing.assert_allclose(getattr(bc.ops, name)(*arguments).numpy(), expected, 1e-9)

    # A collection can start at any allocation, inside C code too, and JAX hooks Python code to it.
    gc.callbacks.append(lambda *_: time.sleep(0))
    gc.set_threshold(20, 10**6)
    sys.setswitchinterval(1e-5)
    together = Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        for name in CASES:
            list(pool.map(call, [name] * THREADS, range(THREADS)))


if __name__ == "__main__":
    main()
