"""A fused function whose guards hold need not run: its last trace is its program."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, NoReturn

import numpy as np

from baracuda_core import _native, array_api, catalog
from baracuda_core.api.front import REDIRECTS, Front, Values
from baracuda_core.api.guards import Guards, Opaque, Sandbox, StandIn, place_of
from baracuda_core.api.trace import Recording, Trace, current
from baracuda_core.api.traced import Traced
from baracuda_core.base.dtypes import DType, int32
from baracuda_core.base.errors import BaracudaError
from baracuda_core.base.nested import find_nested
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import RUNTIME, STATIC
from baracuda_core.planning import program as programs
from baracuda_core.planning.flat import Hole, map_tree

_CONSTANTS = bool, int, float, complex, str, type(None), type(...), DType


class CachedTrace:
    """The one call of the op `fused` that a trace came to. With no `text`, it came to more."""

    traced, text = False, ""
    named: Any = None  # makes the named tuple that the function returns, if it does
    sources: list[Any]  # a Hole for a tensor, a Spec for a random key, or a number
    arguments: list[int]  # the tensors among the function's arguments
    device: str
    returns: Any  # with a Hole for each output
    constants: list[int]  # the outputs that have no derivative, where the others would

    def __init__(self) -> None:
        self.wanted: dict[Any, tuple[bool, ...]] = {}  # for `vjp`, by its `wrt`

    def values(self, front: Front, tensors: Sequence[Any]) -> Values:
        operands = []
        for source in self.sources:
            if type(source) is Hole:
                source = tensors[source.index]
            elif type(source) is Spec:
                source = front.random_key(None, source.device, tensors[0])
            operands.append(source)
        return self.text, operands, (), self.device

    def detached(self, outputs: Sequence[Any]) -> Sequence[Any]:
        if not self.constants:
            return outputs
        return [x.detach() if k in self.constants else x for k, x in enumerate(outputs)]

    def result(self, outputs: Sequence[Any]) -> Any:
        outputs = self.detached(outputs)
        if type(self.returns) is Hole:
            return outputs[self.returns.index]
        made = map_tree(lambda x: outputs[x.index] if type(x) is Hole else x, self.returns)
        return self.named(made) if self.named else made


class Tracer:
    """One front's. It is the policy of its sandboxes."""

    sandbox_type: Callable[..., Sandbox] = Sandbox

    def __init__(self, front: Front, trace_type: type[Trace], fused_type: type) -> None:
        self.front, self.trace_type, self.fused_type = front, trace_type, fused_type
        self._constants = {*_CONSTANTS, *trace_type.constant_types, type}
        self._constants |= {type(np.dtype(code)) for code in "?bhilBHILefdFD"}
        names, keyings = ["guards", "tensor", "settings"], [STATIC, RUNTIME, STATIC]
        # The cache of plans serves as the map from a key to its CachedTrace.
        self._find = _native.Dispatcher(
            "fuse",
            names,
            keyings,
            [],
            lambda *_: _native.Plan(CachedTrace()),
            front.framework,
            True,
        ).builtin()

    def is_tensor(self, value: Any) -> bool:
        return has_dlpack(value)

    def is_constant(self, value: Any) -> bool:
        if type(value) is type:  # any other class has attributes that may change
            return issubclass(value, np.generic) or value in _CONSTANTS
        return type(value) in self._constants

    def pure(self, function: Any) -> Callable[..., Any] | None:
        is_op = (
            type(function) is FunctionType and function.__globals__.get("_redirects") is REDIRECTS
        )
        if is_op or getattr(function, "__module__", None) == "math":
            made: Callable[..., Any] = function
            return made
        if type(function) is FunctionType and function.__module__.startswith(array_api.__name__):
            return partial(_in_trace, function)
        return partial(_on_traced, function) if self.trace_type.stands_for_op(function) else None

    def inner(self, value: Any) -> str | None:
        return "function" if isinstance(value, self.fused_type) else None

    def find(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[CachedTrace, list[Any]] | None:
        """With the tensors that its Holes count. None if the function has to run."""
        code = getattr(function, "__code__", None)
        if type(code) is not CodeType:
            return None
        # What an op reads is what the functions that it is given read.
        inner = [*map(_code, args)] if "takes_functions" in function.__dict__ else ()
        if (guards := _guards(id(code), code, *inner)).is_opaque:
            return None
        values: list[Any] = [(function, args, (*kwargs,), (*kwargs.values(),))]
        while (settings := self.trace_type.settings()) is not None:
            key, tensors = self._key(guards.extend(values))
            try:
                found = self._find(key, tensors, (guards, settings))
            except BaracudaError:  # the function may read only the shape of such a tensor
                break
            if found is NotImplemented:
                break
            if not found.traced:
                made = self._traced(self.sandbox_type(guards, [*values], self), tensors)
                if len(guards.reads) >= len(values) and not guards.is_opaque:
                    continue  # the key lacks what the function went on to read
                vars(found).update(vars(made), traced=True)
            return (found, tensors) if found.text and tensors else None
        return None

    def _key(self, values: list[Any]) -> tuple[list[Any], list[Any]]:
        """Constants by value, and all else by type. Then the distinct tensors."""
        key, constants = [], self._constants
        places: dict[int, int] = {}
        tensors: list[Any] = []
        for value in values:
            kind: Any = type(value)
            if kind in constants:
                key.append(value)
            elif _is_tensor_type(kind):
                if (place := places.setdefault(id(value), len(tensors))) == len(tensors):
                    tensors.append(value)
                key.append((None, place))
            else:
                key.append(kind)
        return key, tensors

    def _traced(self, sandbox: Sandbox, tensors: list[Any]) -> CachedTrace:
        """Any error is left for the function's real run to raise."""
        try:
            return Capture(self.front, sandbox, tensors).trace(self.trace_type)
        except Exception as error:
            sandbox.guards.is_opaque |= isinstance(error, Opaque)
            return CachedTrace()
        finally:
            sandbox.values.clear()  # it is in a cycle with its stand-ins


def has_dlpack(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


@lru_cache(maxsize=1024)
def _is_tensor_type(kind: Any) -> bool:
    return hasattr(kind, "__dlpack__")


@lru_cache(maxsize=1024)
def _guards(number: int, code: CodeType, *inner: Any) -> Guards:
    return Guards()


def _code(value: Any) -> Any:
    function = value.func if type(value) is partial else value
    return getattr(function, "__code__", None) if callable(function) else None


def _on_traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Given a traced tensor, one of a framework's functions only records our op."""
    if not any(isinstance(x, Traced) for x in leaves([args, [*kwargs.values()]])):
        raise Opaque
    return _in_trace(function, *args, **kwargs)


def _in_trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """It gets closed-over tensors as traced ones."""
    trace = current()
    assert trace

    def traced(x: Any) -> Any:
        return trace.traced(x) if type(x) is StandIn else x

    return function(*map_tree(traced, args), **{k: map_tree(traced, x) for k, x in kwargs.items()})


class Capture(Front):
    """A front that runs nothing, and takes one call: that of the whole program."""

    def __init__(self, front: Front, sandbox: Sandbox, tensors: list[Any]) -> None:
        self.front, self.sandbox = front, sandbox
        self.places = {id(tensor): place for place, tensor in enumerate(tensors)}
        self.keys: list[Spec] = []
        self.made = CachedTrace()

    def real(self, tensor: Any) -> Any:
        return self.sandbox.values[place_of(tensor)[1]] if type(tensor) is StandIn else tensor

    def place(self, tensor: StandIn) -> int:
        """-1 for one that was read for the first time in this run, which is then traced again."""
        return self.places.get(id(self.real(tensor)), -1)

    def _is_tensor(self, value: Any) -> bool:
        return self.sandbox.policy.is_tensor(self.real(value))

    def spec(self, tensor: Any) -> Spec:
        if type(tensor) is not Spec and not self._is_tensor(tensor):
            raise Opaque
        return tensor if type(tensor) is Spec else self.front.spec(self.real(tensor))

    def random_key(self, generator: Any, device: str, beside: Any) -> Spec:
        if generator is not None:
            raise Opaque
        self.keys.append(key := Spec((4,), int32, None, device))
        return key

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        made = self.made
        if op.name != "fused" or made.text:
            raise Opaque
        made.text, operands, _, made.device = values
        made.sources = [Hole(self.place(x)) if type(x) is StandIn else x for x in operands]
        if [x for x in made.sources if type(x) is Spec] != self.keys:
            raise Opaque  # an unused draw moves the generator all the same
        return [[*map(Hole, range(len(programs.read(made.text).outputs)))]]

    def call(self, *_: Any, **__: Any) -> NoReturn:
        raise Opaque

    across_ranks = default_device = call

    def trace(self, trace_type: type[Trace]) -> CachedTrace:
        sandbox, made = self.sandbox, self.made
        function, args, names, named = sandbox.given(0)
        given = [*args, *named]
        trace = trace_type(self, None, find_nested(lambda x: type(x) in (int, float), given))
        made.arguments, sandbox.shown = [], trace.functions.shown

        def traced(x: Any) -> Any:
            if type(x) is not StandIn or not self._is_tensor(x):
                return x
            made.arguments.append(self.place(x))
            return trace.traced(x)

        try:
            with Recording(trace):
                given = map_tree(traced, given)
                for copy in find_nested(lambda x: type(x) is list, (*given,)):
                    sandbox.watch(copy)
                result = function(*given[: len(args)], **dict(zip(names, given[len(args) :])))
                sandbox.check_unchanged()
                outputs = [x for x in leaves(result) if isinstance(x, Traced)]
                holes = trace.results(outputs)
            if isinstance(result, tuple) and hasattr(result, "_fields"):
                made.named, result = type(result)._make, (*result,)  # type: ignore[attr-defined]
            made.returns = map_tree(partial(_returned, iter(holes), sandbox), _plain(result))
            self.note_constants(trace, outputs, holes)
        finally:
            trace.close()
        return made

    def note_constants(self, trace: Trace, outputs: list[Traced], holes: list[Hole]) -> None:
        trace.recorder.sources.update({n: self.real(x) for n, x in trace.recorder.sources.items()})
        constant = trace.constants([x.value for x in outputs])
        self.made.constants = [h.index for h, x in zip(holes, outputs) if x.value.data in constant]


def _plain(tree: Any) -> Any:
    """An inner named tuple would lose its names."""
    if isinstance(tree, list | tuple):
        if type(tree) not in (list, tuple):
            raise Opaque
        for item in tree:
            _plain(item)
    return tree


def _returned(holes: Any, sandbox: Sandbox, value: Any) -> Any:
    found = next(holes) if isinstance(value, Traced) else value
    if type(found) is not Hole and not sandbox.policy.is_constant(found):
        raise Opaque
    return found


@cache
def fused_op() -> Op:
    return catalog.find("fused")
