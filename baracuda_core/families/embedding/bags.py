"""embedding_bag and its backward pass. A bag is a run of rows, and so is a row's gradient."""

from collections.abc import Collection
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.embedding import lookup
from baracuda_core.families.indexing.combining import MAX, SUM
from baracuda_core.families.indexing.constants import constant
from baracuda_core.families.indexing.runs import Runs, reduce_runs
from baracuda_core.ir import reducers
from baracuda_core.ir.operands import Alarm, Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise, reduce

# Offset b of the n that are given; the end of the input follows them.
_START = """
start = o[b] if b < n else length
before = o[b - 1] if b > 0 else cast(0)
start if before <= start <= length and (b > 0 or start == 0) else alarm[start] - 1
"""


def infer(
    input: Spec,
    weight: Spec,
    offsets: Spec | None,
    max_norm: float | None,
    scale_grad_by_freq: bool,
    mode: str,
    sparse: bool,
    per_sample_weights: Spec | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Spec:
    lookup.infer(input, weight, padding_idx, max_norm, sparse)
    require(mode in ("sum", "mean", "max"), f"'mode' is {mode!r}; use 'sum', 'mean' or 'max'")
    require(mode != "max" or not scale_grad_by_freq, "'scale_grad_by_freq' is not for mode 'max'")
    if per_sample_weights is not None:
        require(mode == "sum", "'per_sample_weights' needs mode 'sum'")
        require(per_sample_weights.shape == input.shape, "'per_sample_weights' needs input's shape")
        checks.dtype(weight.dtype, per_sample_weights=per_sample_weights)
    if offsets is None:
        require(input.ndim == 2, "'input' must be a matrix of bags, or a vector with 'offsets'")
        return Spec((input.shape[0], weight.shape[1]), weight.dtype)
    checks.subscripts(offsets=offsets)
    require(input.ndim == offsets.ndim == 1, "'offsets' must be a vector, and 'input' then one too")
    require(offsets.size != 0 or not include_last_offset, "'offsets' lacks the last offset")
    return Spec((offsets.size - include_last_offset, weight.shape[1]), weight.dtype)


def _bags(
    p: Builder, count: int, input: Ref, weight: Ref, offsets: Ref | None, padding: int
) -> Runs:
    starts, rows = (p.empty((size,), dtypes.int64) for size in (count + 1, input.size))
    bag = Position(starts.shape, 0)
    if offsets is None:
        elementwise(p, "b * size", starts, dtypes.int64, b=bag, size=input.shape[1])
    elif not offsets.size:
        p.clear(starts)
    else:
        message = "'offsets' holds {}; they must rise from 0, to the length of 'input' at most"
        fault = p.fault(message, ArgumentValueError)
        given = Table(offsets, 0, fault, dtypes.int64)
        sizes: dict[str, Any] = {"n": offsets.size, "length": input.size}
        elementwise(p, _START, starts, dtypes.int64, b=bag, o=given, alarm=Alarm(fault), **sizes)
    elementwise(
        p,
        "(cast(-1) if i == padding else i) if 0 <= i < n else alarm[i] + n",
        rows,
        dtypes.int64,
        i=input.reshape(input.size),
        n=weight.shape[0],
        padding=padding,
        alarm=Alarm(p.bad_index("input")),
    )
    return Runs(starts, input.size, rows, marks="kInRun")


def _sizes(p: Builder, bags: Runs, weight: Ref, padding: int) -> Ref:
    """Without the padding."""
    if padding < 0:
        return bags.lengths(p)
    sizes = p.empty((bags.starts.size - 1, 1), dtypes.int64)
    reduce_runs(p, sizes, constant(p, (weight.shape[0], 1), 1, sizes.dtype), bags, SUM)
    return sizes.view((sizes.size,))


def _product(p: Builder, a: Ref | None, b: Ref | None) -> Ref | None:
    if a is None or b is None:
        return a or b
    product: Ref = p.ops.map("a * b", a.dtype.wide, a=a, b=b)
    return product


def _norm_factors(p: Builder, arguments: dict[str, Any]) -> Ref | None:
    input, weight, limit = (arguments[name] for name in ("input", "weight", "max_norm"))
    if limit is None:
        return None
    return lookup.norm_factors(p, input, weight, limit, arguments["norm_type"])


def plan(
    p: Builder,
    arguments: dict[str, Any],
    input: Ref,
    weight: Ref,
    offsets: Ref | None,
    mode: str,
    per_sample_weights: Ref | None,
    padding_idx: int | None,
    output: Ref,
) -> None:
    padding = lookup.padding_row(weight, padding_idx)
    bags = _bags(p, output.shape[0], input, weight, offsets, padding)
    given = per_sample_weights and per_sample_weights.reshape(input.size)
    weighted = bags._replace(weights=_product(p, _norm_factors(p, arguments), given))
    sizes = None if mode == "sum" else _sizes(p, bags, weight, padding)
    reduce_runs(p, output, weight, weighted, MAX if mode == "max" else SUM, counts=sizes)


def gradient(
    ops: Ops, needs: Collection[str], arguments: dict[str, Any], grad: Value
) -> dict[str, Value | None]:
    kept = {k: v for k, v in arguments.items() if k not in ("sparse", "include_last_offset")}
    names = [name for name in ("weight", "per_sample_weights") if name in needs]
    return {name: ops.embedding_bag_backward(grad, **kept, of=name) for name in names}


def infer_backward(arguments: dict[str, Any], of: str) -> Spec:
    return Spec(arguments[of].shape, arguments[of].dtype)


def plan_backward(
    p: Builder,
    arguments: dict[str, Any],
    grad: Ref,
    input: Ref,
    weight: Ref,
    offsets: Ref | None,
    scale_grad_by_freq: bool,
    mode: str,
    per_sample_weights: Ref | None,
    padding_idx: int | None,
    of: str,
    output: Ref,
) -> None:
    if not grad.size or not input.size:
        p.clear(output)
        return
    ops, wide, padding = p.ops, grad.dtype.wide, lookup.padding_row(weight, padding_idx)
    bags = _bags(p, grad.shape[0], input, weight, offsets, padding)
    # Position k is in the last bag that starts before k + 1. Past the last offset it is in none.
    below = Runs.of_sorted(p, bags.starts, input.size).starts
    owners = ops.map("n - 1", dtypes.int64, n=below.narrow(0, 1, input.size))
    if of == "per_sample_weights":
        _plan_dots(p, output, grad, weight, bags, owners, _norm_factors(p, arguments))
        return
    if mode == "max":
        _plan_winners(p, output, grad, weight, bags, owners, _norm_factors(p, arguments))
        return
    assert bags.rows
    uses = Runs.of_unsorted(p, bags.rows, weight.shape[0])
    users, weights = ops.take_rows(owners, uses.rows), None
    if per_sample_weights is not None:
        weights = ops.take_rows(per_sample_weights.reshape(input.size), uses.rows)
    elif mode == "mean":
        sizes = ops.take_rows(_sizes(p, bags, weight, padding), users)
        weights = p.empty(sizes.shape, wide)
        elementwise(p, "1 / n", weights, wide, n=sizes)
    counts = uses.lengths(p) if scale_grad_by_freq else None
    reduce_runs(p, output, grad, uses._replace(rows=users, weights=weights), SUM, counts=counts)


def _plan_dots(
    p: Builder, output: Ref, grad: Ref, weight: Ref, bags: Runs, owners: Ref, factors: Ref | None
) -> None:
    """Each position's row, times its bag's gradient."""
    assert bags.rows
    fault = p.bad_index("input")
    reduce(
        p,
        reducers.SUM,
        "x = nan if i == n else w[i] * g[b] if i >= 0 and 0 <= b < bags else cast(0); "
        "x if f is None else x * f",
        [1],
        output,
        compute=grad.dtype.wide,
        w=Table(weight, 0, fault),
        g=Table(grad, 0, fault),
        i=Exact(bags.rows.unsqueeze(1)),
        b=Exact(owners.unsqueeze(1)),
        n=Exact(weight.shape[0]),
        bags=Exact(grad.shape[0]),
        f=factors and factors.unsqueeze(1),
    )


def _plan_winners(
    p: Builder, output: Ref, grad: Ref, weight: Ref, bags: Runs, owners: Ref, factors: Ref | None
) -> None:
    """Each element of the gradient goes to the first row that holds its bag's maximum."""
    assert bags.rows
    ops, fault, wide = p.ops, p.bad_index("input"), grad.dtype.wide
    peaks = p.empty(grad.shape, wide)
    reduce_runs(p, peaks, weight, bags._replace(weights=factors), MAX)
    # Counted from the end, the first is the greatest.
    places = p.empty((bags.length, grad.shape[1]), dtypes.int64)
    elementwise(
        p,
        """
live = 0 <= i < n and 0 <= b < bags
x = (w[i] if f is None else w[i] * f) if live else cast(0)
peak = peaks[b] if live else cast(0)
length - k if live and (x == peak or isnan(x)) else length * 0
""",
        places,
        wide,
        w=Table(weight, 0, fault),
        peaks=Table(peaks, 0, fault),
        i=Exact(bags.rows.unsqueeze(1)),
        b=Exact(owners.unsqueeze(1)),
        f=factors and factors.unsqueeze(1),
        k=Position(places.shape, 0),
        n=Exact(weight.shape[0]),
        bags=Exact(grad.shape[0]),
        length=Exact(bags.length),
    )
    first, winners = (p.empty(grad.shape, dtypes.int64) for _ in range(2))
    reduce_runs(p, first, places, bags._replace(rows=None), MAX)
    elementwise(
        p,
        "rows[length - k] * width + column if k > 0 else cast(-1)",
        winners,
        dtypes.int64,
        rows=Table(bags.rows.unsqueeze(1), 0, fault),
        k=first,
        length=bags.length,
        width=grad.shape[1],
        column=Position(grad.shape, 1),
    )
    zeros = constant(p, (output.size,), 0, output.dtype)
    ops.put_rows(zeros, winners, grad, True, out=output.view(zeros.shape))
