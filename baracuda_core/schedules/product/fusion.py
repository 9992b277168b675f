"""Joins products with the pointwise kernels that read them, once a graph is partitioned.

A product waits until its first reader's step, and that reader becomes its epilogue. The reader may
take all of a product, two that share their left operand, or two sets of one product's columns, such
as its halves or its even and odd ones.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.ir import nodes
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Input, Operand
from baracuda_core.ir.partition import Opaque, reads
from baracuda_core.schedules.map import is_pointwise
from baracuda_core.schedules.product.dense import Product, dense_product, is_worthwhile
from baracuda_core.schedules.product.epilogue import Sums

Place = Callable[[Ref], Ref]


class ProductCall(Opaque):
    """A call that is one `product`, which fills a buffer."""

    def __init__(self, call: Opaque, product: Product) -> None:
        super().__init__(call.reads, call.writes, call.plan)
        self.product = product


class _Columns(NamedTuple):
    """Those of a product that operand `number` of a loop reads."""

    number: int
    product: Product
    first: int
    step: int


def with_epilogues(
    p: Builder, steps: Sequence[Loop | Opaque], is_result: Callable[[Ref], bool], stored: Place
) -> list[Loop | Opaque]:
    """`stored` gives a buffer the dtype that its memory will have."""
    last_read = {ref.slot: i for i, step in enumerate(steps) for ref in reads(step) if ref}
    made: list[Loop | Opaque | None] = [*steps]
    unread: dict[int, tuple[int, Product]] = {}  # by the slot that each fills
    for i, step in enumerate(steps):
        slots = dict.fromkeys(ref.slot for ref in reads(step) if ref and ref.slot in unread)
        ready = {slot: unread.pop(slot) for slot in slots}
        if isinstance(step, ProductCall):
            unread[step.writes[0].slot] = i, step.product
        if not (isinstance(step, Loop) and is_pointwise(step)):
            continue
        for chosen in [[*ready]] * (len(ready) == 2) + [[slot] for slot in ready]:
            products = [ready[slot][1] for slot in chosen]
            outputs = (product.epilogue.targets[0] for product in products)
            kept = {ref.slot for ref in outputs if is_result(ref) or last_read[ref.slot] > i}
            joined = next(_joined(step, products, kept), None)
            if joined and is_worthwhile(p, joined.placed(stored)):
                used = [joined.a, *joined.b, *joined.inputs]
                plan = partial(_plan, p, joined, step.label)
                made[i] = Opaque(used, joined.epilogue.targets, plan)
                for slot in chosen:
                    made[ready[slot][0]] = None
                break
    return [step for step in made if step is not None]


def _plan(p: Builder, product: Product, label: str, place: Place) -> None:
    p.label = label
    dense_product(p, product.placed(place))


def _joined(loop: Loop, products: Sequence[Product], kept: set[int]) -> Iterator[Product]:
    """A tall product is also tried as a batch, for an operand that differs along the first axis."""
    groups, rows, _, _ = products[0].sizes
    height = groups * rows
    for count in dict.fromkeys([groups, loop.shape[0]] if groups == 1 and loop.shape else [groups]):
        if height % count or prod(loop.shape) % height:
            continue
        stacked = [*filter(None, (_regrouped(each, count, height // count) for each in products))]
        viewed = _reshaped(loop, (count, height // count, prod(loop.shape) // height))
        if viewed and len(stacked) == len(products):
            parts = _columns_read(viewed, stacked, kept)
            if parts and len(parts) <= 2 and len({_view_of(x.product.a) for x in parts}) == 1:
                yield _composed(viewed, parts, kept)


def _view_of(ref: Ref) -> tuple[object, ...]:
    return ref.slot, ref.offset, ref.shape, ref.strides


def _regrouped(product: Product, groups: int, rows: int) -> Product | None:
    a, (b,), epilogue, _ = product
    if groups == a.shape[0] and rows == a.shape[1]:
        return product
    if a.shape[:2] != (1, groups * rows):
        return None
    loop = _reshaped(epilogue, (groups, rows, b.shape[1]))
    return loop and Product(a.reshape(groups, rows, a.shape[2]), [b], loop)


def _reshaped(loop: Loop, shape: Shape) -> Loop | None:
    def strides(each: Operand | Ref) -> Shape | None:
        return geometry.reshaped_strides(loop.shape, loop.strides(each), shape)

    if not all(map(strides, loop.operands)) or not all(map(strides, loop.targets)):
        return None
    return _laid_out(loop, shape, lambda each: (strides(each) or (), 0))


def _laid_out(
    loop: Loop, shape: Shape, layout: Callable[[Operand | Ref], tuple[Shape, int]]
) -> Loop:
    """`layout` gives new strides, and an offset in elements, which only tensors may have."""

    def viewed(ref: Ref) -> Ref:
        strides, offset = layout(ref)
        return ref.view(shape, strides, offset * ref.dtype.itemsize)

    operands = [
        Input(viewed(x.ref), x.dtype) if type(x) is Input else x.laid_out(shape, layout(x)[0])
        for x in loop.operands
    ]
    return Loop(shape, (), operands, [*map(viewed, loop.targets)], loop.results)


def _columns_read(loop: Loop, products: Sequence[Product], kept: set[int]) -> list[_Columns] | None:
    """None unless each position of the loop reads its own row, and all that is `kept` is read."""
    found, width = [], loop.shape[2]
    for product in products:
        (output,), own = product.epilogue.targets, []
        for number, operand in enumerate(loop.operands):
            if not operand.ref or operand.ref.slot != output.slot:
                continue
            *outer, step = loop.strides(operand)
            first = (operand.ref.offset - output.offset) // output.dtype.itemsize
            if (
                type(operand) is not Input
                or operand.ref.dtype is not output.dtype
                or any(n > 1 and a != b for n, a, b in zip(loop.shape, outer, output.strides))
                or not (output.is_contiguous and step > 0)
                or not 0 <= first < output.shape[2] - (width - 1) * step
            ):
                return None
            own.append(_Columns(number, product, first, step))
        read = (n for part in own for n in range(part.first, output.shape[2], part.step)[:width])
        if output.slot in kept and sorted(read) != [*range(output.shape[2])]:
            return None
        found += own
    return found


def _composed(loop: Loop, parts: Sequence[_Columns], kept: set[int]) -> Product:
    """A product that is stored too is rounded first, so that all readers see the same values."""
    operands, targets, stores, new = [*loop.operands], [*loop.targets], [], {}
    for k, part in enumerate(parts):
        own = _narrowed(part, loop.shape)
        renumbered = {}
        for number, operand in enumerate(own.operands):
            old, dtype = nodes.operand(number, operand.dtype), operand.dtype
            renumbered[old] = nodes.operand(len(operands), dtype)
            operands.append(Sums(dtype, k) if isinstance(operand, Sums) else operand)
        (value,), (output,) = nodes.substituted(own.results, renumbered), own.targets
        if output.slot in kept:
            value = nodes.cast(value, output.dtype)
            targets.append(output)
            stores.append(value)
        seen_as = loop.operands[part.number].dtype
        new[nodes.operand(part.number, seen_as)] = nodes.cast(value, seen_as)
    results = (*nodes.substituted(loop.results, new), *stores)
    epilogue = Loop.of(loop.shape, (), operands, targets, results)
    return Product(parts[0].product.a, [_rows_of_b(x, loop.shape[2]) for x in parts], epilogue)


def _narrowed(part: _Columns, shape: Shape) -> Loop:
    """The product's own epilogue, over these columns."""
    epilogue = part.product.epilogue

    def layout(each: Operand | Ref) -> tuple[Shape, int]:
        *outer, step = epilogue.strides(each)
        return (*outer, step * part.step), step * part.first

    return _laid_out(epilogue, shape, layout)


def _rows_of_b(part: _Columns, width: int) -> Ref:
    (b,) = part.product.b
    first, (groups, _, depth) = b.narrow(1, part.first, 1), b.shape
    strides = b.strides[0], b.strides[1] * part.step, b.strides[2]
    return first.view((groups, width, depth), strides)
