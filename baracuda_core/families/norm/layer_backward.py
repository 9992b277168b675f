"""The backward pass of the norms over the last axes. norm_backward.cu has the formulas."""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.norm.layer import per_row
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.rows import RowLayout, as_rows, matrix, row_kernel, row_layout

_REGISTERS_PER_SM = 65536
_SPARE_REGISTERS = 32  # a thread, for addresses, weights and temporaries
_RAGGED_REGISTERS = 16  # for the loose elements, and weights that come one at a time
STANDARDIZED = "h = conj((x if m is None else x - m) * r); g = dy if w is None else dy * conj(w)"


def eps_gradient(ops: Ops, **values: Any) -> Any:
    """From the operands of STANDARDIZED, with d rstd / d eps = -rstd^3 / 2."""
    terms = ops.map(f"{STANDARDIZED}; -0.5 * conj(r * r) * h * g", values["r"].dtype, **values)
    return ops.sum(terms)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    input: Value,
    weight: Value | None,
    rstd: Value,
    mean: Value | None = None,
    bias_spec: Spec | None = None,
    grad_sum: Value | None = None,
) -> dict[str, Value]:
    parameters = {"weight": weight, "bias": bias_spec}
    wanted = {name: spec.dtype for name, spec in parameters.items() if spec and name in needs}
    made = ops.layer_norm_backward(
        grad, grad_sum, input, weight, mean, rstd, *map(wanted.get, parameters)
    )
    found = dict(zip(("input", *wanted), made if wanted else [made]))
    if "eps" in needs:
        m, r = (value and per_row(value, input) for value in (mean, rstd))
        found["eps"] = eps_gradient(ops, dy=grad, x=input, m=m, r=r, w=weight)
    return found


def added_gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    grad_sum: Value,
    sum: Value,
    weight: Value | None,
    rstd: Value,
    mean: Value | None = None,
    bias_spec: Spec | None = None,
) -> dict[str, Value]:
    found = gradient(ops, needs, grad, sum, weight, rstd, mean, bias_spec, grad_sum)
    return {**found, "x": found["input"], "residual": found["input"]}


def infer(
    input: Spec, rstd: Spec, weight_dtype: DType | None, bias_dtype: DType | None
) -> list[Spec | None]:
    sums = [Spec(input.shape[rstd.ndim :], d) if d else None for d in (weight_dtype, bias_dtype)]
    return [Spec(input.shape, input.dtype), *sums]


def _operands(arguments: dict[str, Any]) -> dict[str, Any]:
    x = arguments["input"]
    mean, rstd = (arguments[name] and per_row(arguments[name], x) for name in ("mean", "rstd"))
    return {"dy": arguments["grad"], "x": x, "m": mean, "r": rstd, "w": arguments["weight"]}


def _sum_over_rows(p: Builder, arguments: dict[str, Any], dw: Ref | None, db: Ref | None) -> None:
    rows = range(arguments["rstd"].ndim)
    reduce(p, SUM, f"{STANDARDIZED}; dy * h", rows, [dw], **_operands(arguments))
    reduce(p, SUM, "dy", rows, [db], dy=arguments["grad"])


def plan_in_passes(
    p: Builder, input: Ref, rstd: Ref, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    values, axes = _operands(arguments), range(rstd.ndim, input.ndim)
    values["n"] = prod(input.shape[rstd.ndim :])
    along, level = p.empty_like(values["r"]), values["m"] and p.empty_like(values["r"])
    for term, mean in (("g * h", along), ("g", level)):
        reduce(p, SUM, f"{STANDARDIZED}; {term}", axes, [mean], finish="total / n", **values)
    formula = f"""{STANDARDIZED}
dx = conj(r) * ((g if level is None else g - level) - h * along)
dx if passed is None else dx + passed"""
    values.update(along=along, level=level, passed=arguments["grad_sum"])
    elementwise(p, formula, outputs[0], rstd.dtype, **values)
    _sum_over_rows(p, arguments, *outputs[1:])


def _resident_blocks(rows: RowLayout, wide: DType, kept: int, sums: int) -> int:
    """On an SM, if each thread holds `sums` accumulators a column. 0 if one block cannot."""
    registers = rows.packs * (kept * VECTOR_BYTES + sums * rows.vec * wide.itemsize) // 4
    registers += (
        _SPARE_REGISTERS * (2 if wide.itemsize == 8 else 1) + _RAGGED_REGISTERS * rows.ragged
    )
    return _REGISTERS_PER_SM // (registers * rows.block_threads) if rows.packs else 0


def plan_rows(
    p: Builder,
    input: Ref,
    weight: Ref | None,
    mean: Ref | None,
    rstd: Ref,
    arguments: dict[str, Any],
    outputs: list[Any],
) -> None:
    if not input.size:
        for ref in filter(None, outputs):
            p.clear(ref)
        return
    tensors = arguments["grad"], arguments["grad_sum"], input, outputs[0]
    dy, passed, x, dx = (ref and as_rows(p, ref, input.ndim - rstd.ndim) for ref in tensors)
    (count, columns), kept, wanted = x.shape, 2 + bool(passed), [*filter(None, outputs[1:])]
    rows = row_layout(p, x, kept)
    resident = _resident_blocks(rows, rstd.dtype, kept, len(wanted)) if wanted else 0
    groups = count
    if resident:
        # Ragged rows that are a whole pack's worth of rows apart start alike.
        unit = max(rows.rows_per_block, rows.vec if rows.ragged else 1)
        at_once = p.gpu.processors * resident // rows.blocks * rows.rows_per_block
        groups = max(min(ceil_div(count, unit), at_once // unit), 1) * unit
    partials = [
        p.empty((groups, columns), rstd.dtype) if resident and ref else None for ref in outputs[1:]
    ]
    flags = map(bool, (mean, passed, *partials))
    types = rows.ctype, x.dtype, (weight or x).dtype, *flags, resident or 1
    rows.launch(
        p,
        row_kernel("norm/norm_backward.cu", "norm_backward", *types),
        groups,
        *(count, columns, *map(matrix, (dy, passed, x, dx))),
        *(ref and p.dense(ref) for ref in (weight, mean, rstd)),
        *map(matrix, partials),
    )
    if not resident:
        _sum_over_rows(p, arguments, *outputs[1:])
    for partial, total in zip(partials, outputs[1:]):
        if partial:
            reduce(p, SUM, "x", [0], total, x=partial)
