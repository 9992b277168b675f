"""alibi: a bias on attention scores that is linear in the distance from query to key."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_DISTANCE = "d = cast(j - i - offset); distance = -abs(d) if symmetric else d\n"


def infer(scores: Spec, slopes: Spec, query_offset: Any) -> Spec:
    checks.axes("batch, heads, queries, keys", scores=scores)
    checks.broadcasts(scores.shape[:2], slopes=slopes)
    checks.kind("int", query_offset=query_offset)
    return scores.like()


def _operands(like: Ref, query_offset: Any, symmetric: bool) -> dict[str, Any]:
    i, j = Position(like.shape, 2), Position(like.shape, 3)
    return {"i": i, "j": j, "offset": Exact(query_offset), "symmetric": symmetric}


def plan(
    p: Builder, scores: Ref, slopes: Ref, query_offset: Any, symmetric: bool, output: Ref
) -> None:
    values = _operands(scores, query_offset, symmetric)
    values.update(x=scores, slope=slopes.reshape(*slopes.shape, 1, 1))
    elementwise(p, f"{_DISTANCE}x + slope * distance", output, scores.dtype.wide, **values)


def gradient(ops: Ops, needs: set[str], grad: Value, query_offset: Any, symmetric: bool) -> Any:
    slopes = ops.alibi_backward(grad, query_offset, symmetric) if "slopes" in needs else None
    return {"scores": grad, "slopes": slopes}


def infer_backward(grad: Spec) -> Spec:
    return Spec(grad.shape[:2], grad.dtype.wide)


def plan_backward(p: Builder, grad: Ref, query_offset: Any, symmetric: bool, output: Ref) -> None:
    values = _operands(grad, query_offset, symmetric)
    reduce(
        p, SUM, f"{_DISTANCE}g * distance", [2, 3], output, compute=output.dtype, g=grad, **values
    )
