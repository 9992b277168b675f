"""embedding and its backward pass."""

from math import inf

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentTypeError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.indexing.combining import SUM
from baracuda_core.families.indexing.gathering import gather
from baracuda_core.families.indexing.lookup import Lookup, widened
from baracuda_core.families.indexing.runs import Runs, reduce_runs
from baracuda_core.families.indexing.scattering import scatter
from baracuda_core.ir import reducers
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise, reduce


def infer(
    input: Spec, weight: Spec, padding_idx: int | None, max_norm: float | None, sparse: bool
) -> Spec:
    checks.subscripts(input=input)
    require(weight.ndim == 2, "'weight' must be a matrix with a row for each index")
    require(not sparse, "'sparse' gradients are not offered; leave it False")
    if max_norm is not None and not weight.dtype.inexact:
        raise ArgumentTypeError(f"'weight' is {weight.dtype}; 'max_norm' needs floating point")
    if padding_idx is not None:
        geometry.axis(padding_idx, weight.shape[0], "padding_idx")
    return Spec((*input.shape, weight.shape[1]), weight.dtype)


def padding_row(weight: Spec, padding_idx: int | None) -> int:
    """-1 if there is none."""
    return -1 if padding_idx is None else padding_idx % weight.shape[0]


def norm_factors(p: Builder, indices: Ref, weight: Ref, max_norm: float, power: float) -> Ref:
    """For each index, what brings its row's norm down to `max_norm`."""
    reducer, term, norm = {
        0: (reducers.SUM, "cast(w[i] != 0)", "total"),
        1: (reducers.SUM, "abs(w[i])", "total"),
        2: (reducers.SUM, "x = w[i]; x * x", "sqrt(total)"),
        inf: (reducers.MAX, "abs(w[i])", "value"),
        -inf: (reducers.MIN, "abs(w[i])", "value"),
    }.get(power, (reducers.SUM, "abs(w[i]) ** power", "total ** (1 / power)"))
    factors = p.empty((indices.size,), weight.dtype.wide)
    reduce(
        p,
        reducer,
        term,
        [1],
        factors,
        finish=f"norm = {norm}; limit / (norm + 1e-7) if norm > limit else cast(1)",
        compute=weight.dtype.wide,
        w=Table(weight, 0, p.bad_index("input")),
        i=Exact(indices.reshape(indices.size, 1)),
        power=power,
        limit=max_norm,
    )
    return factors


def plan(
    p: Builder, input: Ref, weight: Ref, max_norm: float | None, norm_type: float, output: Ref
) -> None:
    rows = output.view((input.size, weight.shape[1]))
    gather(p, rows, weight, Lookup.of_slices(input, 0, 2, p.bad_index("input")))
    if max_norm is not None:
        factors = norm_factors(p, input, weight, max_norm, norm_type)
        elementwise(p, "x * factor", rows, x=rows, factor=factors.unsqueeze(1))


def gradient(
    ops: Ops,
    grad: Value,
    input: Value,
    weight_spec: Spec,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
) -> dict[str, Value]:
    rows, skipped = weight_spec.shape[0], padding_row(weight_spec, padding_idx)
    return {"weight": ops.embedding_backward(grad, input, rows, skipped, scale_grad_by_freq)}


def infer_backward(grad: Spec, rows: int) -> Spec:
    return Spec((rows, grad.shape[-1]), grad.dtype)


def plan_backward(
    p: Builder, sku: Sku, grad: Ref, indices: Ref, skipped: int, by_frequency: bool, output: Ref
) -> None:
    grad, keys = grad.reshape(indices.size, output.shape[1]), indices.reshape(indices.size)
    keys = widened(keys) if skipped >= 0 or by_frequency else keys
    if skipped >= 0:
        keys = p.ops.map("cast(-1) if i == skipped else i", keys.dtype, i=keys, skipped=skipped)
    if by_frequency:
        runs = Runs.of_unsorted(p, keys, output.shape[0])
        reduce_runs(p, output, grad, runs, SUM, counts=runs.lengths(p))
    else:
        lookup = Lookup.of_slices(keys, 0, 2, None, reported=True)
        scatter(p, output, 0, grad, lookup, SUM, sku.entry.deterministic)
