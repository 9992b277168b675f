"""Checks one workload's results, then times it."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Any, NamedTuple

import torch

from baracuda_bench.running import checked, cloned, compiled, tensors_of, whole, whole_in_jax
from baracuda_bench.timing import gpu_timer, host_seconds, in_turns
from baracuda_bench.workload import CHAINS, Case, Function, Workload

Timer = Callable[[], float]
_ROTATED_BYTES = 200 << 20  # four times an H100's L2
_OWN_FORWARD = "our forward"
_WEAK_PEERS = ("torch loop", "transformers", _OWN_FORWARD)  # the first two are unfused fallbacks
CHAINS_TARGET = 1.25  # of their geometric mean


class Row(NamedTuple):
    name: str
    family: str
    target: float | None
    ours_us: float
    peers_us: dict[str, float]
    floor_us: float
    notes: list[str]
    peak_bytes: dict[str, int] | None = None  # by peer, and "ours"
    memory_target: float | None = None

    @property
    def best_peer(self) -> str:
        return min(self.peers_us, key=self.peers_us.__getitem__)

    @property
    def speedup(self) -> float:
        return self.peers_us[self.best_peer] / self.ours_us

    @property
    def met(self) -> bool:
        return self.speedup >= (self.target or 0) and self.fits

    @property
    def memory_share(self) -> float:
        peaks = self.peak_bytes
        return peaks["ours"] / peaks[self.best_peer] if peaks else 0

    @property
    def fits(self) -> bool:
        return self.memory_share <= (self.memory_target or inf)

    @property
    def has_strong_peer(self) -> bool:
        if self.family == CHAINS:
            return "torch.compile" in self.peers_us
        return self.best_peer not in _WEAK_PEERS


def mean_speedup(rows: Iterable[Row]) -> float:
    """Geometric, and without the rows that a weak peer would inflate it with."""
    return statistics.geometric_mean([row.speedup for row in rows if row.has_strong_peer])


def chains_apart(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The single ops, and the chains."""
    return [r for r in rows if r.family != CHAINS], [r for r in rows if r.family == CHAINS]


def _jax_timer(jitted: Callable[[], Any]) -> Timer:
    import jax

    latest: list[Any] = [None]

    def call() -> None:
        latest[0] = jitted()

    call()
    return lambda: host_seconds(call, lambda: jax.block_until_ready(latest[0]), 30)


def _peak_bytes(function: Function, inputs: tuple[Any, ...]) -> int:
    """What one call allocates at most, with its results and without its inputs."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function(*inputs)
    return torch.cuda.max_memory_allocated() - before


def measure(workload: Workload, copy_rate: float, only_eager: bool = False) -> Row:
    torch.manual_seed(0)
    case: Case = workload.build()
    cotangents: list[torch.Tensor] = []
    actual = checked(case, cotangents)
    read = sum(tensor.nbytes for tensor in tensors_of(case.inputs))
    traffic = case.traffic or read + sum(t.nbytes for t in tensors_of((actual, cotangents)))
    del actual
    copies = min(_ROTATED_BYTES // max(read, 1), 15)
    sets = [case.inputs, *(cloned(case.inputs) for _ in range(copies))]

    peaks: dict[str, int] = {}

    def timer(name: str, function: Function) -> Timer:
        call = function if name == _OWN_FORWARD else whole(case, function, cotangents)
        made = gpu_timer(call, sets)
        if case.memory:
            peaks[name] = _peak_bytes(call, case.inputs)
        return made

    others: dict[str, Callable[[], Timer]] = {}
    if case.compiles:
        others["torch.compile"] = lambda: timer("torch.compile", compiled(case))
    if case.jax:
        others["jax.jit"] = lambda: _jax_timer(whole_in_jax(case, cotangents))
    for name, load in case.optional.items():
        others[name] = lambda name=name, load=load: timer(name, load())  # type: ignore[misc]

    own = dict.fromkeys(["ours", *[_OWN_FORWARD] * case.against_forward], case.ours)
    timers = {name: timer(name, f) for name, f in {**own, **case.peers}.items()}
    notes = []
    for name, make in () if only_eager else others.items():
        try:
            timers[name] = make()
        except Exception as error:  # a peer that is missing or broken is reported, and left out
            notes.append(f"{name}: {type(error).__name__}: {str(error)[:200]}")
    rounds = 2 if workload.target is None else 6
    peers = {name: 1e6 * seconds for name, seconds in in_turns(timers, rounds).items()}
    ours = peers.pop("ours")
    return Row(
        workload.name,
        workload.family,
        workload.target,
        ours,
        peers,
        1e6 * traffic / copy_rate,
        notes,
        peaks,
        case.memory,
    )
