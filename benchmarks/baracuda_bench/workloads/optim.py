"""Workloads of the optim family. Each function returns the parameters that it has updated."""

from functools import partial
from math import inf
from typing import Any

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload

Tensors = list[torch.Tensor]
_ADAM: dict[str, Any] = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.1, "eps": 1e-8}


def _tensors(dtype: torch.dtype = torch.float32, count: int = 48, side: int = 2048) -> Tensors:
    return [randn(side, side, dtype=dtype) for _ in range(count)]


def _adamw(dtype: torch.dtype, count: int, side: int) -> Case:
    def ours(p: Tensors, g: Tensors, m: Tensors, v: Tensors, steps: Tensors, _: Tensors) -> Tensors:
        bt.adamw_step(p, g, m, v, steps, **_ADAM)
        return p

    def fused(p: Tensors, g: Tensors, m: Tensors, v: Tensors, _: Tensors, now: Tensors) -> Tensors:
        """It leaves counting to its caller, which is not timed."""
        torch._fused_adamw_(p, g, m, v, [], now, amsgrad=False, maximize=False, **_ADAM)
        return p

    p, g, m, v = (_tensors(dtype, count, side) for _ in range(4))
    counters = ([torch.full((), t, device="cuda") for _ in p] for t in (0.0, 1.0))
    inputs = p, g, m, [x.abs_().add_(0.1) for x in v], *counters
    traffic = 7 * count * p[0].nbytes
    return Case(inputs, ours, {"torch eager": fused}, traffic=traffic, compiles=False)


workload("adamw f32 48 tensors of 2048x2048", "optim", 1.05)(
    lambda: _adamw(torch.float32, 48, 2048)
)
workload("adamw bf16 48 tensors of 2048x2048", "optim")(lambda: _adamw(torch.bfloat16, 48, 2048))
workload("adamw f32 400 tensors of 250x250", "optim")(lambda: _adamw(torch.float32, 400, 250))


@workload("sgd f32 48 tensors of 2048x2048", "optim")
def sgd() -> Case:
    options: dict[str, Any] = {"lr": 0.1, "momentum": 0.9, "dampening": 0.0, "weight_decay": 0.1}

    def ours(p: Tensors, g: Tensors, buffers: Tensors) -> Tensors:
        bt.sgd_step(p, g, buffers, **options)
        return p

    def fused(p: Tensors, g: Tensors, buffers: Tensors) -> Tensors:
        torch._fused_sgd_(
            p, g, buffers, nesterov=False, maximize=False, is_first_step=False, **options
        )
        return p

    inputs = _tensors(), _tensors(), _tensors()
    traffic = 5 * sum(x.nbytes for x in inputs[0])
    return Case(inputs, ours, {"torch eager": fused}, traffic=traffic, compiles=False)


def _muon(layers: int, hidden: int, inner: int) -> Case:
    """On a transformer's matrices, which start at 0 so that the updates are compared."""

    def ours(p: Tensors, g: Tensors, buffers: Tensors) -> Tensors:
        bt.muon_step(p, g, buffers)
        return p

    def eager(p: Tensors, g: Tensors, buffers: Tensors) -> Tensors:
        optimizer = torch.optim.Muon(p)
        for param, grad, buffer in zip(p, g, buffers):
            param.grad, optimizer.state[param] = grad, {"momentum_buffer": buffer}
        optimizer.step()
        return p

    def check(ours: Tensors, reference: Tensors) -> None:
        """The iteration amplifies bf16's roundings."""
        if not all((a - b).norm() <= 0.05 * b.norm() for a, b in zip(ours, reference)):
            raise AssertionError("an update differs by more than 5%")

    shapes = ([(hidden, hidden)] * 4 + [(inner, hidden), (hidden, inner)]) * layers
    g, buffers = ([randn(*shape, dtype=torch.float32) for shape in shapes] for _ in range(2))
    inputs = [*map(torch.zeros_like, g)], g, buffers
    return Case(inputs, ours, {"torch eager": eager}, compiles=False, memory=inf, check=check)


for _sizes in (12, 768, 3072), (4, 2048, 8192):
    workload("muon f32 {} layers of {} and {}".format(*_sizes), "optim")(partial(_muon, *_sizes))


@workload("grad_unscale_clip f32 48 tensors of 2048x2048", "optim")
def clip() -> Case:
    def eager(grads: Tensors) -> Any:
        norm = torch.nn.utils.get_total_norm(grads) / 8
        return torch._foreach_mul(grads, (1 / (norm + 1e-6)).clamp(max=1) / 8)

    grads = _tensors()
    return Case(
        (grads,),
        lambda grads: bt.grad_unscale_clip(grads, 8.0, 1.0)[0],
        {"torch eager": eager},
        traffic=3 * sum(x.nbytes for x in grads),
        compiles=False,
    )
