"""What planners call: a formula over tensors and numbers, on either backend."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.ir import formula as formulas
from baracuda_core.ir import nodes, to_cuda
from baracuda_core.ir.formula import ROW_LENGTH, Reader, Statics, Typed
from baracuda_core.ir.loops import Loop, kept_shape
from baracuda_core.ir.nodes import Nodes
from baracuda_core.ir.operands import Constant, Operand, compute_dtype, named
from baracuda_core.ir.reducers import PROD, SCALED_PROD, Reducer
from baracuda_core.schedules.graph import run


def run_nodes(
    p: Builder,
    shape: Shape,
    row: Shape,
    operands: Sequence[Operand],
    outputs: Sequence[Ref | None],
    results: Nodes,
) -> None:
    """`row` counts from the end. An output has the rank of `shape`, or is None."""
    if row and not shape:
        shape, outputs = (1,), [ref and ref.reshape(1) for ref in outputs]
    targets = [ref if ref and ref.size else None for ref in outputs]
    if any(targets):
        run(p, Loop.of(shape, tuple(d + len(shape) for d in row), operands, targets, results))


def along(
    p: Builder,
    formula: str,
    dims: Sequence[int],
    outputs: Sequence[Ref | None],
    /,
    compute: Any = None,
    **values: Any,
) -> None:
    """A row program: `elementwise`, with the functions that reduce along `dims`.

    An output has length 1 on those axes if its result is the same along them. It is summed along
    any other axis on which it has length 1.
    """
    compute = compute or compute_dtype(values, [*filter(None, outputs)])
    shapes = {n: x.shape for n, x in values.items() if isinstance(x, Ref | Operand)}
    shape = geometry.broadcast_shapes(**shapes)
    row = tuple(sorted(d - (len(shape) or 1) for d in geometry.axes(dims, len(shape))))
    values[ROW_LENGTH] = Constant(geometry.length_along(shape or (1,), row), compute.real)
    operands, typed, statics = named(values, compute)
    run_nodes(p, shape, row, operands, outputs, formulas.read(formula, typed, compute, statics))


def elementwise(
    p: Builder,
    formula: str,
    outputs: Ref | Sequence[Ref | None],
    /,
    compute: Any = None,
    **values: Any,
) -> None:
    """outputs = formula(values), all broadcast to the outputs' shape. A None output is dropped.

    Refs and numbers are seen as `compute`; None, strings and bools are compiled in.
    """
    listed = [outputs] if isinstance(outputs, Ref) else outputs
    refs = [*filter(None, listed)]
    if refs and refs[0].size:
        compute = compute or compute_dtype(values, refs)
        operands, typed, statics = named(values, compute)
        results = formulas.read(formula, typed, compute, statics)
        run(p, Loop.of(refs[0].shape, (), operands, listed, results))


@lru_cache(maxsize=4096)
def _reductions(
    reducer: Reducer, term: str, finish: str | None, typed: Typed, compute: DType, statics: Statics
) -> Nodes:
    scope = formulas.scope_of(typed, statics)
    terms = Reader(scope, compute).results(term)
    fields = [formulas.reduction(reducer, nodes.cast(x, compute)) for x in terms]
    if finish is None:
        return sum(fields, ())
    found = fields[0] if len(fields) == 1 else zip(*fields)
    return Reader(scope | dict(zip(reducer.fields, found)), compute).results(finish)


def reduce(
    p: Builder,
    reducer: Reducer,
    term: str,
    dims: Sequence[int],
    outputs: Ref | Sequence[Ref | None],
    /,
    finish: Any = None,
    compute: Any = None,
    **values: Any,
) -> None:
    """outputs = finish(the reduction over `dims` of term(values)), accumulated in `compute`.

    Values are as for `elementwise`. Outputs have the kept axes, with or without the reduced ones
    as 1s. `finish` may read the reducer's fields and what does not vary along `dims`; by default it
    gives the fields. Several terms share one pass, and each field is then a tuple.
    """
    listed = [outputs] if isinstance(outputs, Ref) else outputs
    refs = [*filter(None, listed)]
    if not refs or not refs[0].size:
        return
    compute = compute or compute_dtype(values, refs)
    reducer = SCALED_PROD if reducer is PROD and compute.inexact else reducer
    operands, typed, statics = named(values, compute)
    shape = geometry.broadcast_shapes(**{n: o.shape for (n, _), o in zip(typed, operands)})
    row = tuple(sorted(dim % len(shape) for dim in dims)) if shape else ()
    shape, row = (shape, row) if row else ((1, *shape), (0,))
    kept = kept_shape(shape, row)

    def with_rank(ref: Ref) -> Ref:
        strides = geometry.reshaped_strides(ref.shape, ref.strides, kept)
        assert strides is not None and ref.size == prod(kept)
        return ref.view(kept, strides)

    results = _reductions(reducer, term, finish, typed, compute, statics)
    run(p, Loop.of(shape, row, operands, [ref and with_rank(ref) for ref in listed], results))


@lru_cache(maxsize=256)
def functions(compute: DType, struct: str = "Formula", **members: tuple[str, str]) -> str:
    """For a kernel of your own: a struct of functions, each from its parameters and its formula."""
    made = {
        name: (len(names.split()), read_over(names, text, compute))
        for name, (names, text) in members.items()
    }
    texts = (to_cuda.function(n, to_cuda.operands(count), xs) for n, (count, xs) in made.items())
    return to_cuda.struct(texts, [x for _, results in made.values() for x in results], struct)


def read_over(names: str, formula: str, compute: DType) -> Nodes:
    return formulas.read(formula, tuple((name, compute) for name in names.split()), compute)
