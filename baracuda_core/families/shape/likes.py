"""Tensors with the shape of another, and its order in memory or a named one."""

from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks

_CHANNELS_LAST_RANKS = {"channels_last": 4, "channels_last_3d": 5}


def infer(input: Spec, memory_format: Any, dtype: DType | None = None) -> Spec:
    name = str(memory_format or "preserve_format").removeprefix("torch.")
    names = "preserve_format", "contiguous_format", *_CHANNELS_LAST_RANKS
    checks.one_of(names, memory_format=name)
    if name == "preserve_format":
        return input.like(dtype)
    order = [*range(input.ndim)]
    if name in _CHANNELS_LAST_RANKS:
        checks.rank(_CHANNELS_LAST_RANKS[name], input=input)
        order.append(order.pop(1))
    return Spec(input.shape, dtype or input.dtype, geometry.strides_in_order(input.shape, order))
