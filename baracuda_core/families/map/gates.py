"""glu and its kin: a * gate(b), where a and b are the halves of one tensor.

The trait `gate` names a function of ir/definitions.py.
"""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.schedules.formulas import elementwise


def _halves(whole: Value, dim: int) -> list[Any]:
    half = whole.shape[dim] // 2
    return [whole.narrow(dim, start, half) for start in (0, half)]


def infer(op: Op, arguments: dict[str, Any], dim: int) -> Spec:
    name = op.names[0]
    whole: Spec = arguments[name]
    require(whole.ndim > 0, f"'{name}' is 0-d; it needs an axis to halve")
    axis = geometry.axis(dim, whole.ndim)
    size = whole.shape[axis]
    require(size % 2 == 0, f"'{name}' has size {size} along 'dim'; it must be even")
    return whole.like(shape=geometry.replaced(whole.shape, axis, size // 2))


def plan(
    p: Builder, op: Op, arguments: dict[str, Any], dim: int, output: Ref, *, gate: str
) -> None:
    (a, b), wide = _halves(arguments[op.names[0]], dim), output.dtype.wide
    options = {"approximate": arguments.get("approximate", "none"), "narrow": wide is not a.dtype}
    elementwise(p, f"a * {gate}(b)", output, wide, a=a, b=b, **options)


def gradient(
    ops: Ops, op: Op, arguments: dict[str, Any], dim: int, grad: Value, *, gate: str
) -> Any:
    approximate = arguments.get("approximate", "none")
    return ops.glu_backward(grad, arguments[op.names[0]], dim, gate, approximate)


def infer_backward(input: Spec) -> Spec:
    return input.like()


def _slopes(grad: Value, input: Value, dim: int, gate: str, approximate: str) -> tuple[str, Any]:
    (a, b), narrow = _halves(input, dim), input.dtype.wide is not input.dtype
    values = {"g": grad, "a": a, "b": b, "narrow": narrow, "approximate": approximate}
    return f"g * {gate}(b), {gate}_backward(b, g * a)", values


def plan_backward(p: Builder, input: Ref, dim: int, arguments: dict[str, Any], output: Ref) -> None:
    formula, values = _slopes(**arguments)
    elementwise(p, formula, _halves(output, dim), input.dtype.wide, **values)


def backward(ops: Ops, input: Value, dim: int, arguments: dict[str, Any]) -> Any:
    formula, values = _slopes(**arguments)
    return ops.cat(ops.map(formula, [input.dtype] * 2, **values), dim)
