"""`fuse` on PyTorch tensors.

Dynamo steps through a fused function as through any other, and so guards all that it reads and
lifts the tensors that it closes over. It only notes `_enter` and `_leave` around it. When its graph
is then run, to be traced or for real, `_enter` gives traced tensors, which the nodes between use.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.utils import (
    _disable_side_effect_safety_checks_for_current_subtracer as with_side_effects,
)
from torch._dynamo.utils import get_current_node
from torch.autograd import forward_ad

from baracuda_core import Preference, catalog
from baracuda_core.api.front import INLINED, Front, Values
from baracuda_core.api.fuse import Fused, fuse_with
from baracuda_core.api.trace import Trace
from baracuda_core.api.traced import op_named
from baracuda_core.base.nested import call_exchanged
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import map_tree
from baracuda_torch import autocast
from baracuda_torch.front import BUSY, TORCH, general, with_known_axes
from baracuda_torch.tensors import needs_gradient
from baracuda_torch.traced import TORCH_MODULES, TorchTraced


class TorchTrace(Trace):
    traced_type, constant_types = TorchTraced, (torch.dtype, torch.device, torch.Size)
    indexes_own = True

    def __init__(
        self, front: Front, prefer: Preference | None, numbers: Sequence[Any] = ()
    ) -> None:
        super().__init__(front, prefer, numbers)
        self.records_gradients = torch.is_grad_enabled()  # of the calls that have yet to run
        # By a tracer, a transform or forward mode.
        self.is_watched = forward_ad._current_level >= 0 or any(is_busy() for is_busy in BUSY)

    @staticmethod
    def settings() -> Any:
        if forward_ad._current_level >= 0:
            return None
        casts = torch._C._is_any_autocast_enabled() and autocast.settings()
        return casts, torch.get_default_dtype()

    @staticmethod
    def stands_for_op(function: Any) -> bool:
        is_torchs = getattr(function, "__module__", None) in TORCH_MODULES
        return is_torchs and op_named(getattr(function, "__name__", "")) is not None

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        if not self.records_gradients and torch.is_grad_enabled():
            self._after_all(lambda _: None)
            self.records_gradients = True
        return super().call(op, values, prefer, out)

    def settled(self, op: Op, values: Values, autocasts: bool) -> Values:
        values = with_known_axes(op, values) if self.is_watched else values
        values = TORCH.settled(op, values, self.recorder, autocasts)
        if torch.is_grad_enabled() or not self.records_gradients:
            return values

        def stopped(x: Any) -> Any:
            moves = isinstance(x, Value) and x.dtype.inexact and x.ops is self.recorder
            return self.recorder.stop_gradient(x) if moves else x

        return [
            x if n in op.entry.mutates else map_tree(stopped, x) for n, x in zip(op.names, values)
        ]

    def version(self, tensor: Any, is_argument: bool = False) -> int | None:
        if isinstance(tensor, torch.Tensor):
            return None if tensor.is_inference() else tensor._version
        return super().version(tensor, is_argument)

    def _run(self, values: Sequence[Value]) -> list[Any]:
        if torch.is_grad_enabled() != self.records_gradients:
            with torch.set_grad_enabled(self.records_gradients):
                return self._run(values)
        made = super()._run(values)
        if self.front is not TORCH or not any(map(needs_gradient, made)):
            return made
        constants = self.constants(values)
        detached = {x.data: y.detach() for x, y in zip(values, made) if x.data in constants}
        return [detached.get(x.data, y) for x, y in zip(values, made)]

    def constants(self, values: Sequence[Value]) -> set[int]:
        """Autograd would give every result of the one call a history."""
        if not (self.records_gradients and (moving := self._moving())):
            return set()
        return {x.data for x in values if not self.recorder.is_given(x.data)} - moving

    def _moving(self) -> set[int]:
        """The values that may have a derivative, now or when a traced graph is run."""
        specs, is_plain = self.recorder.specs, not self.is_watched
        moving = {
            x.data
            for x in self._operands.values()
            if x.dtype.inexact and (not is_plain or needs_gradient(self.recorder.sources[x.data]))
        }
        for call in self.recorder.calls:
            read = call.operands[len(call.op.entry.layout_only) :]  # which come first
            if call.op.name != "stop_gradient" and not moving.isdisjoint(read):
                moving.update(number for number in call.results if specs[number].dtype.inexact)
        return moving


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _enter(tensors: list[Any], prefer: Any) -> list[Any]:
    """With one more at the end, by which the later nodes find the trace."""
    if get_current_node() is not None:  # Dynamo is only inferring shapes
        return [*(tensor.view_as(tensor) for tensor in tensors), torch.empty(0)]
    trace = TorchTrace(TORCH, prefer and Preference(*prefer))
    return [*map(trace.traced, tensors), trace]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _leave(trace: Any, tensors: list[Any]) -> list[Any]:
    if not isinstance(trace, Trace):
        return [tensor.view_as(tensor) for tensor in tensors]
    made: list[Any] = trace.results(tensors)
    trace.close()
    return made


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _parameters(trace: Any, name: str, position: int, first: Any) -> list[Any]:
    """Of the function that an op takes at this position."""
    op = catalog.find(name)
    if isinstance(trace, Trace):
        return trace.functions.parameters(op, op.names[position], first)
    types = {"wide": torch.promote_types(first.dtype, torch.float32), "int64": torch.int64}
    return [
        first.new_empty((), dtype=types[t]) for t in op.entry.functions[op.names[position]].values()
    ]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_with(
    trace: Any, name: str, values: Values, results: list[Any], prefer: Any, out: Any
) -> Any:
    if not isinstance(trace, Trace):
        return general(name, values, prefer, out)
    op = catalog.find(name)
    named = {op.names[position]: result for position, result in results}
    return trace.functions.call_with(op, values, named, prefer and Preference(*prefer), out)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _indexed(x: Any, index: Any) -> Any:
    if get_current_node() is None:
        with torch._C._EnableTorchFunction():  # a graph that is run as it is may have it off
            return x[index]
    return x[map_tree(lambda i: 0 if torch.is_tensor(i) and not i.ndim else i, index)]


class _Indexing(torch.overrides.TorchFunctionMode):
    """PyTorch would read the value of an index that has no axes."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__getitem__:
            return _indexed(*args)
        return function(*args, **(kwargs or {}))


def _with_indexing(function: Callable[..., Any], given: list[Any]) -> Any:
    with _Indexing():
        return function(*given)


def _in_graph(trace: Any, name: str, values: Values, prefer: Preference | None, out: Any) -> Any:
    results = []
    for position, value in enumerate(values):
        if callable(value) and not isinstance(value, (type, torch.Tensor)):
            given = _parameters(trace, name, position, values[0])
            results.append((position, with_side_effects(_with_indexing, value, given)))
    if not results:
        return general(name, values, prefer and tuple(prefer), out, trace)
    called = [position for position, _ in results]
    rest = [None if position in called else x for position, x in enumerate(values)]
    return _call_with(trace, name, rest, results, prefer and tuple(prefer), out)


def _inlined(function: Any, prefer: Preference | None, /, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling():  # it gave up, at a graph break in the function
        return _eagerly(_Eager(function, prefer), *args, **kwargs)
    if INLINED:
        return function(*args, **kwargs)
    traces = []

    def enter(tensors: list[Any]) -> Any:
        *traced, trace = _enter(tensors, prefer and tuple(prefer))
        traces.append(trace)
        # Within a checkpoint Dynamo refuses even a side effect that is undone.
        with_side_effects(INLINED.append, partial(_in_graph, trace))
        return traced

    def leave(tensors: list[Any]) -> Any:
        return _leave(traces[0], tensors)

    try:
        inward, outward = (torch.is_tensor, enter), (torch.is_tensor, leave)
        return call_exchanged(function, args, kwargs, inward, outward)
    finally:
        with_side_effects(INLINED.clear)


class _Eager(Fused):
    front, trace_type = TORCH, TorchTrace

    def needs_gradient(self, tensor: Any) -> bool:
        return needs_gradient(tensor)


# Past a graph break, Dynamo would try each frame of the tracer and of the function.
_eagerly = torch.compiler.disable(Fused.__call__)


class _Fused(_Eager):
    def __init__(self, function: Callable[..., Any], prefer: Preference | None = None) -> None:
        super().__init__(function, prefer)
        eager = _Eager(function, prefer)

        def entry(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return _inlined(function, prefer, *args, **kwargs)
            return _eagerly(eager, *args, **kwargs)

        # Dynamo keeps its graphs, their limit and its failures by code object.
        entry.__code__ = entry.__code__.replace()
        self._entry = entry
        # torch.compile would otherwise wrap each callable object in one and the same function.
        self._torchdynamo_orig_callable, self._torchdynamo_wrapper_id = entry, id(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._entry(*args, **kwargs)

    def as_function(self) -> Callable[..., Any]:
        return self._entry


# Dynamo may inline these, but never starts from them.
skip_code(_Fused.__call__.__code__)
skip_code(_inlined.__code__)


def _fused(function: Callable[..., Any], prefer: Preference | None = None) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return partial(_inlined, function, prefer)
    return _Fused(function, prefer)


fuse = fuse_with(_fused, "baracuda_torch")
TORCH.fused_type, TORCH.call_fused = _Eager, _inlined  # type: ignore[method-assign]
