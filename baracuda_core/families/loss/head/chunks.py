"""The skeleton of a fused head: its logits, a chunk at a time.

A step turns a chunk's logits into their gradient, and two products take that to x and to w. A chunk
of tokens has whole rows, so it can find their softmax, but gives only a share of dW. A chunk of
classes needs the softmax's statistics beforehand, and gives only a share of dx, which is smaller.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.loss.head.product_sum import TILE_ROWS, ProductSum
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce

TOKENS, CLASSES = range(2)
_WORKSPACE_BYTES = 1408 << 20  # for a chunk's logits and dW's float32 sums
_LEAST_BYTES, _MOST_BYTES = 384 << 20, 1024 << 20  # of logits. Few chunks keep dW's traffic low


class Head(NamedTuple):
    """logits = x @ w.mT + b, with a place for each gradient that is wanted."""

    x: Ref
    w: Ref
    b: Ref | None
    dx: Ref | None
    dw: Ref | None
    db: Ref | None

    @staticmethod
    def of(operands: Sequence[Any], gradients: Sequence[Any]) -> "Head":
        """The leading axes of x become one, and so do those of w."""
        x, w, _ = operands
        shapes = *((prod(r.shape[:-1]), r.shape[-1]) for r in (x, w)), (prod(w.shape[:-1]),)
        return Head(*(r and r.reshape(*s) for r, s in zip((*operands, *gradients), shapes * 2)))

    @property
    def shape(self) -> tuple[int, int]:
        """Of its logits."""
        return self.x.shape[0], self.w.shape[0]

    @property
    def learns(self) -> bool:
        return bool(self.dx or self.dw or self.db)


class Chunk(NamedTuple):
    axis: int
    number: int
    start: int
    length: int

    def of(self, ref: Ref | None) -> Any:
        """Its part of a tensor whose first axis is the one that is cut. A 0-d one serves all."""
        return ref.narrow(0, self.start, self.length) if ref and ref.ndim else ref

    def of_head(self, head: Head) -> Head:
        names = ("x", "dx") if self.axis == TOKENS else ("w", "b", "dw", "db")
        return head._replace(**{name: self.of(getattr(head, name)) for name in names})


def even_size(count: int, most: int) -> int:
    """Of the fewest chunks that cover `count`, in whole tiles where `most` allows."""
    if count <= most:
        return count
    unit = TILE_ROWS if most >= TILE_ROWS else 1
    units, most_units = ceil_div(count, unit), max(most // unit, 1)
    return ceil_div(units, ceil_div(units, most_units)) * unit


def tokens_in_chunk(heads: Sequence[Head], row_bytes: int) -> int:
    """Where each takes so much workspace."""
    tokens = heads[0].shape[TOKENS]
    if tokens * row_bytes <= _MOST_BYTES:
        return tokens
    room = _WORKSPACE_BYTES - sum(ProductSum.workspace_bytes(h.dw) for h in heads if h.dw)
    return even_size(tokens, min(max(room, _LEAST_BYTES), _MOST_BYTES) // row_bytes)


def sweep(
    p: Builder, heads: Sequence[Head], axis: int, size: int, step: Callable[..., Sequence[Any]]
) -> None:
    """`step(chunk, *parts)` takes each head's part, and gives the gradients of their logits."""
    if not prod(heads[0].shape):
        for ref in filter(None, (ref for head in heads for ref in (head.dx, head.dw, head.db))):
            p.clear(ref)
        return
    count = heads[0].shape[axis]
    starts = range(0, count, size)
    totals = [_Gradients(p, head, axis, len(starts)) for head in heads]
    for number, start in enumerate(starts):
        chunk = Chunk(axis, number, start, min(size, count - start))
        with p.scratch():
            for total, grad in zip(totals, step(chunk, *map(chunk.of_head, heads))):
                total.add(chunk, grad)
    for total in totals:
        total.finish()


class _Gradients:
    """Of one head. Those that every chunk adds to are summed in float32."""

    def __init__(self, p: Builder, head: Head, axis: int, chunks: int) -> None:
        self.p, self.head = p, head
        shared = head.dw if axis == TOKENS else head.dx
        self.products = shared and ProductSum(p, shared, chunks)
        self.biases = None
        if head.db and axis == TOKENS:
            self.biases = p.empty((chunks, head.db.size), head.db.dtype.wide)

    def add(self, chunk: Chunk, grad: Ref) -> None:
        part = chunk.of_head(self.head)
        sides = (part.dx, part.w), (part.dw, part.x)
        (own, across), (_, along) = sides if chunk.axis == TOKENS else sides[::-1]
        if part.db:
            sums = self.biases.select(0, chunk.number) if self.biases else part.db
            reduce(self.p, SUM, "x", [0], sums, x=grad)
        if own:
            self.p.ops.matmul(grad if chunk.axis == TOKENS else grad.mT, across, out=own)
        if self.products:
            self.products.add(grad.mT if chunk.axis == TOKENS else grad, along)

    def finish(self) -> None:
        if self.products:
            self.products.finish()
        if self.biases:
            reduce(self.p, SUM, "x", [0], [self.head.db], x=self.biases)
