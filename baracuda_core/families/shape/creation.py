"""full."""

from typing import Any

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.dtypes import DType
from baracuda_core.errors import ArgumentValueError
from baracuda_core.families.map import elementwise
from baracuda_core.geometry import Shape
from baracuda_core.spec import Spec


def infer_full(size: Shape, fill_value: Any, dtype: DType | None) -> Spec:
    if any(n < 0 for n in size):
        raise ArgumentValueError(f"'size' is {size}; sizes cannot be negative")
    return Spec(size, dtype or dtypes.result_type([fill_value]))


def plan_full(p: Builder, fill_value: Any, output: Ref) -> None:
    elementwise(p, "value", output, output.dtype.wide, value=fill_value)
