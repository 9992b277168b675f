"""Host costs of the calls that training makes, on small tensors, beside the framework's own."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.cost import Cost, against, wait
from baracuda_bench.timing import batch_seconds


def _calls(device: str) -> dict[str, Callable[[Any], Any]]:
    """Each takes `bt` or `F`."""

    def leaf(*shape: int) -> Any:
        return torch.randn(shape, dtype=torch.bfloat16, device=device, requires_grad=True)

    x, y, w, m = leaf(8, 1024), leaf(8, 1024), leaf(1024), leaf(256, 1024)
    q, k, v = (leaf(1, 4, 64, 64) for _ in range(3))
    image, filters = leaf(2, 16, 8, 8), leaf(16, 16, 3, 3)
    running = [torch.ones(16, device=device) for _ in range(2)]
    affine = [torch.ones(16, device=device, requires_grad=True) for _ in range(2)]
    return {
        "add": lambda ops: (bt if ops is bt else torch).add(x, y),
        "rms_norm": lambda ops: ops.rms_norm(x, (1024,), w, 1e-6),
        "linear": lambda ops: ops.linear(x, m),
        "attention": lambda ops: ops.scaled_dot_product_attention(q, k, v, is_causal=True),
        "conv2d": lambda ops: ops.conv2d(image, filters, None, 1, 1),
        "batch_norm": lambda ops: ops.batch_norm(image, *running, *affine, True),
    }


def _with_backward(call: Callable[[Any], Any], grad: Any, ops: Any) -> None:
    call(ops).backward(grad)


def recorded_costs(device: str = "cuda", calls: int = 300) -> Iterator[Cost]:
    for name, call in (every := _calls(device)).items():
        share, both = 1.6 if name == "add" else 1.0, partial(_with_backward, call, call(F).detach())
        yield against(f"{name}, recorded", partial(call, bt), partial(call, F), share, calls)
        ours, peer = partial(both, bt), partial(both, F)
        yield against(f"{name}, with backward()", ours, peer, 1.25, max(calls // 10, 1))
    with torch.no_grad():
        ours, peer = (partial(every["attention"], ops) for ops in (bt, F))
        cost = against("attention with no gradient", ours, peer, 1.0, calls)
    yield cost


def new_row_count(device: str = "cuda", counts: range = range(100, 600)) -> Cost:
    """Each side has a weight of its own shape, so neither finds the other's in cuBLAS's cache."""
    x, medians = torch.randn(counts.stop, 1024, dtype=torch.bfloat16, device=device), []
    for linear, features in (bt.linear, 1024), (F.linear, 1088):
        weight, times = x.new_ones(features, 1024), []
        for rows in counts:
            part, start = x[:rows], time.perf_counter()
            linear(part, weight)
            times.append(time.perf_counter() - start)
            wait()
        medians.append(1e6 * statistics.median(times))
    return Cost("linear with a new row count", medians[0], 1.5 * medians[1], medians[1])


def new_attention_length(device: str = "cuda", lengths: range = range(1500, 1540)) -> Cost:
    """Both passes of a Llama 1B's attention, until the GPU has finished."""

    def both(q: Any, k: Any, v: Any) -> None:
        bt.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).backward(q)

    times = []
    for length in lengths:
        shapes = ((2, heads, length, 64) for heads in (32, 8, 8))
        inputs = [torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes]
        times.append(batch_seconds(partial(both, *(x.requires_grad_() for x in inputs)), wait, 1))
    return Cost("attention with a new length, with backward()", 1e6 * statistics.median(times))


def jitted_layers(layers: int = 64, calls: int = 20) -> Cost:
    import jax
    import jax.numpy as jnp

    import baracuda_jax as bj

    x, w = jnp.ones((8, 256), jnp.bfloat16), jnp.ones(256, jnp.bfloat16)
    m = jax.random.normal(jax.random.key(0), (256, 256), jnp.bfloat16) / 16

    def ours(x: Any, w: Any, m: Any) -> Any:
        return bj.linear(bj.rms_norm(x, (256,), w, 1e-6), m)

    def plain(x: Any, w: Any, m: Any) -> Any:
        wide = x.astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)
        return (normed * w).astype(x.dtype) @ m.T

    def timed(layer: Callable[..., Any]) -> Callable[[], Any]:
        @jax.jit
        def run(x: Any, w: Any, m: Any) -> Any:
            for _ in range(layers):
                x = layer(x, w, m)
            return x

        return lambda: run(x, w, m).block_until_ready()

    name = f"{layers} layers of rms_norm and a small product under jax.jit"
    return against(name, timed(ours), timed(plain), 1.1, calls)
