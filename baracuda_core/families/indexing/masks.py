"""masked_fill and one_hot, which are formulas with checks of their own."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.map import entry
from baracuda_core.ir.operands import Alarm, Exact, Position
from baracuda_core.schedules.formulas import elementwise


def infer_fill(op: Op, arguments: dict[str, Any], mask: Spec, value: Spec | Number) -> Any:
    checks.kind("bool", mask=mask)
    require(not value.shape, "'value' must be a number or a 0-d tensor")
    return entry.infer(op, arguments)


def count_classes(ops: Ops, tensor: Value) -> Any:
    checks.subscripts(tensor=tensor)
    require(tensor.size != 0, "'tensor' is empty; pass 'num_classes'")
    return ops.map("maximum(top + 1, 1)", dtypes.int64, top=ops.max(tensor))


def infer_one_hot(tensor: Spec, num_classes: int) -> Spec:
    checks.subscripts(tensor=tensor)
    require(
        type(num_classes) is not int or num_classes > 0, "'num_classes' must be positive, or -1"
    )
    return Spec((*tensor.shape, num_classes), dtypes.int64)


def plan_one_hot(p: Builder, tensor: Ref, num_classes: int, output: Ref) -> None:
    elementwise(
        p,
        "cast(i == column) if 0 <= i < n else alarm[i]",
        output,
        dtypes.int64,
        i=Exact(tensor.unsqueeze(-1)),
        column=Position((num_classes,), 0),
        n=num_classes,
        alarm=Alarm(p.bad_index("tensor")),
    )
