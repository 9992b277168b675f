"""The scatter skeleton, on either backend."""

from typing import Any

import numpy as np

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.families.indexing.combining import (
    ASSIGN,
    MAX,
    MIN,
    PRODUCT,
    SUM,
    Combine,
    scale_argument,
    total_dtype,
)
from baracuda_core.families.indexing.lookup import THREADS, Lookup, walk
from baracuda_core.families.map import elementwise
from baracuda_core.formula.functions import Array, cast
from baracuda_core.spec import VECTOR_BYTES, Number

_UNROLL = 4


def scatter(
    p: Builder,
    output: Ref,
    initial: Ref | float,
    source: Ref,
    lookup: Lookup,
    combine: Combine,
    deterministic: bool,
    scale: Ref | Number | None = None,
) -> None:
    """output = initial, with scale * source combined into the places that `lookup` gives.

    `output` is row-major, and may be `initial` itself. Narrow dtypes are rounded once.
    """
    if not source.size:
        start_from(p, output, initial)
    elif p.on_host:
        _on_host(p, output, initial, source, lookup, combine, scale)
    elif deterministic and combine.depends_on_order(source.dtype):
        raise Refused("it is not deterministic")
    elif combine is PRODUCT and source.dtype.itemsize > 8:
        raise Refused("no atomic is that wide")
    else:
        _atomically(p, output, initial, source, lookup, combine, scale)


def start_from(p: Builder, output: Ref, initial: Ref | float) -> None:
    if not isinstance(initial, Ref):
        elementwise(p, "value", output, value=initial)
    elif not output.coincides(initial):
        p.copy(output, initial)


def _on_host(
    p: Builder,
    output: Ref,
    initial: Ref | float,
    source: Ref,
    lookup: Lookup,
    combine: Combine,
    scale: Ref | Number | None,
) -> None:
    total = output.dtype if combine is ASSIGN else total_dtype(output.dtype)

    def run(result: Array, initial: Any, source: Array, index: Array, scale: Any) -> None:
        paired, partners = lookup.on_host(index, source.shape, result.shape[lookup.dim])
        totals = np.array(np.broadcast_to(cast(initial, total), result.shape))
        values = cast(source[paired], total)
        with np.errstate(all="ignore"):
            if combine.ufunc is None:
                totals[partners] = values
            else:
                scaled = values if scale is None else values * cast(scale, total)
                combine.ufunc.at(totals, partners, scaled)
            result[...] = cast(totals, output.dtype)

    p.host(run, output, initial, source, lookup.indices, scale)


def _atomically(
    p: Builder,
    output: Ref,
    initial: Ref | float,
    source: Ref,
    lookup: Lookup,
    combine: Combine,
    scale: Ref | Number | None,
) -> None:
    total = output.dtype if combine is ASSIGN else total_dtype(output.dtype)
    totals = output if total is output.dtype else p.empty(output.shape, total)
    if combine in (MAX, MIN) and total.inexact and isinstance(initial, Ref):
        sign = "1.0" if combine is MAX else "-1.0"  # the NaN that Extreme::into never replaces
        elementwise(p, f"copysign(x, {sign}) if isnan(x) else x", totals, x=initial)
    else:
        start_from(p, totals, initial)

    # Scalar atomics coalesce only if neighbouring threads take neighbouring elements.
    vector_atomics = combine is SUM and total.real is dtypes.float32 and p.gpu.capability >= 90
    widest = VECTOR_BYTES // total.itemsize if combine is ASSIGN or vector_atomics else 1
    packs = walk(p, lookup, totals, source, widest)
    types = f"{source.dtype.ctype}, {total.ctype}, {packs.width}"
    if combine is ASSIGN:  # moving bits lets all dtypes share a few kernels
        unit = packs.width * total.itemsize
        word = dtypes.UINT_OF_SIZE[min(unit, 4)]
        types = f"{word.ctype}, {word.ctype}, {unit // word.itemsize}"
    scale_type, factor = scale_argument(p, scale, total)
    name = f"scatter<{combine.ctype}, {types}, {_UNROLL}, {scale_type}, {packs.ctype}>"
    p.launch(
        Kernel("indexing/scatter.cu", name),
        packs.blocks(_UNROLL),
        THREADS,
        *(packs.argument, totals, source, factor),
    )
    if totals is not output:
        p.copy(output, totals)
