"""Workloads of the sort family."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randint, randn, workload


def _floats(*shape: int) -> torch.Tensor:
    return randn(*shape, dtype=torch.float32)


def _same_values(ours: Any, reference: Any) -> None:
    """PyTorch leaves open which of equal elements it names."""
    if not torch.equal(ours[0], reference[0]):
        raise AssertionError("the values differ from the reference's")


@workload("topk f32 512x131072, k 50", "sort", 1.5)
def topk() -> Case:
    def with_flashinfer() -> Function:
        top_k = importlib.import_module("flashinfer").top_k
        return lambda x: top_k(x, 50)

    return Case(
        (_floats(512, 131072),),
        lambda x: bt.topk(x, 50),
        {"torch eager": lambda x: torch.topk(x, 50)},
        check=_same_values,
        optional={"flashinfer": with_flashinfer},
    )


def _sort(*shape: int) -> Case:
    return Case((_floats(*shape),), bt.sort, {"torch eager": partial(torch.sort, stable=True)})


workload("sort f32 8192x4096 with indices", "sort", 1.2)(partial(_sort, 8192, 4096))
workload("sort f32 2^26 with indices", "sort", 1.0)(partial(_sort, 2**26))

# The op's name, then a description -> its arguments.
_SWEEPS: dict[str, Callable[[], tuple[Any, ...]]] = {
    "sort f32 2^21x32": lambda: (_floats(2**21, 32),),
    "sort f32 2^18x256": lambda: (_floats(2**18, 256),),
    "sort f32 2^17x512": lambda: (_floats(2**17, 512),),
    "sort bf16 1024x131072": lambda: (randn(1024, 131072),),
    "sort i64 2^25": lambda: (randint(2**62, 2**25),),
    "argsort f32 4096x16384": lambda: (_floats(4096, 16384),),
    "msort f32 4096x16384": lambda: (_floats(4096, 16384),),
    "topk f32 2^19x128, k 8": lambda: (_floats(2**19, 128), 8),
    "topk f32 2^16x1024, k 8": lambda: (_floats(2**16, 1024), 8),
    "topk bf16 1024x131072, k 1024": lambda: (randn(1024, 131072), 1024),
    "topk f32 2^26, k 100": lambda: (_floats(2**26), 100),
    "topk f32 64x2^20, k 10000": lambda: (_floats(64, 2**20), 10000),
    "kthvalue f32 64x2^20": lambda: (_floats(64, 2**20), 1000),
    "median f32 16384x4096": lambda: (_floats(16384, 4096), 1),
    # Half of a row is 50: among equally frequent values, PyTorch's choice differs by device.
    "mode i64 32768x1024": lambda: (randint(100, 32768, 1024).clamp(max=50),),
    "quantile f32 16384x4096": lambda: (_floats(16384, 4096), 0.5, 1),
    "nanmedian f32 16384x4096": lambda: (_floats(16384, 4096).sqrt(), 1),
    "nanquantile f32 16384x4096": lambda: (_floats(16384, 4096).sqrt(), 0.5, 1),
    "unique i64 2^25": lambda: (randint(2**20, 2**25),),
    "unique_consecutive i64 2^25": lambda: (randint(2, 2**25),),
    "searchsorted f32 2^26 in 2^16": lambda: (_floats(2**16).sort().values, _floats(2**26)),
    "bincount i64 2^25 in 1000": lambda: (randint(1000, 2**25),),
    "bucketize f32 2^26 in 100": lambda: (_floats(2**26), _floats(100).sort().values),
    "isin i64 2^25 in 4": lambda: (randint(16, 2**25), randint(16, 4)),
    "isin i64 2^25 in 2^16": lambda: (randint(2**18, 2**25), randint(2**18, 2**16)),
    "histc f32 2^26 in 256": lambda: (_floats(2**26), 256),
    "approx_max_k f32 512x131072, k 50": lambda: (_floats(512, 131072), 50),
    "sort_key_val f32 8192x4096": lambda: (_floats(8192, 4096), _floats(8192, 4096)),
    "lexsort i64 2x2^24": lambda: (randint(2**12, 2, 2**24),),
    "interp f32 2^26 in 1000": lambda: (_floats(2**26), _floats(1000).sort().values, _floats(1000)),
}


def _sort_key_val(keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    ordered, order = keys.sort(stable=True)
    return ordered, values.gather(-1, order)


def _lexsort(keys: torch.Tensor) -> torch.Tensor:
    order = keys[0].argsort(stable=True)
    return order[keys[1][order].argsort(stable=True)]


def _interp(x: torch.Tensor, xp: torch.Tensor, fp: torch.Tensor) -> torch.Tensor:
    i = torch.searchsorted(xp[1:-1], x, right=True)
    return fp[i].lerp(fp[1:][i], ((x - xp[i]) / xp.diff()[i]).clamp(0, 1))


# Where PyTorch's function of the same name is not the peer.
_PEERS: dict[str, Function] = {
    "argsort": partial(torch.argsort, stable=True),
    "approx_max_k": torch.topk,
    "sort_key_val": _sort_key_val,
    "lexsort": _lexsort,
    "interp": _interp,
}


def _sweep(name: str) -> Case:
    op, inputs = name.partition(" ")[0], _SWEEPS[name]()
    ours = partial(getattr(bt, op))
    ours.reads_back = op.startswith(("unique", "bincount"))  # type: ignore[attr-defined]
    paired = op in ("sort", "topk", "kthvalue", "median", "nanmedian", "mode", "approx_max_k")
    peer = _PEERS.get(op) or getattr(torch, op)
    check = _same_values if paired else None
    return Case(inputs, ours, {"torch eager": peer}, compiles=False, check=check)


for _name in _SWEEPS:
    workload(_name, "sort")(partial(_sweep, _name))


@workload("histogram f32 2^26 in 256", "sort")
def histogram() -> Case:
    """PyTorch's histogram is for the CPU alone."""
    return Case(
        (_floats(2**26),),
        lambda x: bt.histogram(x, 256, range=(-4, 4))[0],
        {"torch eager": lambda x: torch.histc(x, 256, -4, 4)},
        compiles=False,
    )
