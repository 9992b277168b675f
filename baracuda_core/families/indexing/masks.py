"""masked_fill, masked_scatter and one_hot, which are formulas with checks of their own."""

from collections.abc import Collection
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.indexing.compaction import masked_shape
from baracuda_core.families.indexing.lookup import widened
from baracuda_core.families.map import entry
from baracuda_core.ir.operands import Alarm, Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise


def infer_fill(op: Op, arguments: dict[str, Any], mask: Spec, value: Spec | Number) -> Any:
    checks.kind("bool", mask=mask)
    require(not value.shape, "'value' must be a number or a 0-d tensor")
    return entry.infer(op, arguments)


def infer_scatter(input: Spec, mask: Spec, source: Spec) -> Spec:
    checks.dtype(input.dtype, source=source)
    return Spec(masked_shape(input, mask), input.dtype)


def plan_scatter(p: Builder, input: Ref, mask: Ref, source: Ref, output: Ref) -> None:
    flags = mask.broadcast_to(output.shape).reshape(output.size)
    counts = p.ops.cumsum(flags, 0, dtype=dtypes.int32 if flags.size < 2**31 else dtypes.int64)
    fault = p.fault("'mask' asks for element {} of 'source', which has too few", ArgumentValueError)
    elementwise(
        p,
        "source[count - 1] if flag else x",
        output,
        x=input,
        flag=Exact(flags.reshape(*output.shape)),
        count=Exact(counts.view(output.shape)),
        source=Table(source.reshape(source.size), 0, fault),
    )


def scatter_gradient(
    ops: Ops, needs: Collection[str], grad: Value, mask: Value, source_spec: Spec
) -> dict[str, Value]:
    found = {}
    if "input" in needs:
        found["input"] = ops.masked_fill(grad, mask, 0)
    if "source" in needs:
        used = ops.masked_select(grad, mask, size=source_spec.size)
        found["source"] = used.reshape(*source_spec.shape)
    return found


def count_classes(ops: Ops, tensor: Value) -> Any:
    checks.subscripts(tensor=tensor)
    require(tensor.size != 0, "'tensor' is empty; pass 'num_classes'")
    return ops.map("maximum(top + 1, 1)", dtypes.int64, top=ops.max(widened(tensor)))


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
        i=tensor.unsqueeze(-1),
        column=Position((num_classes,), 0),
        n=num_classes,
        alarm=Alarm(p.bad_index("tensor")),
    )
