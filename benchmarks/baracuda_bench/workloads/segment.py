"""Workloads of the segment family."""

from functools import partial
from math import inf

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload

# The reduction in PyTorch's terms, and the value of an empty segment.
_REDUCTIONS = {
    "sum": ("sum", 0.0),
    "mean": ("mean", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -inf),
    "min": ("amin", inf),
}


def _sweep(name: str, rows: int, columns: int, segments: int, is_sorted: bool) -> Case:
    reduction, empty = _REDUCTIONS[name]
    ids = torch.randperm(rows, device="cuda") % segments

    def peer(data: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        start, index = data.new_full((segments, columns), empty), ids[:, None].expand_as(data)
        return start.scatter_reduce_(0, index, data, reduction, include_self=name != "mean")

    inputs = randn(rows, columns, dtype=torch.float32), ids.sort().values if is_sorted else ids
    function = getattr(bt, f"segment_{name}")
    ours = partial(function, num_segments=segments, indices_are_sorted=is_sorted)
    return Case(inputs, ours, {"torch eager": peer}, compiles=False)


for _case in (
    *((name, 1 << 20, 128, 65536, order) for name in _REDUCTIONS for order in (True, False)),
    ("sum", 1 << 20, 128, 16, True),
    ("sum", 1 << 26, 1, 65536, True),
):
    _label = "segment_{} f32 {}x{} into {}".format(*_case) + (", sorted" if _case[4] else "")
    workload(_label, "segment")(partial(_sweep, *_case))
