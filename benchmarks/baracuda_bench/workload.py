"""What the benchmark measures."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

import torch

import baracuda_torch as bt

Function = Callable[..., Any]
CHAINS = "fuse"  # the family that has a mean of its own


@dataclass
class Case:
    """Functions of the same `inputs` that give the same result. The first peer is the reference."""

    inputs: tuple[Any, ...]
    ours: Function
    peers: Mapping[str, Function]
    traffic: int | None = None  # the fewest bytes moved; by default, of the inputs and the result
    compiles: bool = True  # time torch.compile of the first peer too
    backward: bool = False  # include the gradients of the floating-point inputs
    outputs: int = 1  # how many of the first results have a cotangent
    constants: int = 0  # how many of the last inputs take no gradient
    against_forward: bool = False  # our own forward pass is a peer too
    random: bool = False  # each call draws anew, so results agree in distribution only
    memory: float | None = None  # the most allowed of our peak over the best peer's; inf: any
    jax: Function | None = None  # a peer on JAX arrays
    # (ours, the reference's) -> raises, for results that differ by chance or by design
    check: Callable[[Any, Any], None] | None = None
    optional: Mapping[str, Callable[[], Function]] = field(default_factory=dict)  # may not import

    @property
    def reference(self) -> Function:
        return next(iter(self.peers.values()))


@dataclass(frozen=True)
class Workload:
    name: str
    family: str
    target: float | None  # the least allowed best peer's time / our time
    build: Callable[[], Case]


_workloads: list[Workload] = []


def workload(
    name: str, family: str, target: float | None = None
) -> Callable[[Callable[[], Case]], Callable[[], Case]]:
    """One with no target belongs to the sweeps."""

    def register(build: Callable[[], Case]) -> Callable[[], Case]:
        _workloads.append(Workload(name, family, target, build))
        return build

    return register


def all_workloads() -> list[Workload]:
    package = importlib.import_module("baracuda_bench.workloads")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return list(_workloads)


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def randint(high: int, *shape: int) -> torch.Tensor:
    return torch.randint(high, shape, device="cuda")


def sweep_axes(
    family: str,
    names: Sequence[str],
    axes_of_shape: Mapping[tuple[int, ...], Sequence[int]],
    dtype: torch.dtype,
) -> None:
    """A sweep workload for each of PyTorch's functions of (input, dim=), on each shape and axis."""

    def case(name: str, shape: tuple[int, ...], dim: int) -> Case:
        ours, theirs = getattr(bt, name.replace(".", "_")), attrgetter(name)(torch)
        peers = {"torch eager": partial(theirs, dim=dim)}
        return Case((randn(*shape, dtype=dtype),), partial(ours, dim=dim), peers, compiles=False)

    for name in names:
        for shape, dims in axes_of_shape.items():
            for dim in dims:
                title = f"{name} {str(dtype)[6:]} {'x'.join(map(str, shape))} dim {dim}"
                workload(title, family)(partial(case, name, shape, dim))
