"""torch.autocast, by the entry's `autocast` field."""

from collections.abc import Sequence

import torch

from baracuda_core.api.front import Values
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Op, evaluated
from baracuda_core.planning.flat import flatten_arguments
from baracuda_torch.tensors import OUR_DTYPES

_ELIGIBLE = (dtypes.float16, dtypes.bfloat16, dtypes.float32)


def is_on(op: Op) -> bool:
    return bool(op.entry.autocast) and torch._C._is_any_autocast_enabled()


def settings() -> tuple[torch.dtype | bool, ...]:
    """All that `chosen` reads of this thread's state."""
    is_enabled, dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
    return is_enabled("cpu") and dtype("cpu"), is_enabled("cuda") and dtype("cuda")


def chosen(op: Op, values: Values, specs: Sequence[Spec]) -> tuple[Values, list[DType | None]]:
    """The arguments, and the dtype that each of their tensors is to be cast to, if any."""
    kind, uncast = "cpu" if all(x.device == "cpu" for x in specs) else "cuda", [None] * len(specs)
    policy = next((p for device, p in op.entry.autocast.items() if device == kind), None)
    if not policy or not torch.is_autocast_enabled(kind):
        return values, [*uncast]
    if not evaluated(op.entry.autocast_if, dict(zip(op.names, values))):
        return values, [*uncast]
    exempt = {*op.entry.mutates, *(parameter.name for parameter in op.of_type("Scalar"))}
    exempt.update(op.entry.uncast)
    found = [
        x.dtype if x.dtype in _ELIGIBLE and x.device.startswith(kind) and n not in exempt else None
        for n, x in zip(flatten_arguments(op, values).owners, specs)
    ]
    distinct = {*filter(None, found)}
    dtype = OUR_DTYPES[torch.get_autocast_dtype(kind)] if policy == "lower" else dtypes.float32
    if distinct <= {dtype} or (policy == "widest" and len(distinct) == 1):
        return values, [*uncast]
    if policy == "float32" and "dtype" in op.names:  # the op widens as it loads
        widened = [dtype if n == "dtype" and v is None else v for n, v in zip(op.names, values)]
        return widened, [*uncast]
    return values, [None if own in (None, dtype) else dtype for own in found]


def cast_arguments(op: Op, values: Values) -> Values:
    """Its tensors are Values."""
    tensors = flatten_arguments(op, values).tensors
    values, casts = chosen(op, values, tensors)
    made = [x.to(dtype or x.dtype) for x, dtype in zip(tensors, casts)]
    return flatten_arguments(op, values).filled(made)
