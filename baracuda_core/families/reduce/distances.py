"""cdist and pdist. Differences are taken before they are squared, so near points lose no digits."""

from math import inf
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import number
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import geometry
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.reduce.rows import norm_order
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.ir.reducers import AMAX, SUM
from baracuda_core.schedules.formulas import elementwise, functions, reduce

_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)
_TILE = 64
_THREADS = 256
_MIN_TILED_ROWS = 16


def infer(x1: Spec, x2: Spec, compute_mode: str, arguments: dict[str, Any]) -> Spec:
    checks.at_least(0, p=arguments["p"])
    checks.one_of(_MODES, compute_mode=compute_mode)
    checks.min_rank(2, x1=x1, x2=x2)
    if x1.shape[-1] != x2.shape[-1]:
        raise checks.bad_shape("x2", x2, f"hold rows of one length with 'x1', {x1.shape}")
    checks.dtype(x1.dtype, x2=x2)
    batch = geometry.broadcast_shapes(x1=x1.shape[:-2], x2=x2.shape[:-2])
    return Spec((*batch, x1.shape[-2], x2.shape[-2]), x1.dtype)


def plan(p: Builder, x1: Ref, x2: Ref, arguments: dict[str, Any], output: Ref) -> None:
    order = arguments["p"]
    special = repr(known) if type(known := norm_order(order)) is str else "p"
    term, finish = f"norm_term(x, {special})", f"norm_root(total, {special})"
    reducer = AMAX if order == inf else SUM
    if not x1.shape[-1]:
        p.clear(output)
        return
    if p.on_host or min(output.shape[-2:]) < _MIN_TILED_ROWS:
        values: dict[str, Any] = {"a": x1.unsqueeze(-2), "b": x2.unsqueeze(-3), "p": order}
        reduce(p, reducer, f"x = a - b; {term}", [-1], output, finish, **values)
        return
    *batch, rows, columns = output.shape
    wide, length = output.dtype.wide, x1.shape[-1]
    a, b = (p.dense(x.broadcast_to((*batch, *x.shape[-2:]))) for x in (x1, x2))
    prelude = functions(wide, apply=("x p", term), finish=("total p", finish))
    name = f"distances<Formula, {reducer.ctype}<{wide.ctype}>, {output.dtype.ctype}>"
    tiles = ceil_div(columns, _TILE), ceil_div(rows, _TILE), output.size // (rows * columns)
    p.launch(
        Kernel("reduce/distances.cu", name, prelude),
        tiles[0] * tiles[1] * tiles[2],
        _THREADS,
        layout.shape_argument("i32", tiles),
        *(a, b, output, rows, columns, length, number(order, wide)),
    )


def _pulled(ops: Ops, grad: Value, x1: Value, x2: Value, distances: Value, order: float) -> Any:
    """The gradient for x1, before a broadcast is undone."""
    points = {"a": x1.unsqueeze(-2), "b": x2.unsqueeze(-3), "p": norm_order(order)}
    pairs = {"g": grad.unsqueeze(-1), "y": distances.unsqueeze(-1)}
    formula = "sum(g * norm_slope(a - b, y, p))"
    return ops.along(formula, [-2], x1.dtype, **points, **pairs).squeeze(-2)


def gradient(
    ops: Ops, needs: frozenset[str], grad: Value, x1: Value, x2: Value, output: Value, p: float
) -> dict[str, Value]:
    sides = {"x1": (grad, x1, x2, output), "x2": (grad.mT, x2, x1, output.mT)}
    return {name: _pulled(ops, *sides[name], p) for name in sides if name in needs}


def infer_pairs(input: Spec, arguments: dict[str, Any]) -> Spec:
    checks.at_least(0, p=arguments["p"])
    checks.rank(2, input=input)
    return Spec((input.shape[0] * (input.shape[0] - 1) // 2,), input.dtype)


# Pair (i, j) of n rows, with i < j, has the place i * n - (i + 1) * (i + 2) / 2 + j.


def plan_pairs(p: Builder, input: Ref, arguments: dict[str, Any], output: Ref) -> None:
    square = p.ops.cdist(input, input, arguments["p"])
    formula = (
        "i = floor(n - 0.5 - sqrt((n - 0.5) * (n - 0.5) - 2 * place - 1));"
        "square[place + (i + 1) * (i + 2) / 2]"
    )
    table = Table(square.reshape(square.size), 0, p.bad_index("input"))
    rows = Exact(float(input.shape[0]))  # a float64, whose square roots tell the rows apart
    elementwise(p, formula, output, square=table, place=Position(output.shape), n=rows)


def pairs_gradient(ops: Ops, grad: Value, input: Value, output: Value, p: float) -> Any:
    grad, output = (ops.pdist_square(value, input.shape[0]) for value in (grad, output))
    return _pulled(ops, grad, input, input, output, p)


def infer_square(input: Spec, rows: int) -> Spec:
    return Spec((rows, rows), input.dtype)


def plan_square(p: Builder, input: Ref, rows: int, output: Ref) -> None:
    formula = (
        "i = minimum(row, column); j = maximum(row, column);"
        "0 if i == j else pairs[((i * (2 * n - i - 3)) >> 1) + j - 1]"
    )
    row, column = (Position(output.shape, axis) for axis in range(2))
    pairs = Table(input, 0, p.bad_index("input"))
    elementwise(p, formula, output, pairs=pairs, row=row, column=column, n=Exact(rows))
