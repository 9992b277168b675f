"""Workloads of the indexing family."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randint, randn, workload
from baracuda_core import Preference

f32 = torch.float32
ROWS = 1 << 20
DETERMINISTIC = Preference(deterministic=True)


def _index_add_inputs(dtype: torch.dtype = f32, size: int = 65536) -> tuple[Any, ...]:
    return randn(size, 128, dtype=dtype), 0, randint(size, ROWS), randn(ROWS, 128, dtype=dtype)


@workload("index_add f32 2^20x128 into 65536", "indexing", 1.3)
def index_add() -> Case:
    return Case(_index_add_inputs(), bt.index_add, {"torch eager": torch.index_add})


@workload("index_add f32 2^20x128 into 65536, deterministic", "indexing")
def index_add_in_order() -> Case:
    ours = partial(bt.index_add, prefer=DETERMINISTIC)
    return Case(_index_add_inputs(), ours, {"torch eager": torch.index_add}, compiles=False)


def _mask(*shape: int) -> torch.Tensor:
    return randint(2, *shape).bool()


def _along_rows() -> tuple[Any, ...]:
    index = torch.rand(8192, 4096, device="cuda").argsort(1)
    return randn(8192, 4096, dtype=f32), 1, index, randn(8192, 4096, dtype=f32)


def _flat() -> tuple[Any, ...]:
    places = torch.randperm(1 << 26, device="cuda")[: 1 << 24]
    return randn(1 << 26, dtype=f32), places, randn(1 << 24, dtype=f32)


def _rows_put() -> tuple[Any, ...]:
    rows = torch.randperm(65536, device="cuda")[:32768]
    return randn(65536, 2048), [rows], randn(32768, 2048)


def _rows_copied() -> tuple[Any, ...]:
    table, (rows,), source = _rows_put()
    return table, 0, rows, source


_SWEEPS: dict[str, Callable[[], tuple[Any, ...]]] = {
    "gather f32 8192x4096": lambda: _along_rows()[:3],
    "scatter f32 8192x4096": _along_rows,
    "scatter_add f32 8192x4096": _along_rows,
    "scatter_reduce f32 8192x4096 amax": lambda: (*_along_rows(), "amax"),
    "index_select bf16 65536x2048 rows": lambda: (randn(65536, 2048), 0, randint(65536, 65536)),
    "index_select bf16 32768x4096 columns": lambda: (randn(32768, 4096), 1, randint(4096, 4096)),
    "index_add bf16 2^20x128 into 2^18": lambda: _index_add_inputs(torch.bfloat16, 1 << 18),
    "index_put bf16 32768 of 65536x2048": _rows_put,
    "index_copy bf16 32768 of 65536x2048": _rows_copied,
    "index_fill bf16 32768 of 65536x2048": lambda: (*_rows_copied()[:3], 0.0),
    "index_reduce f32 2^20x128 into 65536 amax": lambda: (*_index_add_inputs(), "amax"),
    "take_along_dim f32 8192x4096": lambda: (*_along_rows()[:3:2], 1),
    "unravel_index 2^25 into 3 axes": lambda: (randint(1 << 24, 1 << 25), (250, 260, 270)),
    "masked_scatter bf16 2^26": lambda: (randn(1 << 26), _mask(1 << 26), randn(1 << 26)),
    "take f32 2^24 of 2^26": lambda: _flat()[:2],
    "put f32 2^24 of 2^26": _flat,
    "masked_fill bf16 32768x4096": lambda: (randn(32768, 4096), _mask(32768, 4096), 0.0),
}


def _sweep(op: str, inputs: Callable[[], tuple[Any, ...]]) -> Case:
    return Case(inputs(), getattr(bt, op), {"torch eager": getattr(torch, op)}, compiles=False)


for _name, _inputs in _SWEEPS.items():
    workload(_name, "indexing")(partial(_sweep, _name.split()[0], _inputs))


@workload("gather_nd bf16 65536 of 256x256x2048", "indexing")
def gather_nd() -> Case:
    def subscript(x: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return x[index.unbind(-1)]

    inputs = randn(256, 256, 2048), randint(256, 65536, 2)
    return Case(inputs, bt.gather_nd, {"torch eager": subscript}, compiles=False)


@workload("one_hot 32768x1024", "indexing")
def one_hot() -> Case:
    return Case(
        (randint(1024, 32768), 1024), bt.one_hot, {"torch eager": F.one_hot}, compiles=False
    )


# Given the size, neither side reads it back, and both can be captured.


@workload("nonzero bool 16384x8192, half set", "indexing")
def nonzero() -> Case:
    mask = _mask(16384, 8192)
    size = int(mask.sum())
    peer = partial(torch.nonzero_static, size=size)
    return Case((mask,), partial(bt.nonzero, size=size), {"torch eager": peer}, compiles=False)


@workload("masked_select f32 2^26, half set", "indexing")
def masked_select() -> Case:
    inputs = randn(1 << 26, dtype=f32), _mask(1 << 26)
    size = int(inputs[1].sum())

    def peer(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return x[torch.nonzero_static(mask, size=size)[:, 0]]

    return Case(inputs, partial(bt.masked_select, size=size), {"torch eager": peer}, compiles=False)
