"""A graph's nodes as plain data, and their evaluation on Values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_aggregate

from baracuda_core import Preference, catalog
from baracuda_core.base.geometry import Shape
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.planning.flat import map_tree
from baracuda_torch import library, modes
from baracuda_torch.routing.calls import in_order
from baracuda_torch.routing.recording import AliasRecorder, NoProgram
from baracuda_torch.routing.serving import results_of
from baracuda_torch.routing.table import arguments_of, translation_of

aten = torch.ops.aten
_COMPARISONS = {getattr(aten, name).Tensor for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_COPIES = aten.clone.default, aten._to_copy.default
_CONVOLUTIONS = aten.convolution.default, aten.convolution_backward.default


@dataclass(frozen=True, slots=True)
class Use:
    number: int


class Step(NamedTuple):
    target: Any
    args: tuple[Any, ...]  # with a Use for each value
    kwargs: tuple[tuple[str, Any], ...]
    result: int
    order: Shape | None = None  # of the result's axes in memory, where something depends on it

    def with_uses(self, replace: Callable[[int], Any]) -> "Step":
        """With `replace(number)` in the place of each Use."""

        def leaf(x: Any) -> Any:
            return replace(x.number) if type(x) is Use else x

        args, kwargs = map_aggregate((self.args, self.kwargs), leaf)
        return self._replace(args=args, kwargs=kwargs)

    @property
    def uses(self) -> list[int]:
        found: list[int] = []
        self.with_uses(found.append)
        return found

    def arguments(self, values: Any) -> tuple[Any, dict[str, Any]]:
        filled = self.with_uses(values.__getitem__)
        return filled.args, dict(filled.kwargs)


def is_ours(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target.namespace == "baracuda"


def evaluated(ops: AliasRecorder, step: Step, values: Any) -> Any:
    """Strides are free here: a view is a reshape, which copies if it must."""
    args, kwargs = step.arguments(values)
    if is_ours(step.target):
        made = ops.apart(_own_call(ops, step.target, *args), args[0])
    elif translation_of(step.target):
        arguments = arguments_of(step.target, args, kwargs)
        made = _aten_call(ops, step.target, _adapted(ops, step.target, arguments))
    else:  # an item of a tuple, or arithmetic on sizes
        made = step.target(*args, **kwargs)
    return made if step.order is None else in_order(made, step.order)


def _aten_call(ops: AliasRecorder, target: Any, arguments: dict[str, Any]) -> Any:
    """A function of a broadcast, such as a mean's gradient, stays one. Its readers then take their
    layout from their other operands."""
    tensors = [name for name, x in arguments.items() if isinstance(x, Value)]
    if torch.Tag.pointwise not in target.tags or tensors != ["self"] or target in _COPIES:
        return results_of(ops, target, arguments)
    x = whole = arguments["self"]
    for dim, (size, stride) in enumerate(zip(whole.shape, whole.strides)):
        x = x.narrow(dim, 0, 1) if size > 1 and not stride else x
    made = results_of(ops, target, {**arguments, "self": x})
    return made if x is whole else map_tree(lambda y: y.broadcast_to(whole.shape), made)


def _own_call(ops: AliasRecorder, target: Any, *arguments: Any) -> list[Any]:
    if target._schema.is_mutable:
        raise NoProgram
    (tensors, sizes, text), op = arguments, catalog.find(target.overloadpacket.__name__)
    values, prefer, saved, mutated = library.read_call(op, text, tensors, sizes, _no_item)
    saved = library.saved_in(saved) or False
    # A program has one preference, and its calls save all or nothing.
    if (
        mutated
        or type(saved) is tuple
        or Preference(*prefer) != modes.preference(*modes.settings(None))
    ):
        raise NoProgram
    return [*leaves(op.asked(ops.apply(op, values, saved), saved))]


def _no_item(_: Value) -> Any:
    raise NoProgram


def _is_half(x: Any) -> bool:
    return isinstance(x, Value) and x.dtype.kind == "float" and x.dtype.itemsize == 2


def _adapted(ops: AliasRecorder, target: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    if target in _COMPARISONS and all(map(_is_half, arguments.values())):
        # One side may be the other's rounded maximum, so neither can keep its float32 value.
        return {n: x if ops.is_given(x.data) else ops.snapshot(x) for n, x in arguments.items()}
    if (
        target in _CONVOLUTIONS
        and _is_half(x := arguments["input"])
        and x.ndim == 4
        and x.device != "cpu"
    ):
        # Tensor cores read channels last. What follows keeps that order, so few copies remain.
        images = arguments.keys() & {"input", "grad_output"}
        return arguments | {name: in_order(arguments[name], (0, 2, 3, 1)) for name in images}
    return arguments
