"""Workloads of the softmax family."""

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.peers import liger
from baracuda_bench.workload import Case, Function, randn, workload

# 256 MiB of bf16 at every width.
_WIDTHS = (64, 128, 256, 768, 1024, 2048, 4097, 8192, 16384, 32768, 50257, 65536, 262144)
ROW_SWEEP = [(2**27 // width, width) for width in _WIDTHS]


def _softmax(rows: int, columns: int) -> Case:
    return Case(
        (randn(rows, columns),),
        lambda x: bt.softmax(x, -1),
        {"torch eager": lambda x: x.softmax(-1)},
        optional={"liger": lambda: liger("softmax", "LigerSoftmaxFunction")},
    )


workload("softmax bf16 32768x4096", "softmax", 0.98)(lambda: _softmax(32768, 4096))
workload("softmax bf16 1024x131072", "softmax", 1.5)(lambda: _softmax(1024, 131072))


def _sweep(
    name: str, shape: tuple[int, int], ours: Function, peer: Function, backward: bool
) -> None:
    def build() -> Case:
        peers = {"torch eager": peer}
        x = randn(*shape)
        traffic = x.nbytes * (5 if backward else 2)
        return Case((x,), ours, peers, traffic, compiles=False, backward=backward)

    workload(f"{name} bf16 {shape[0]}x{shape[1]}{' fwd+bwd' * backward}", "softmax")(build)


def _by_sorting(x: torch.Tensor) -> torch.Tensor:
    sums = x.float().sort(descending=True).values.cumsum(-1)
    tau = ((sums - 1) / torch.arange(1, x.shape[-1] + 1, device=x.device)).amax(-1, True)
    return (x - tau).relu().to(x.dtype)


for _shape in ROW_SWEEP:
    _sweep("softmax", _shape, lambda x: bt.softmax(x, -1), lambda x: x.softmax(-1), False)
_USUAL = (32768, 4096)
_sweep("softmax", _USUAL, lambda x: bt.softmax(x, -1), lambda x: x.softmax(-1), True)
_sweep("softmax over axis 0", _USUAL, lambda x: bt.softmax(x, 0), lambda x: x.softmax(0), False)
_sweep("log_softmax", _USUAL, lambda x: bt.log_softmax(x, -1), lambda x: x.log_softmax(-1), True)
_sweep("softmin", _USUAL, lambda x: bt.softmin(x, -1), lambda x: F.softmin(x, -1), True)
_sweep("sparsemax", _USUAL, bt.sparsemax, _by_sorting, False)
