"""The kernels of a workload, found by planning its calls. None is compiled or run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from baracuda_bench.running import whole
from baracuda_bench.workload import Function, Workload
from baracuda_core import _native
from baracuda_core.backends import backend_for, serving_host
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.steps import Kernel, Launch
from baracuda_torch.front import TORCH

# Their values decide no plan. Integers are drawn, since they may hold sizes.
_UNFILLED = {torch.randn, torch.rand, torch.randn_like, torch._convert_weight_to_int4pack}
_COUNT = 1 << 20  # stands for a size that an op would read back


class Planned(NamedTuple):
    kernels: list[Kernel]
    complete: bool  # a library plans only on a GPU, and the kernels after its call are unknown


class _OnHost(TorchFunctionMode):
    """Tensors that are asked for on the GPU. Pages that are never written take no memory."""

    def __torch_function__(
        self, function: Function, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.uniform_:
            return args[0]
        if function is torch.Tensor.to:
            args = ["cpu" if isinstance(each, str) else each for each in args]
        if "device" in kwargs:
            kwargs["device"] = "meta" if function in _UNFILLED else "cpu"
        if function not in _UNFILLED:
            return function(*args, **kwargs)
        like = function(*tree_map_only(torch.Tensor, lambda t: t.to("meta"), args), **kwargs)
        return torch.empty_like(like, device="cpu")


@contextmanager
def _absent_h100() -> Iterator[Backend]:
    backend = AbsentGpu(TYPICAL["sm_90a"])
    on_host = patch("baracuda_core.catalog.signature.as_device", lambda _: "cpu")
    with serving_host(backend), on_host, _OnHost():
        yield backend


def target_arch() -> str:
    gpu = backend_for("cuda:0").gpu if torch.cuda.is_available() else None
    return gpu.arch if gpu else "sm_90a"


def planned(workload: Workload) -> Planned:
    """For this machine's GPU, or for an H100 if it has none."""
    builders: list[Any] = []

    def noted(builder: Any) -> _native.Program:
        builders.append(builder)
        return _native.Program(None, 0, False)

    place = nullcontext(backend_for("cuda:0")) if torch.cuda.is_available() else _absent_h100()
    with (
        place as backend,
        patch.object(backend, "program", noted),
        patch.object(TORCH, "item", lambda *_: _COUNT),
    ):
        try:
            case = workload.build()
            whole(case, case.ours, [])(*case.inputs)
        finally:
            _native.clear_plans()
    steps = [step for builder in builders for step in builder.steps]
    kernels = dict.fromkeys(step.kernel for step in steps if isinstance(step, Launch))
    return Planned([*kernels], not any(builder.ops.unfinished for builder in builders))
