"""Workloads of the norm family."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.peers import liger
from baracuda_bench.workload import Case, Function, randn, workload
from baracuda_bench.workloads.softmax import ROW_SWEEP

_USUAL = (32768, 4096)


def _case(
    inputs: tuple[torch.Tensor, ...], call: Function, backward: bool = False, **options: Any
) -> Case:
    """`call` takes a namespace of ops, then the inputs."""
    traffic = inputs[0].nbytes * (5 if backward else 2)
    peers = {"torch eager": partial(call, F)}
    return Case(inputs, partial(call, bt), peers, traffic, backward=backward, **options)


def _rms_norm(shape: tuple[int, int], backward: bool = False, **options: Any) -> Case:
    inputs = randn(*shape), randn(shape[1])
    return _case(inputs, lambda ops, x, w: ops.rms_norm(x, w.shape, w, 1e-6), backward, **options)


def _layer_norm(shape: tuple[int, int], backward: bool = False, **options: Any) -> Case:
    inputs = randn(*shape), randn(shape[1]), randn(shape[1])
    return _case(inputs, lambda ops, x, w, b: ops.layer_norm(x, w.shape, w, b), backward, **options)


def _liger(module: str, function: str, eps: float) -> dict[str, Any]:
    def load() -> Function:
        apply = liger(module, function)
        return lambda *inputs: apply(*inputs, eps)

    return {"liger": load}


_LIGER_RMS = _liger("rms_norm", "LigerRMSNormFunction", 1e-6)
_LIGER_LAYER = _liger("layer_norm", "LigerLayerNormFunction", 1e-5)
_BY_CHANNEL: dict[str, Function] = {
    "group_norm": lambda ops, x, w, b: ops.group_norm(x, 32, w, b),
    "instance_norm": lambda ops, x, w, b: ops.instance_norm(x, None, None, w, b),
    "batch_norm": lambda ops, x, w, b: ops.batch_norm(x, None, None, w, b, True),
}


def _by_channel(name: str, batch: int, last: bool, backward: bool, compiles: bool) -> Case:
    x = randn(batch, 64, 64, 320).permute(0, 3, 1, 2) if last else randn(batch, 320, 64, 64)
    return _case((x, randn(320), randn(320)), _BY_CHANNEL[name], backward, compiles=compiles)


def _added(name: str) -> Case:
    def peer(x: torch.Tensor, residual: torch.Tensor, w: torch.Tensor) -> Any:
        h = x + residual
        return getattr(F, name)(h, w.shape, w), h

    inputs = randn(*_USUAL), randn(*_USUAL), randn(_USUAL[1])
    return Case(inputs, getattr(bt, f"add_{name}"), {"torch eager": peer}, compiles=False)


workload("rms_norm bf16 32768x4096", "norm", 0.99)(partial(_rms_norm, _USUAL, optional=_LIGER_RMS))
workload("rms_norm bf16 32768x4096 fwd+bwd", "norm", 1.0)(
    partial(_rms_norm, _USUAL, True, optional=_LIGER_RMS)
)
workload("layer_norm bf16 32768x4096 fwd+bwd", "norm", 1.1)(
    partial(_layer_norm, _USUAL, True, optional=_LIGER_LAYER)
)
workload("group_norm bf16 64x320x64x64, 32 groups", "norm", 1.3)(
    partial(_by_channel, "group_norm", 64, False, False, True)
)
workload("batch_norm bf16 64x320x64x64, channels last fwd+bwd", "norm", 1.0)(
    partial(_by_channel, "batch_norm", 64, True, True, True)
)
for _name, _norm in ("layer_norm", _layer_norm), ("rms_norm", _rms_norm):
    for _shape, _backward in ((2**19, 100), False), ((2**19, 100), True), ((8, 768), False):
        _title = f"{_name} bf16 {_shape[0]}x{_shape[1]}{' fwd+bwd' * _backward}, short rows"
        workload(_title, "norm", 1.0)(partial(_norm, _shape, _backward))

_SWEEPS: dict[str, Callable[[], Case]] = {
    **{
        f"rms_norm bf16 {rows}x{width}": partial(_rms_norm, (rows, width), compiles=False)
        for rows, width in ROW_SWEEP
    },
    **{
        f"layer_norm bf16 {2**27 // width}x{width}{' fwd+bwd' * backward}": partial(
            _layer_norm, (2**27 // width, width), backward, compiles=False
        )
        for width, backward in (
            (768, False),
            (4096, False),
            (768, True),
            (4097, True),
            (8192, True),
        )
    },
    **{
        f"{name} bf16 104x320x64x64{', channels last' * last}{' fwd+bwd' * backward}": partial(
            _by_channel, name, 104, last, backward, False
        )
        for name in _BY_CHANNEL
        for last, backward in ((False, False), (True, False), (False, True), (True, True))
    },
    **{f"add_{name} bf16 32768x4096": partial(_added, name) for name in ("rms_norm", "layer_norm")},
    "local_response_norm bf16 256x96x55x55": lambda: _case(
        (randn(256, 96, 55, 55),), lambda ops, x: ops.local_response_norm(x, 5), compiles=False
    ),
    "normalize bf16 32768x4096": lambda: _case(
        (randn(*_USUAL),), lambda ops, x: ops.normalize(x), compiles=False
    ),
}
for _name, _build in _SWEEPS.items():
    workload(_name, "norm")(_build)
