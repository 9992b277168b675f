"""Repetition, frequency and presence penalties."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.combining import SUM
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.families.indexing.scattering import scatter
from baracuda_core.families.sampling.batch import batch_of, by_row, check_per_row, flat_rows
from baracuda_core.schedules.formulas import elementwise

_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
_PADDED = "maximum(i, 0), count if i >= 0 else 0"
_FORMULA = """
y = x if repetition is None else x / repetition if x > 0 else x * repetition
y = y if frequency is None else y - frequency * count
y = y if presence is None else y - presence
y if count > 0 else x if count <= 0 else nan
"""


def check(arguments: dict[str, Any]) -> None:
    logits, counts, ids = (arguments[name] for name in ("logits", "counts", "ids"))
    batch = batch_of("logits", logits)
    check_per_row(batch, {name: arguments[name] for name in _PENALTIES})
    if counts is None:
        for name in ("ids", *_PENALTIES):
            require(arguments[name] is None, f"'{name}' needs 'counts'")
        return
    checks.kind("int", "uint", "bool", counts=counts)
    if ids:
        checks.subscripts(ids=ids)
    checks.shape((*batch, "ids"), ids=ids)
    checks.shape((ids or logits).shape, counts=counts)


def infer(logits: Spec, arguments: dict[str, Any]) -> Spec:
    check(arguments)
    return Spec(logits.shape, logits.dtype)


def plan(p: Builder, arguments: dict[str, Any], output: Ref) -> None:
    logits, counts = flat_rows(arguments["logits"]), flat_rows(arguments["counts"])
    if ids := arguments["ids"]:
        places, amounts = p.empty(counts.shape, dtypes.int64), p.empty(counts.shape, dtypes.float32)
        elementwise(p, _PADDED, [places, amounts], dtypes.int64, i=flat_rows(ids), count=counts)
        counts = p.empty(logits.shape, dtypes.float32)  # so that a bad id leaves NaN
        scatter(p, counts, 0, amounts, Lookup(places, 1, p.bad_index("ids")), SUM, False)
    factors = {name.partition("_")[0]: by_row(arguments[name], 1) for name in _PENALTIES}
    elementwise(p, _FORMULA, flat_rows(output), dtypes.float32, x=logits, count=counts, **factors)


def composite(
    ops: Ops, logits: Value, counts: Value, ids: Value | None, arguments: dict[str, Any]
) -> Any:
    if ids:
        places, amounts = ops.map(_PADDED, [dtypes.int64, dtypes.float32], i=ids, count=counts)
        counts = ops.scatter_add(filled(ops, logits, 0, dtypes.float32), -1, places, amounts)
    given = {name.partition("_")[0]: arguments[name] for name in _PENALTIES}
    factors = {n: x.unsqueeze(-1) if isinstance(x, Value) else x for n, x in given.items()}
    return ops.map(_FORMULA, logits.dtype, x=logits, count=counts, **factors)
