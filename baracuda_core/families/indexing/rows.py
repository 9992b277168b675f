"""take_rows and put_rows, which leave out a row number that is out of range. Gradients use them.

With `reported`, such a number is a bad index unless it is -1, as in a Lookup.
"""

from math import prod

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Sku
from baracuda_core.families.indexing.combining import ASSIGN, SUM
from baracuda_core.families.indexing.gathering import gather
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.families.indexing.scattering import scatter


def infer_take(table: Spec, rows: Spec) -> Spec:
    return Spec((*rows.shape, *table.shape[1:]), table.dtype)


def plan_take(p: Builder, table: Ref, rows: Ref, reported: bool, output: Ref) -> None:
    flat = output.view((rows.size, *table.shape[1:]))
    gather(p, flat, table, Lookup.of_slices(rows, 0, table.ndim, None, reported=reported))


def infer_put(table: Spec) -> Spec:
    return Spec(table.shape, table.dtype)


def plan_put(
    p: Builder,
    sku: Sku,
    table: Ref,
    rows: Ref,
    source: Ref,
    accumulate: bool,
    reported: bool,
    output: Ref,
) -> None:
    columns = prod(table.shape[1:])
    scatter(
        p,
        output.view((table.shape[0], columns)),
        table.reshape(table.shape[0], columns),
        source.reshape(rows.size, columns),
        Lookup.of_slices(rows, 0, 2, None, reported=reported),
        SUM if accumulate else ASSIGN,
        sku.entry.deterministic,
    )
