"""What translations are made of: our ops and their gradients, on the Values of any namespace."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from baracuda_core import catalog
from baracuda_core.base.geometry import Shape
from baracuda_core.base.trees import map_leaves
from baracuda_core.base.value import Ops, Value
from baracuda_core.planning.flat import flatten, flatten_arguments
from baracuda_core.planning.gradients import Backward
from baracuda_core.planning.inference import Inferred
from baracuda_core.planning.namespace import Namespace

REDUCTIONS = ("none", "mean", "sum")  # by aten's number
INPUT = {"input": True}  # the one gradient that most backward ops give
AFFINE = ("input", "weight", "bias")


class Translation(NamedTuple):
    """An aten op as calls of ours. `function` takes a namespace, then all of the op's arguments by
    name, with Values for tensors and our dtypes for PyTorch's. It writes to one by `out=`."""

    function: Callable[..., Any]
    unread: Collection[str] = ()  # numbers that it only passes on, so that one plan serves all


TRANSLATIONS: dict[str, Translation] = {}


class Declined(Exception):
    """The call is left to PyTorch. Nothing has been written."""


def decline_if(condition: object) -> None:
    if condition:
        raise Declined


def translates(*names: str, unread: Collection[str] = ()) -> Callable[[Any], Any]:
    """A name is an overload's, as "fill_.Scalar", or that of an op whose overload is unnamed."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        TRANSLATIONS.update(dict.fromkeys(names, Translation(function, unread)))
        return function

    return register


def in_order(x: Value, order: Sequence[int]) -> Value:
    """Dense, with its axes in this order in memory, slowest first."""
    if Value([x.shape[d] for d in order], x.dtype, [x.strides[d] for d in order]).is_contiguous:
        return x
    dense: Value = x.ops.contiguous(x.permute(*order))
    return dense.permute(*sorted(range(x.ndim), key=order.__getitem__))


def order_of(strides: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(strides)), key=lambda d: -strides[d]))


def dense(x: Value) -> Value:
    return in_order(x, range(x.ndim))


def filled(like: Value, shape: Sequence[int], value: Any = 0, dtype: Any = None) -> Value:
    made: Value = like.ops.full(shape, value, dtype=dtype or like.dtype, device=like.device)
    return made


def unread(like: Value, *shape: int) -> Value:
    """In the place of an argument of which a gradient needs only the shape."""
    return filled(like, ()).broadcast_to(shape)


def results(ops: Ops, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
    """An op's outputs, then what it saves for its gradient."""
    op = catalog.find(name)
    made: list[Any] = ops.apply(op, op.arguments(*args, **kwargs), True)
    return made


def gradients(
    name: str,
    grad: Value,
    wanted: Mapping[str, bool],
    known: Mapping[str, Value | None],
    /,
    *args: Any,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """The registry's gradient of a call, or None, for each parameter that `wanted` names.

    The call is made again only if the gradient reads a result that is not among the `known`. It is
    left to PyTorch if the registry gives no gradient for a tensor that wants one.
    """
    op, ops = catalog.find(name), grad.ops
    assert isinstance(ops, Namespace)
    values = op.arguments(*args, **kwargs)
    given = flatten_arguments(op, values)
    made = flatten(op.results, map_leaves(Value.copied, Inferred(op, values).results))
    decline_if(grad.shape != made.tensors[0].shape)
    specs = given.tensors + made.tensors
    rule = Backward(op, given, made, specs, [wanted.get(owner, False) for owner in given.owners])
    every: list[Any] = [*given.tensors, *map(known.get, made.owners)]
    if any(every[i] is None for i in rule.keeps):
        every = given.tensors + flatten(op.results, ops.apply(op, values, True)).tensors
    for i in rule.keeps:
        specs[i] = every[i].reshape(*specs[i].shape).to(specs[i].dtype)
    grads = [grad, *[None] * (len(made.tensors) - 1)]
    found = dict(zip(given.owners, rule(ops, [specs[i].data for i in rule.keeps], grads)))
    decline_if(any(wanted.get(owner) and value is None for owner, value in found.items()))
    return tuple(map(found.get, wanted))
