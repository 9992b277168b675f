"""Sums of products, a @ b.T + a' @ b'.T and so on: one kernel where that pays, else one each."""

from collections.abc import Sequence
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import float32
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.ir.loops import Loop
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.product.dense import Product, dense_product, is_worthwhile
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop

# A left operand (rows, depth), and a right one (columns, depth) for each sum.
Term = tuple[Ref, Sequence[Ref]]


def _in_one_kernel(p: Builder, terms: Sequence[Term], loop: Loop) -> bool:
    product = Product(*terms[0], loop, terms[1:])
    if pays := all(a.size for a, _ in terms) and is_worthwhile(p, product):
        dense_product(p, product)
    return pays


def _in_turn(
    p: Builder,
    output: Ref,
    terms: Sequence[Term],
    number: int,
    bias: Ref | None,
    addend: Ref | None,
) -> None:
    """The last first, so that a small correction is rounded before the large term joins it."""
    for a, b in reversed(terms):
        if addend:
            p.ops.linear_residual(a, b[number], bias, addend, out=output)
        else:
            p.ops.linear(a, b[number], bias, out=output)
        bias, addend = None, output


def sum_of_products(
    p: Builder, output: Ref, terms: Sequence[Term], bias: Ref | None, addend: Ref | None
) -> None:
    """A matrix: the one sum of the terms, plus a row `bias` and an `addend`."""
    if not terms:
        Epilogue(bias=bias, addend=addend).apply(p, output, 0.0)
    elif len(terms) == 1 or not _in_one_kernel(
        p, terms, Epilogue(bias=bias, addend=addend).loop(output, float32)
    ):
        _in_turn(p, output, terms, 0, bias, addend)


def map_products(
    p: Builder,
    formula: str,
    outputs: Sequence[Ref | None],
    terms: Sequence[Term],
    sums: dict[str, Ref | None],
    **values: Any,
) -> None:
    """outputs = formula(sums, values), for matrices. `sums` names each sum, and may give a place to
    keep it."""
    first, kept = next(filter(None, outputs)), [*sums.values()]
    if first.dtype.itemsize == 2 and first.size:
        named = {name: Sums(float32, number) for number, name in enumerate(sums)}
        loop = epilogue_loop(
            ", ".join([formula, *sums]), [*outputs, *kept], float32, **named, **values
        )
        if _in_one_kernel(p, terms, loop):
            return
    for number, name in enumerate(sums):
        values[name] = kept[number] or (p.empty(first.shape, first.dtype) if number else first)
        _in_turn(p, values[name], terms, number, None, None)
    elementwise(p, formula, outputs, first.dtype.wide, **values)
