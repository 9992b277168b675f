"""Sums of products along axes that are given by number."""

from collections.abc import Sequence
from operator import index
from typing import Any, SupportsIndex

from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.gemm.subscripts import Labels

Pairs = tuple[Shape, Shape]  # axes of the left operand, and those of the right that they meet

# Whether each of JAX's names for a precision rules TF32 out.
_PRECISIONS = {
    **dict.fromkeys(("default", "fastest", "bfloat16", "high", "tensorfloat32"), False),
    "bfloat16_3x": False,
    "highest": True,
    "float32": True,
}


def _pairs(name: str, given: Any, a: Value, b: Value) -> Pairs:
    if not isinstance(given, tuple) or len(given) != 2:
        raise checks.bad_value(name, given, "give a list of axes for each operand")
    left, right = (axes if isinstance(axes, tuple) else (axes,) for axes in given)
    if len(left) != len(right) or not all(isinstance(d, SupportsIndex) for d in left + right):
        raise checks.bad_value(name, given, "number as many axes of one operand as of the other")
    left, right = (
        geometry.axes([*map(index, d)], x.ndim, name) for d, x in ((left, a), (right, b))
    )
    return left, right


def _require_equal(a: Value, b: Value, pairs: Pairs, broadcasts: bool) -> None:
    for i, j in zip(*pairs):
        m, n = a.shape[i], b.shape[j]
        if m != n and not (broadcasts and 1 in (m, n)):
            raise ArgumentValueError(
                f"axis {i} of {a.shape} meets axis {j} of {b.shape}; sizes must match"
            )


def _contracted(
    ops: Ops, a: Value, b: Value, summed: Pairs, batch: Pairs = ((), ()), **options: Any
) -> Any:
    """The result has the batch axes, then the rest of a's, then the rest of b's."""
    met = dict(zip(summed[1] + batch[1], summed[0] + batch[0]))
    left, right = (*range(a.ndim),), tuple(met.get(d, a.ndim + d) for d in range(b.ndim))
    result: Labels = (*batch[0], *(n for n in left + right if n not in met.values()))
    shape = [(a.shape + b.shape)[n] for n in result]
    return ops.contract([a, b], (left, right, result), shape, **options)


def tensordot(ops: Ops, a: Value, b: Value, dims: Any) -> Any:
    checks.dtype(a.dtype, b=b)
    if isinstance(dims, SupportsIndex):
        checks.within(0, min(a.ndim, b.ndim), dims=(count := index(dims)))
        dims = (*range(-count, 0),), (*range(count),)
    summed = _pairs("dims", dims, a, b)
    _require_equal(a, b, summed, broadcasts=True)
    return _contracted(ops, a, b, summed)


def inner(ops: Ops, input: Value, other: Value) -> Any:
    if not (input.ndim and other.ndim):
        return input * other
    checks.dtype(input.dtype, other=other)
    checks.shape((..., input.shape[-1]), other=other)
    return _contracted(ops, input, other, ((input.ndim - 1,), (other.ndim - 1,)))


def rules_tf32_out(precision: Any) -> bool:
    given = precision if isinstance(precision, tuple) else (precision,)
    names = [str(each or "default").rpartition(".")[2].lower() for each in given]
    for name in names:
        checks.one_of(_PRECISIONS, precision=name)
    return any(_PRECISIONS[name] for name in names)


def dot_general(
    ops: Ops,
    lhs: Value,
    rhs: Value,
    dimension_numbers: Any,
    precision: Any,
    preferred_element_type: DType | None,
) -> Any:
    name, given = "dimension_numbers", dimension_numbers
    if not isinstance(given, tuple) or len(given) != 2:
        raise checks.bad_value(name, given, "give the contracting axes, then the batch axes")
    summed, batch = (_pairs(name, each, lhs, rhs) for each in given)
    both = _pairs(name, (summed[0] + batch[0], summed[1] + batch[1]), lhs, rhs)
    _require_equal(lhs, rhs, both, broadcasts=False)

    common = dtypes.promote_types(lhs.dtype, rhs.dtype)
    result = preferred_element_type or common
    sums = (
        dtypes.int32 if common is dtypes.bool_ is result else dtypes.promote_types(common, result)
    )
    # Integers and halves are widened as they are multiplied.
    widens = sums is common.wide or not (sums.inexact or common is dtypes.bool_)
    a, b = (x.to(common if widens else sums) for x in (lhs, rhs))
    options = {"dtype": sums, "ieee": rules_tf32_out(precision)}
    return _contracted(ops, a, b, summed, batch, **options).to(result)


def bilinear(ops: Ops, input1: Value, input2: Value, weight: Value, bias: Value | None) -> Any:
    checks.dtype(input1.dtype, input2=input2, weight=weight, bias=bias)
    checks.min_rank(1, input1=input1)
    *batch, size = input1.shape
    checks.shape((*batch, "in2_features"), input2=input2)
    checks.shape(("out_features", size, input2.shape[-1]), weight=weight)
    checks.shape(weight.shape[:1], bias=bias)
    rows = range(3, 3 + len(batch))
    labels = (*rows, 1), (*rows, 2), (0, 1, 2), (*rows, 0)
    product = ops.contract([input1, input2, weight], labels, (*batch, weight.shape[0]))
    return product + bias if bias else product


def _cheapest_splits(sides: Sequence[int]) -> dict[tuple[int, int], int]:
    """Matrix i is sides[i] by sides[i + 1]. Where to cut each run [i, j) for the fewest terms."""
    count = len(sides) - 1
    costs, splits = {(i, i + 1): 0 for i in range(count)}, {}
    for length in range(2, count + 1):
        for i in range(count - length + 1):
            j = i + length
            costs[i, j], splits[i, j] = min(
                (costs[i, k] + costs[k, j] + sides[i] * sides[k] * sides[j], k)
                for k in range(i + 1, j)
            )
    return splits


def multi_dot(tensors: list[Value]) -> Value:
    require(len(tensors) > 1, "'tensors' must hold at least two")
    first, last = tensors[0], tensors[-1]
    for i, tensor in enumerate(tensors):
        named = {f"tensors[{i}]": tensor}
        checks.dtype(first.dtype, **named)
        checks.rank(*((2,) if 0 < i < len(tensors) - 1 else (1, 2)), **named)
        if i:
            checks.shape((tensors[i - 1].shape[-1], "N")[: tensor.ndim], **named)
    sides = [(1, *first.shape)[-2], *(x.shape[0] for x in tensors[1:]), (*last.shape, 1)[1]]
    splits = _cheapest_splits(sides)

    def product(i: int, j: int) -> Value:
        return tensors[i] if j == i + 1 else product(i, splits[i, j]) @ product(splits[i, j], j)

    return product(0, len(tensors))
