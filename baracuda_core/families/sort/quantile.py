"""quantile and nanquantile: a sort, then a blend of two neighbouring ranks."""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.reduce.axes import reduced_shape
from baracuda_core.families.sort.ranks import as_matrix, last_ranks, sorted_rows
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise

# The ranks below and above the exact one, r, and the weight of the second.
_INTERPOLATIONS = {
    "linear": ("floor(r)", "ceil(r)", "r - floor(r)"),
    "midpoint": ("floor(r)", "ceil(r)", "0.5"),
    "lower": ("floor(r)", "floor(r)", "0.0"),
    "higher": ("ceil(r)", "ceil(r)", "0.0"),
    "nearest": ("rint(r)", "rint(r)", "0.0"),
}
_FORMULA = """
r = -1.0 if not 0 <= q <= 1 else cast(last) if isnan(x[last]) else q * cast(last)
i = {}
j = {}
w = {}
a = x[i]
b = x[j]
y = a if discrete else a + w * (b - a) if w < 0.5 else b - (b - a) * (1 - w)
y, origin[i], origin[j], w, 0.0 if isnan(x[last]) else (b - a) * cast(last)
"""
_FLOAT32_RANKS = 2**24


def infer(input: Spec, q: Any, dim: int | None, keepdim: bool, interpolation: str) -> list[Spec]:
    checks.one_of(_INTERPOLATIONS, interpolation=interpolation)
    require(input.size > 0, "'input' must not be empty")
    checks.rank(0, 1, q=q)
    checks.real(q=q)
    kept = reduced_shape(input, dim, keepdim)
    each = prod(q.shape), prod(kept)
    saved = (Spec(each, dtype) for dtype in (dtypes.int64, dtypes.int64, input.dtype, input.dtype))
    return [Spec((*q.shape, *kept), input.dtype), *saved]


def plan(
    p: Builder,
    input: Ref,
    q: Any,
    dim: int | None,
    interpolation: str,
    outputs: list[Ref | None],
    *,
    skips_nan: bool,
) -> None:
    matrix = input.reshape(1, input.size) if dim is None else as_matrix(input, dim)
    (rows, n), count = matrix.shape, prod(q.shape)
    compute = input.dtype if n <= _FLOAT32_RANKS else dtypes.float64
    fault = p.fault("'q' must lie in [0, 1]", ArgumentValueError)
    values, indices = sorted_rows(p, matrix)
    ranks = _INTERPOLATIONS[interpolation]
    elementwise(
        p,
        _FORMULA.format(*ranks),
        [ref and ref.view((count, rows, 1)) for ref in outputs],
        compute,
        x=Table(values, 1, fault, compute),
        origin=Table(indices, 1, fault),
        q=q.reshape(count, 1, 1) if isinstance(q, Ref) else q,
        last=Exact(last_ranks(p, values) if skips_nan else n - 1),
        discrete=ranks[0] == ranks[1],
    )


def gradient(
    ops: Ops,
    needs: frozenset[str],
    grad: Value,
    input_spec: Spec,
    q_spec: Any,
    dim: int | None,
    interpolation: str,
    below: Value,
    above: Value,
    weight: Value,
    slope: Value,
) -> dict[str, Value]:
    grad, found = grad.reshape(*weight.shape), {}
    if "q" in needs:
        term = "g * slope" if interpolation == "linear" else "0 * weight"
        terms = ops.map(term, grad.dtype, g=grad, slope=slope, weight=weight)
        found["q"] = ops.sum(terms, 1).reshape(*q_spec.shape)
    if "input" in needs:
        whole = dim is None or not input_spec.ndim
        axis = 0 if whole else geometry.axis(dim or 0, input_spec.ndim)
        shape = (input_spec.size,) if whole else input_spec.shape
        total = ops.full((shape[axis], weight.shape[1]), 0, dtype=grad.dtype, device=grad.device)
        shares = ops.map("g * (1 - w), g * w", [grad.dtype] * 2, g=grad, w=weight)
        for origins, share in zip((below, above), shares):
            total = ops.scatter_add(total, 0, origins, share)
        total = total.reshape(shape[axis], *geometry.replaced(shape, axis)).movedim(0, axis)
        found["input"] = total.reshape(*input_spec.shape)
    return found
