"""tril and triu. The trait `side` is the sign of column - row in the part that is kept."""

from math import prod
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.shape import words
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.schedules.formulas import elementwise


def infer(input: Spec) -> Spec:
    require(input.ndim >= 2, "'input' must have at least 2 axes")
    return input.like()


def _clamped(diagonal: int, input: Spec) -> int:
    return min(max(diagonal, -input.shape[-2]), input.shape[-1])


def plan(p: Builder, input: Ref, diagonal: int, output: Ref, *, side: int) -> None:
    x, y = (ref if p.fusing else words.as_raw(ref) for ref in (input, output))
    elementwise(
        p,
        "x if (column - row - diagonal) * side >= 0 else cast(0)",
        y,
        x=x,
        row=Position(x.shape, -2),
        column=Position(x.shape, -1),
        diagonal=Exact(_clamped(diagonal, x)),
        side=Exact(side),
    )


def plan_dense(p: Builder, input: Ref, diagonal: int, output: Ref, *, side: int) -> None:
    """Unlike a formula, it does not read what it zeroes."""
    diagonal = _clamped(diagonal, input)
    if not input.is_contiguous:
        input, output, side, diagonal = input.mT, output.mT, -side, -diagonal
    if not (input.is_contiguous and output.is_contiguous):
        raise Refused("the matrices are neither row-major nor column-major")
    rows, columns = input.shape[-2:]
    dtype, vec = words.raw(input.dtype), words.pack_width(columns, (input, [1]))
    unroll = words.unroll(vec * dtype.itemsize)
    index = layout.index_type([input.size + rows + columns])
    packs = [columns // vec, rows, prod(input.shape[:-2])]
    p.launch(
        Kernel("shape/triangle.cu", f"triangle<{dtype.ctype}, {vec}, {unroll}, {index}>"),
        ceil_div(prod(packs), words.THREADS * unroll),
        words.THREADS,
        output,
        input,
        layout.shape_argument(index, packs),
        layout.index_array(index, [diagonal, columns] if side > 0 else [-rows, diagonal]),
    )


def gradient(ops: Ops, op: Op, grad: Value, diagonal: int) -> Any:
    return getattr(ops, op.name)(grad, diagonal)
