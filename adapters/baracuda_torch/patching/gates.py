"""Which of `moe_mlp`'s gates a layer of experts has, found by running the layer's own."""

from functools import cache, partial
from itertools import product
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from baracuda_torch.patching import activations, sources

_ACTIVATIONS: dict[str, Any] = {
    "silu": F.silu,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}
_NUMBERS = (int, float, type(None))
Gate = tuple[str, float | None, float | None, bool]  # activation, alpha, limit, interleaved


def _gated(x: Tensor, activation: str, alpha: Any, limit: Any, interleaved: bool) -> Tensor:
    gate, up = (x[:, ::2], x[:, 1::2]) if interleaved else x.chunk(2, -1)
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation == "clamped_swiglu":
        return gate * torch.sigmoid(alpha * gate) * (up + 1)
    return up * _ACTIVATIONS[activation](gate)  # type: ignore[no-any-return]


class _Attributes:
    def __getattr__(self, name: str) -> Any:
        raise LookupError(name)  # which a default of `getattr` does not hide


@cache
def _matched(function: Any, attributes: tuple[tuple[str, Any], ...], width: int) -> Gate | None:
    """The function sees only `attributes`, so nothing else of the module can change the answer."""
    if {"detach", "data", "no_grad", "apply"} & {*function.__code__.co_names}:
        return None  # values do not show what these do to gradients
    module = _Attributes()
    vars(module).update({name: _ACTIVATIONS.get(x, x) for name, x in attributes})
    values = *(x for _, x in attributes), *sources.constants(function)
    numbers = sorted({float(x) for x in values if type(x) in (int, float) and 0 < x < torch.inf})
    gates = [*product(_ACTIVATIONS, [None], [None, *numbers], (False, True))]
    gates += product(["clamped_swiglu"], numbers, numbers, (False, True))
    with _disable_current_modes(), torch.device("cpu"):
        x = torch.randn(24, width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        x *= torch.logspace(-2, 6, 24)[:, None]  # past any clamp
        try:
            y = function(module, x.clone())
        except (LookupError, TypeError, RuntimeError):
            return None
        if y.shape != (24, width // 2):
            return None
        size = x.abs().amax(1, keepdim=True).clamp(max=1) ** 2
        close = (g for g in gates if ((_gated(x, *g) - y).abs() <= 1e-5 * (y.abs() + size)).all())
        return next(close, None)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _gate(function: Any, names: tuple[str, ...], values: tuple[Any, ...], width: int) -> Any:
    return _matched(function, tuple(zip(names, values)), width)


def gate_of(experts: Any, width: int) -> Gate | None:
    """`width` is that of the gate and the up projection together."""
    function = type(experts)._apply_gate
    found: dict[str, Any] = {}
    if "_apply_gate" in experts.__dict__ or not isinstance(function, FunctionType):
        return None
    for name in function.__code__.co_names:
        if name in experts._modules:
            found[name] = activations.activation_of(experts._modules[name])
            if found[name] not in _ACTIVATIONS:
                return None
        elif name in experts.__dict__:
            value = getattr(experts, name)
            if isinstance(value, _NUMBERS):
                found[name] = value
            elif known := [key for key, each in _ACTIVATIONS.items() if value is each]:
                found[name] = known[0]
    gate: Gate | None = _gate(function, tuple(found), tuple(found.values()), width)
    return gate
