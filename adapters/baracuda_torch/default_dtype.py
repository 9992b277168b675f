"""torch.set_default_dtype. Where no tensor gives a float dtype, the core takes float32."""

from functools import cache
from typing import Any

import torch

from baracuda_core.api.front import Values
from baracuda_core.base import dtypes
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.planning.inference import Inferred
from baracuda_core.planning.namespace import leaves, map_leaves
from baracuda_torch.tensors import OUR_DTYPES

_SINGLE = (dtypes.float32, dtypes.complex64)


@cache
def applies_to(op: Op) -> bool:
    """An op with no namesake in PyTorch states its dtypes, unless it takes no tensor."""
    if op.formula or op.of_type("device"):
        return True
    follows = "torch." in (op.entry.reference or "") or bool(op.entry.opinfo)
    return follows and not all(dtype.inexact for dtype in op.dtypes)


def has_floats(values: Values) -> bool:
    return any(
        isinstance(x, torch.Tensor) and (x.dtype.is_floating_point or x.dtype.is_complex)
        for x in leaves(values)
    )


def followed(op: Op, values: Values, ops: Ops) -> Values:
    """The arguments, such that the call takes the default dtype where it would take float32.

    Their tensors are Values of `ops`.
    """
    default = OUR_DTYPES[torch.get_default_dtype()]
    if default is dtypes.float32 or not applies_to(op):
        return values
    named = dict(zip(op.names, values))
    floats = any(isinstance(x, Value) and x.dtype.inexact for x in leaves(values))
    if named.get("dtype") is not None or (floats and not op.of_type("device")):
        return values
    generators = {parameter.name for parameter in op.of_type("Generator")}
    probe = {**named, **dict.fromkeys(generators)}
    if size := op.entry.dynamic_size:
        probe[size.parameter] = 1 if size.is_open(named[size.parameter]) else named[size.parameter]
    call = Inferred(op, [*probe.values()])
    found = [d for d in (call.dtype, *(x.dtype for x in leaves(call.results))) if d in _SINGLE]
    if not found or any(x.dtype.inexact for name, x in call.tensors if name not in _scalars(op)):
        return values
    if "dtype" in named:
        named["dtype"] = default if found[0] is dtypes.float32 else default.complex
        return [*named.values()]

    def converted(x: Any) -> Any:
        if isinstance(x, Value):
            return x.to(default)
        dtype = default.complex if isinstance(x, complex) else default
        return ops.full((), x, dtype=dtype, device="cpu")

    names = op.promotes if op.formula else [_first(op)]
    # With a tensor among the operands, numbers keep their precision and promote to it.
    tensors = [n for n in names if any(isinstance(x, Value) for x in leaves(named[n]))]
    named.update({name: map_leaves(converted, named[name]) for name in tensors or names})
    return [*named.values()]


def _scalars(op: Op) -> list[str]:
    return [parameter.name for parameter in op.of_type("Scalar")]


def _first(op: Op) -> str:
    return op.entry.dtype_from if op.entry.dtype_from in op.names else op.dynamic[0]
