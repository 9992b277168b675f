"""GPU time of a call: the median between CUDA events, over replays of a graph."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

_BUDGET_SECONDS = 0.06
_MIN_SPAN_SECONDS = 1e-3  # of one replay, so that the cost of starting it does not count


def _median(run: Callable[[], object], repeats: int) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    run()  # keeps the GPU busy while the first timed run is issued
    for event in events:
        event.record()
        if event is not events[-1]:
            run()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in zip(events, events[1:])) / 1e3


def gpu_seconds(function: Callable[..., Any], input_sets: Sequence[tuple[Any, ...]]) -> float:
    """Rotates through `input_sets`. A function that cannot be captured is timed as it is."""
    calls = len(input_sets)

    def run() -> None:
        for i in range(calls):
            function(*input_sets[i % len(input_sets)])

    estimate = _median(run, 2)
    if estimate < _MIN_SPAN_SECONDS:
        rounds = min(int(_MIN_SPAN_SECONDS / estimate) + 1, 8)
        calls, estimate = calls * rounds, estimate * rounds
    repeats = min(max(int(_BUDGET_SECONDS / estimate), 5), 50)
    if not _reads_back(function, input_sets[0]):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            run()
        return _median(graph.replay, repeats) / calls
    return _median(run, repeats) / calls


def _reads_back(function: Callable[..., Any], inputs: tuple[Any, ...]) -> bool:
    """Found by trying, since a failed capture leaves PyTorch's allocator in a bad state."""
    if getattr(function, "reads_back", False):
        return True
    torch.cuda.set_sync_debug_mode("error")
    try:
        function(*inputs)
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def host_seconds(function: Callable[[], Any], wait: Callable[[], Any], calls: int = 2000) -> float:
    """Wall time of one call among many, as the median of 7 batches."""
    times = []
    for _ in range(8):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        wait()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def copy_rate() -> float:
    """Bytes a second, read plus written."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / _median(lambda: target.copy_(source), 20)
