"""Products with vectors."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import constant
from baracuda_core.families import checks
from baracuda_core.schedules.formulas import elementwise


def vecdot(ops: Ops, x: Value, y: Value, dim: int) -> Any:
    checks.dtype(x.dtype, y=y)
    shape = geometry.broadcast_shapes(x=x.shape, y=y.shape) or (1,)
    dim = geometry.axis(dim, len(shape))
    term = "conj(x) * y" if x.dtype.kind == "complex" else "x * y"
    total = ops.along(f"sum({term})", [dim], x.dtype, x=x.broadcast_to(shape), y=y)
    return total.squeeze(dim)


def dot(ops: Ops, input: Value, arguments: dict[str, Any], *, conjugates: bool) -> Any:
    _, (name, other) = arguments.items()
    checks.rank(1, input=input)
    checks.dtype(input.dtype, **{name: other})
    checks.shape(input.shape, **{name: other})
    return vecdot(ops, input if conjugates else input.conj(), other, 0)


def outer(input: Value, vec2: Value) -> Value:
    checks.rank(1, input=input, vec2=vec2)
    return input.unsqueeze(1) * vec2


def _check_matrix_and_vector(name: str, matrix: Value, vec: Value) -> None:
    checks.rank(2, **{name: matrix})
    checks.dtype(matrix.dtype, vec=vec)
    checks.shape(matrix.shape[1:], vec=vec)


def mv(input: Value, vec: Value) -> Value:
    _check_matrix_and_vector("input", input, vec)
    return input @ vec


def addmv(ops: Ops, input: Value, mat: Value, vec: Value, beta: Any, alpha: Any) -> Any:
    _check_matrix_and_vector("mat", mat, vec)
    checks.broadcasts(mat.shape[:1], input=input)
    return ops.addmm(input.unsqueeze(-1), mat, vec.unsqueeze(1), beta=beta, alpha=alpha).squeeze(1)


_ADDR = """
kept = input if beta != 0 or isfinite(input) else 0
beta * kept + alpha * x * y
"""


def addr(ops: Ops, input: Value, vec1: Value, vec2: Value, beta: Any, alpha: Any) -> Any:
    checks.rank(1, vec1=vec1, vec2=vec2)
    checks.broadcasts(vec1.shape + vec2.shape, input=input)
    dtype = dtypes.result_type([input, vec1, vec2])
    for name, scale in ("alpha", alpha), ("beta", beta):
        own = (scale if isinstance(scale, Spec) else constant(scale)).dtype
        if own.inexact and not dtypes.can_cast(own, dtype):
            raise ArgumentTypeError(f"'{name}' is {own}, which a result of {dtype} cannot hold")
    formula = "(beta and input) or (alpha and x and y)" if dtype is dtypes.bool_ else _ADDR
    return ops.map(formula, dtype, input=input, x=vec1.unsqueeze(1), y=vec2, beta=beta, alpha=alpha)


def infer_cross(input: Spec, other: Spec, dim: int) -> Spec:
    checks.dtype(input.dtype, other=other)
    checks.min_rank(1, input=input)
    checks.rank(input.ndim, other=other)
    for name, tensor in ("input", input), ("other", other):
        if tensor.shape[geometry.axis(dim, input.ndim)] != 3:
            raise checks.bad_shape(name, tensor, f"have length 3 on axis {dim}")
    return Spec(geometry.broadcast_shapes(input=input.shape, other=other.shape), input.dtype)


def plan_cross(p: Builder, input: Ref, other: Ref, dim: int, output: Ref) -> None:
    a, b, c = ([x.narrow(dim, k, 1) for k in range(3)] for x in (input, other, output))
    parts = {f"{name}{k}": x[k] for name, x in (("a", a), ("b", b)) for k in range(3)}
    elementwise(p, "a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0", c, **parts)


def cross_gradient(
    ops: Ops, needs: set[str], grad: Value, input: Value, other: Value, dim: int
) -> dict[str, Value]:
    if input.shape != other.shape:  # no share is rounded before the sum
        grad = grad.to(grad.dtype.wide)
    found = {}
    if "input" in needs:
        found["input"] = ops.linalg_cross(other.conj().to(grad.dtype), grad, dim=dim)
    if "other" in needs:
        found["other"] = ops.linalg_cross(grad, input.conj().to(grad.dtype), dim=dim)
    return found


def cross(ops: Ops, input: Value, other: Value, dim: int | None) -> Any:
    if dim is None and 3 not in input.shape:
        raise checks.bad_shape("input", input, "have an axis of length 3")
    return ops.linalg_cross(input, other, dim=input.shape.index(3) if dim is None else dim)
