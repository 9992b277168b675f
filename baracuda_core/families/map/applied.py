"""apply_formula: any nodes as an op. It runs `ops.map` and every formula's backward pass."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import constant
from baracuda_core.families.map import lowering
from baracuda_core.ir import derivative, formula, nodes
from baracuda_core.ir.formula import ROW_LENGTH, split_statics
from baracuda_core.ir.loops import kept_shape
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.ir.operands import common_compute, seen_as


def broadcast_like(dtype: DType, operands: Mapping[str, Any]) -> Spec:
    """A result that lies in memory as the first operand of full size does."""
    shapes = {name: value.shape for name, value in operands.items() if isinstance(value, Spec)}
    shape = geometry.broadcast_shapes(**shapes)
    for name, own in shapes.items():
        if len(own) == len(shape) and own == shape:
            like: Spec = operands[name].like(dtype)
            return like
    return Spec(shape, dtype)


def is_per_row(value: Any, row: Shape) -> bool:
    shape = value.shape if isinstance(value, Spec) else ()
    return bool(row) and all(d < -len(shape) or shape[d] == 1 for d in row)


def _like(operands: Sequence[Any]) -> Spec:
    return broadcast_like(common_compute([]), {str(k): x for k, x in enumerate(operands)})


@lru_cache(maxsize=4096)
def _leaves(results: Nodes) -> dict[int, Node]:
    return {x.value: x for x in nodes.ordered(results) if x.op == "operand"}


def infer(
    operands: list[Any], row: Shape, dtypes: Sequence[str], lacking: Sequence[Shape]
) -> list[Spec]:
    like = _like(operands)
    like = Spec(like.shape) if row else like
    return [
        Spec(kept_shape(like.shape, axes), dtype) if axes else Spec(like.shape, dtype, like.strides)
        for dtype, axes in zip(dtypes, lacking)
    ]


def plan(p: Builder, formula: str, operands: list[Any], row: Shape, output: list[Ref]) -> None:
    results = nodes.read(formula)
    leaves = _leaves(results)
    seen: list[Any] = [k in leaves and seen_as(x, leaves[k].dtype) for k, x in enumerate(operands)]
    lowering.run(p, _like(operands).shape, row, seen, output, results)


def _lacking(part: Shape, whole: Shape) -> Shape:
    """The axes, from the end, along which `part` is broadcast."""

    def has(shape: Shape, d: int) -> bool:  # a size that depends on the data cannot be compared
        return d >= -len(shape) and (not isinstance(shape[d], int) or shape[d] != 1)

    return tuple(d for d in range(-len(whole), 0) if has(whole, d) and not has(part, d))


def evaluate(
    ops: Ops,
    results: Sequence[Node],
    values: Sequence[Any],
    shape: Shape,
    row: Shape,
    likes: Sequence[Spec],
    name: str = "",
) -> list[Value]:
    """Each result over `shape`, summed to the shape and stored in the dtype of one of `likes`.

    `row` counts its axes from the end, so that more may be put in front.
    """
    compact, read = nodes.compacted((*results,))
    operands = [values[k] for k in read]
    if _like(operands).shape != shape or not any(isinstance(x, Value) for x in operands):
        # An operand that no node reads gives the loop its shape, and its device.
        last = next(x for x in reversed(values) if isinstance(x, Value) and x.data is not None)
        operands.append(last if last.shape == shape else last.broadcast_to(shape))
    lacking = [_lacking(like.shape, shape) for like in likes]
    dtypes = tuple(like.dtype.name for like in likes)
    made = ops.apply_formula(nodes.write(compact), operands, row, dtypes, (*lacking,), name)
    return [value.reshape(*like.shape) for value, like in zip(made, likes)]


def gradients(
    ops: Ops,
    results: Sequence[Node],
    values: Sequence[Any],
    shape: Shape,
    row: Shape,
    likes: Sequence[Spec],
    name: str,
) -> list[Value]:
    """As `evaluate`, but what is only a cotangent is passed on, and equal results are one."""
    found: list[Any] = []
    distinct: list[tuple[Node, Spec]] = []
    for x, like in zip(results, likes):
        if x.op == "operand" and (not row or values[x.value].shape == like.shape):
            given = values[x.value]
            if isinstance(given, Value) and given.shape == shape:
                found.append(given)
                continue
        alike = (
            k
            for k, (y, other) in enumerate(distinct)
            if x is y and like.dtype is other.dtype and like.shape == other.shape
        )
        found.append(next(alike, len(distinct)))
        distinct += [(x, like)] * (found[-1] == len(distinct))
    if not distinct:
        return found
    results, likes = zip(*distinct)
    made = evaluate(ops, results, values, shape, row, likes, name)
    return [made[k] if type(k) is int else k for k in found]


def mapped(
    ops: Ops, text: str, dims: Sequence[int], dtypes: Sequence[DType], operands: Mapping[str, Any]
) -> list[Value]:
    """`ops.map`, and with `dims`, `ops.along`."""
    statics, dynamic = split_statics(operands)
    compute = common_compute([x if isinstance(x, Spec) else constant(x) for x in dynamic.values()])
    shape = broadcast_like(compute, dynamic).shape
    row = tuple(sorted(d - max(len(shape), 1) for d in geometry.axes(dims, len(shape))))
    if row:
        dynamic[ROW_LENGTH] = geometry.length_along(shape or (1,), row)
    # Integer tensors keep their type, which may hold more digits than a float.
    exact = {
        n: x.dtype for n, x in dynamic.items() if isinstance(x, Spec) and x.dtype.kind == "int"
    }
    results = formula.read(
        text, tuple((n, exact.get(n, compute)) for n in dynamic), compute, statics
    )
    values = [*dynamic.values()]
    same = nodes.uniform(results, lambda k: is_per_row(values[k], row)) if row else set()
    likes = [
        Spec(kept_shape(shape, row) if x in same else shape, d) for x, d in zip(results, dtypes)
    ]
    return evaluate(ops, results[: len(likes)], values, shape, row, likes)


def gradient(
    ops: Ops,
    wanted: Sequence[bool],
    formula: str,
    operands: list[Any],
    row: Shape,
    name: str,
    grad: Sequence[Value | None] = (),
) -> dict[str, list[Value | None]]:
    results, values = nodes.read(formula), [*operands, *grad]
    tensors, leaves = [k for k, x in enumerate(operands) if isinstance(x, Value)], _leaves(results)
    moving = [k for k, want in zip(tensors, wanted) if want and k in leaves]
    arriving = [
        nodes.operand(len(operands) + k, g.dtype.wide) if g else None for k, g in enumerate(grad)
    ]
    derived = derivative.gradients(
        results, arriving, [leaves[k] for k in moving], lambda k: is_per_row(values[k], row)
    )
    found = {k: x for k, x in zip(moving, derived) if x}
    likes = [operands[k] for k in found]
    made = gradients(ops, [*found.values()], values, _like(operands).shape, row, likes, name)
    return {"operands": [*map(dict(zip(found, made)).get, tensors)]}
