"""Checks one workload's results, then times it."""

import statistics
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from baracuda_bench.timing import gpu_timer, host_seconds, in_turns
from baracuda_bench.workload import Case, Function, Workload

Timer = Callable[[], float]
_ROTATED_BYTES = 200 << 20  # four times an H100's L2
_RELATIVE_ERROR = {2: 2e-2, 4: 1e-4, 8: 1e-4}  # of the norm, by the size of an element
# Unfused fallbacks, and FlashAttention 2 where cuDNN is ruled out.
_WEAK_PEERS = ("torch loop", "transformers", "torch flash")


class Row(NamedTuple):
    name: str
    family: str
    target: float | None
    ours_us: float
    peers_us: dict[str, float]
    floor_us: float
    notes: list[str]

    @property
    def best_peer(self) -> str:
        return min(self.peers_us, key=self.peers_us.__getitem__)

    @property
    def speedup(self) -> float:
        return self.peers_us[self.best_peer] / self.ours_us

    @property
    def met(self) -> bool:
        return self.speedup >= (self.target or 0)

    @property
    def has_strong_peer(self) -> bool:
        return self.best_peer not in _WEAK_PEERS


def mean_speedup(rows: Iterable[Row]) -> float:
    """Geometric, and without the rows that a weak peer would inflate it with."""
    return statistics.geometric_mean([row.speedup for row in rows if row.has_strong_peer])


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def agree(ours: Any, reference: Any) -> None:
    for a, b in zip(_tensors(ours), _tensors(reference), strict=True):
        if a.shape != b.shape:
            raise AssertionError(f"shape {a.shape}, not {b.shape}")
        if not (a.is_floating_point() or a.is_complex()):
            wrong = not torch.equal(a, b)
        else:
            x, y = (t.float() if t.element_size() < 4 else t for t in (a, b))
            limit = _RELATIVE_ERROR.get(a.element_size(), 1e-1) * torch.linalg.vector_norm(y)
            wrong = not torch.linalg.vector_norm(x - y) <= limit
        if wrong:
            raise AssertionError("the result differs from the reference's")


def _with_backward(function: Function, cotangents: list[torch.Tensor]) -> Function:
    def both(*inputs: Any) -> Any:
        # Fresh leaves tie no gradient accumulator to another stream than the capturing one.
        inputs = tree_map_only(
            torch.Tensor, lambda t: t.detach().requires_grad_(t.is_floating_point()), inputs
        )
        output = _tensors(function(*inputs))[0]
        if not cotangents:
            cotangents.append(torch.randn_like(output))
        sources = [tensor for tensor in _tensors(inputs) if tensor.requires_grad]
        return output.detach(), torch.autograd.grad(output, sources, cotangents)

    return both


def _cloned(inputs: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.clone, inputs)


def _jax_timer(function: Function, inputs: tuple[Any, ...]) -> Timer:
    import jax

    arrays, jitted = tree_map_only(torch.Tensor, jax.dlpack.from_dlpack, inputs), jax.jit(function)
    latest: list[Any] = [None]

    def call() -> None:
        latest[0] = jitted(*arrays)

    call()
    return lambda: host_seconds(call, lambda: jax.block_until_ready(latest[0]), 30)


def measure(workload: Workload, copy_rate: float, only_eager: bool = False) -> Row:
    torch.manual_seed(0)
    case: Case = workload.build()
    cotangents: list[torch.Tensor] = []

    def whole(function: Function) -> Function:
        return _with_backward(function, cotangents) if case.backward else function

    reference = next(iter(case.peers.values()))
    expected, actual = (
        whole(function)(*_cloned(case.inputs)) for function in (reference, case.ours)
    )
    (case.check or agree)(actual, expected)
    read = sum(tensor.nbytes for tensor in _tensors(case.inputs))
    traffic = case.traffic or read + sum(t.nbytes for t in _tensors((actual, cotangents)))
    del expected, actual
    copies = min(_ROTATED_BYTES // max(read, 1), 15)
    sets = [case.inputs, *(_cloned(case.inputs) for _ in range(copies))]

    def timer(function: Function) -> Timer:
        return gpu_timer(whole(function), sets)

    others: dict[str, Callable[[], Timer]] = {}
    if case.compiles:
        torch.compiler.reset()
        others["torch.compile"] = lambda: timer(torch.compile(reference, dynamic=False))
    if jax_peer := case.jax:
        others["jax.jit"] = lambda: _jax_timer(jax_peer, case.inputs)
    for name, load in case.optional.items():
        others[name] = lambda load=load: timer(load())  # type: ignore[misc]

    timers, notes = {name: timer(f) for name, f in {"ours": case.ours, **case.peers}.items()}, []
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
    )
