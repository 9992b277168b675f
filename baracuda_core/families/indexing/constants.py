"""Tensors of one value, which take the memory of one element."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.schedules.formulas import elementwise


def filled(
    ops: Ops, like: Spec, value: Any, dtype: DType | None = None, shape: Shape | None = None
) -> Value:
    """In a gradient."""
    one: Value = ops.full((), value, dtype=dtype or like.dtype, device=like.device)
    return one.broadcast_to(like.shape if shape is None else shape)


def constant(p: Builder, shape: Shape, value: Any, dtype: DType) -> Ref:
    """In a planner."""
    one = p.empty((), dtype)
    elementwise(p, "value", one, dtype.wide, value=value)
    return one.broadcast_to(shape)
