"""GPU time of a call: the median between CUDA events, over replays of a graph."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch

_BUDGET_SECONDS = 0.015  # of one turn
_MIN_SPAN_SECONDS = 1e-3  # of one replay, so that the cost of starting it does not count


def _median(run: Callable[[], object], repeats: int) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    run()  # keeps the GPU busy while the first timed run is issued
    for event in events:
        event.record()
        if event is not events[-1]:
            run()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in pairwise(events))) / 1e3


def gpu_timer(
    function: Callable[..., Any], input_sets: Sequence[tuple[Any, ...]]
) -> Callable[[], float]:
    """Rotates through `input_sets`. A function that cannot be captured is timed as it is."""
    calls = len(input_sets)

    def run() -> None:
        for i in range(calls):
            function(*input_sets[i % len(input_sets)])

    estimate = _median(run, 1)
    if estimate < _MIN_SPAN_SECONDS:
        rounds = min(int(_MIN_SPAN_SECONDS / estimate) + 1, 8)
        calls, estimate = calls * rounds, estimate * rounds
    repeats = min(max(int(_BUDGET_SECONDS / estimate), 1), 20)
    if estimate > _BUDGET_SECONDS or _reads_back(function, input_sets[0]):
        return lambda: _median(run, repeats) / calls
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_capture_stream()):  # torch.cuda.graph would empty the allocator's cache
        torch.cuda.synchronize()
        graph.capture_begin()
        try:
            run()
        finally:
            graph.capture_end()
    # A graph holds no reference to the tensors that `function` owns, such as a peer's workspace.
    return lambda _held=run: _median(graph.replay, repeats) / calls  # type: ignore[misc]


@cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()


def in_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The order flips each round: a card slows down as it heats, and must do so for all alike."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for turn in range(rounds):
        for name in list(timers)[:: -1 if turn % 2 else 1]:
            times[name].append(timers[name]())
    return {name: statistics.median(found) for name, found in times.items()}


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


def batch_seconds(function: Callable[[], Any], wait: Callable[[], Any], calls: int) -> float:
    """Wall time of one call among so many."""
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    wait()
    return (time.perf_counter() - start) / calls


def host_seconds(function: Callable[[], Any], wait: Callable[[], Any], calls: int) -> float:
    """The median of 7 batches, after one that warms up."""
    return statistics.median([batch_seconds(function, wait, calls) for _ in range(8)][1:])


def copy_rate() -> float:
    """Bytes a second, read plus written."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / _median(lambda: target.copy_(source), 20)
