"""glu and its kin: a * gate(b), where a and b are the halves of one tensor.

The trait `gate` names a function of formula/definitions.py.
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


def _halves(whole: Ref, dim: int) -> list[Ref]:
    half = whole.shape[dim] // 2
    return [whole.narrow(dim, start, half) for start in (0, half)]


def _plan(p: Builder, text: str, outputs: list[Ref], whole: Ref, dim: int, **more: Any) -> None:
    a, b = _halves(whole, dim)
    narrow = whole.dtype.wide is not whole.dtype
    elementwise(p, text, outputs, whole.dtype.wide, narrow=narrow, a=a, b=b, **more)


def infer(op: Op, arguments: dict[str, Any], dim: int) -> Spec:
    name = op.names[0]
    whole: Spec = arguments[name]
    require(whole.ndim > 0, f"'{name}' is 0-d; it needs an axis to halve")
    axis = geometry.axis(dim, whole.ndim)
    size = whole.shape[axis]
    require(size % 2 == 0, f"'{name}' has size {size} along 'dim'; it must be even")
    return whole.like(shape=geometry.replaced(whole.shape, axis, size // 2))


def plan(p: Builder, op: Op, arguments: dict[str, Any], dim: int, output: Ref) -> None:
    text, approximate = f"a * {op.traits['gate']}(b)", arguments.get("approximate", "none")
    _plan(p, text, [output], arguments[op.names[0]], dim, approximate=approximate)


def gradient(ops: Ops, op: Op, arguments: dict[str, Any], dim: int, grad: Value) -> Any:
    approximate = arguments.get("approximate", "none")
    return ops.glu_backward(grad, arguments[op.names[0]], dim, op.traits["gate"], approximate)


def infer_backward(input: Spec) -> Spec:
    return input.like()


def plan_backward(
    p: Builder, grad: Ref, input: Ref, dim: int, gate: str, approximate: str, output: Ref
) -> None:
    text = f"grad * {gate}(b), {gate}_backward(b, grad * a)"
    _plan(p, text, _halves(output, dim), input, dim, grad=grad, approximate=approximate)
