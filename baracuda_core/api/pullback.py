"""A tape under another front: the general path of `vjp`."""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from typing import Any, TypeVar

from baracuda_core.api.front import Front, FrontOps, Values
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, BaracudaError
from baracuda_core.base.nested import find_nested
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves, map_leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.gradients import Tape, differentiable_inputs
from baracuda_core.planning.inference import as_value

V = TypeVar("V", bound=Value)
# Parameters by name, or a flag for each tensor. None stands for all that have a gradient.
Wanted = tuple[str, ...] | tuple[bool, ...] | None


def without_repeats(value: V) -> V:
    """The memory under a broadcast."""
    for dim, (size, stride) in enumerate(zip(value.shape, value.strides)):
        if size > 1 and stride == 0:
            value = value.narrow(dim, 0, 1)
    return value


def _snapshot(value: Value) -> Value:
    copy: Value = value.ops.snapshot(distinct := without_repeats(value))
    return copy if distinct is value else copy.broadcast_to(value.shape)


class TapedFront(Front):
    """Another front's calls, on a tape. Its tensors are the tape's Values.

    The tape holds copies, since any library may overwrite an argument or an output without a trace.
    """

    def __init__(
        self, front: Front, prefer: Preference | None, keep: Callable[[Value], Value] = _snapshot
    ) -> None:
        self.front, self.ops = front, (ops := front.namespace(prefer))
        # An output's own `ops` would bind its copy to the SKU that was chosen for the op.
        self.tape = Tape(self.ops, (), lambda value: keep(as_value(value, ops, value.data)))
        self.sources: list[Value] = []

    def taped(self, tensor: Any, source: bool = False) -> Value:
        if isinstance(tensor, Value):
            return tensor
        value = self.ops.wrap(tensor)
        if source and value.dtype.inexact:
            self.sources.append(value)
            self.tape.live.add(id(value))
        made: Value = self.tape.wrap(value)
        return made

    def spec(self, tensor: Any) -> Spec:
        return self.taped(tensor)

    def default_device(self) -> Any:
        return self.front.default_device()

    def random_key(self, generator: Any, device: str, beside: Any) -> Any:
        return self.front.random_key(untaped(generator), device, untaped(beside))

    def item(self, tensor: Any, name: str) -> Any:
        return self.front.item(untaped(tensor), name)

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        flat, inner = flatten_arguments(op, values), self.tape.inner
        self.tape.inner = _AsAsked(self.front, prefer)
        try:
            return self.tape.apply(op, flat.filled([*map(self.taped, flat.tensors)]), saved)
        finally:
            self.tape.inner = inner

    def pullback(self, name: str, results: Sequence[Value]) -> Callable[..., tuple[Any, ...]]:
        """It takes a cotangent for each floating-point result, and gives each source's gradient."""
        ops, outputs = self.ops, [result for result in results if result.dtype.inexact]

        def pullback(*cotangents: Any) -> tuple[Any, ...]:
            given = [*map(ops.wrap, find_nested(is_cotangent, cotangents))]
            check_cotangents(name, given, outputs)
            found = self.tape.gradients(outputs, given, self.sources)
            return tuple(x.data if x else self.zeros(like) for x, like in zip(found, self.sources))

        return pullback

    def zeros(self, like: Spec) -> Any:
        """The gradient of a source that no result depends on."""
        return self.ops.full(like.shape, 0, dtype=like.dtype, device=like.device).data


class _AsAsked(FrontOps):
    """The preference binds these ops as it would bind a plain call."""

    def preference_for(self, op: Op) -> Preference | None:
        return self.prefer


def check_cotangents(name: str, given: Sequence[Spec], outputs: Sequence[Spec]) -> None:
    if len(given) != len(outputs):
        raise ArgumentTypeError(f"{name}: the pullback takes {len(outputs)} cotangent(s)")
    for grad, output in zip(given, outputs):
        if grad.shape != output.shape:
            raise ArgumentValueError(
                f"{name}: a cotangent has shape {grad.shape}, not {output.shape}"
            )


def is_cotangent(value: Any) -> bool:
    return not isinstance(value, list | tuple | dict | None) and not is_dataclass(value)


def untaped(value: Any) -> Any:
    return value.data.data if isinstance(value, Value) else value


def asked_for(op: Op, values: Values, wrt: Any) -> list[bool]:
    owners = flatten_arguments(op, values).owners
    if wrt and type(wrt[0]) is bool:
        return [*wrt]
    if strays := [name for name in wrt or () if name not in owners]:
        raise ArgumentValueError(f"{op.name}: 'wrt' names {strays[0]!r}, which is no tensor")
    return [owner in (differentiable_inputs(op) if wrt is None else wrt) for owner in owners]


def vjp(
    front: Front, op: Op, values: Values, prefer: Preference | None, wrt: Wanted = None
) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """The gradients are for the floating-point tensors of `wrt`."""
    taped, values = TapedFront(front, prefer), front.prepared(op, values, prefer)
    flat, asked = flatten_arguments(op, values), asked_for(op, values, wrt)
    try:
        tensors = [*map(taped.taped, flat.tensors, asked)]
    except BaracudaError:
        front.results(op, values, prefer, False)  # whose error names the argument
        raise
    outputs = taped.results(op, flat.filled(tensors), prefer, False)[: len(op.entry.outputs)]
    return op.public(map_leaves(untaped, outputs)), taped.pullback(op.name, [*leaves(outputs)])
