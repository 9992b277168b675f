"""`fuse`: a function of ops as one plan, and its backward pass as another."""

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial, reduce, update_wrapper
from itertools import compress, repeat
from types import MethodType
from typing import Any, NamedTuple

from baracuda_core import backends
from baracuda_core.api import precompile
from baracuda_core.api import trace as traces
from baracuda_core.api.cached_trace import CachedTrace, Tracer, fused_op, has_dlpack
from baracuda_core.api.core_front import CORE
from baracuda_core.api.front import Front
from baracuda_core.api.function_tape import FunctionTape, RehearsalTape
from baracuda_core.api.precompile import Preloaded
from baracuda_core.api.precompile.rehearsal import Rehearsal
from baracuda_core.api.pullback import untaped
from baracuda_core.api.trace import Recording, Trace
from baracuda_core.api.traced import Traced
from baracuda_core.api.vjp import vjp as op_vjp
from baracuda_core.backends.protocol import Backend
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from baracuda_core.base.nested import call_exchanged, closed, find_nested, opened
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.planning.flat import Hole

Keywords = dict[str, Any]
Pullback = Callable[..., tuple[Any, ...]]


class Report(NamedTuple):
    """The kernels and library calls of a fused function, in order."""

    arch: str
    launches: list[str]
    backward_launches: list[str]

    def __repr__(self) -> str:
        lines = []
        for title, names in ("forward", self.launches), ("backward", self.backward_launches):
            lines.append(f"{title} on {self.arch}: {len(names)} launch{'es' * (len(names) != 1)}")
            lines += (f"  {name}" for name in names)
        return "\n".join(lines)


class Fused:
    """A function whose ops run as few kernels. docs/fusing.md says what it may do."""

    front: Front = CORE
    trace_type = Trace

    def __init__(self, function: Callable[..., Any], prefer: Preference | None = None) -> None:
        if not callable(function) or not isinstance(prefer, Preference | None):
            raise ArgumentTypeError("fuse takes a function, and optionally a bc.Preference")
        update_wrapper(self, function, updated=())
        self.function, self.prefer = function, prefer

    def __repr__(self) -> str:
        return f"fuse({getattr(self.function, '__qualname__', type(self.function).__name__)})"

    def __get__(self, instance: Any, _: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        """Compilers and exporters expect a method to be a Python function."""
        method = update_wrapper(self.as_function(), self.function, updated=())
        vars(method).update(fused=self, explain=self.explain, precompile=self.precompile)
        setattr(owner, name, method)

    def as_function(self) -> Callable[..., Any]:
        return lambda *args, **kwargs: self(*args, **kwargs)

    def __reduce__(self) -> Any:
        """A decorated function's name now leads to this object, and no longer to the function."""
        name, module = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        return name if found is self else (type(self), (self.function, self.prefer))  # type: ignore[comparison-overlap]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if traces.current():
            return self.function(*args, **kwargs)
        if not (found := _tracer(self.front, self.trace_type).find(self.function, args, kwargs)):
            return self._run(self.front, *args, **kwargs)
        values = found[0].values(self.front, found[1])
        return found[0].result(self.front.direct(fused_op(), values, self.prefer, None))

    def is_tensor(self, value: Any) -> bool:
        return has_dlpack(value) or isinstance(value, Spec)

    def needs_gradient(self, tensor: Any) -> bool:
        """As far as a tensor itself says so."""
        return False

    def _run(self, front: Front, /, *args: Any, **kwargs: Any) -> Any:
        trace = self.trace_type(front, self.prefer, find_nested(_is_number, [*args, kwargs]))
        trace.is_exposed = not isinstance(front, RehearsalTape)
        inward = self.is_tensor, lambda tensors: [*map(trace.traced, tensors)]
        try:
            with Recording(trace):
                outward = _is_traced, trace.results
                result = call_exchanged(self._opened, args, kwargs, inward, outward)
        finally:
            trace.close()
        return closed(result)

    def _opened(self, /, *args: Any, **kwargs: Any) -> Any:
        return opened(self.function(*args, **kwargs))

    def _taped(
        self, front: FunctionTape, args: Sequence[Any], kwargs: Keywords, moving: Iterable[bool]
    ) -> tuple[Any, Pullback]:
        """`moving` says of each tensor among the arguments whether its gradient is wanted."""
        outputs: list[Any] = []

        def run(*args: Any, **kwargs: Any) -> Any:
            result = self._run(front, *args, **kwargs)
            outputs.extend(map(front.taped, find_nested(self.is_tensor, result)))
            return result

        inward = self.is_tensor, lambda tensors: [*map(front.taped, tensors, moving)]
        outward = self.is_tensor, lambda tensors: [*map(untaped, tensors)]
        return call_exchanged(run, args, kwargs, inward, outward), front.pullback("vjp", outputs)

    def vjp(
        self, front: Front, args: Sequence[Any], kwargs: Keywords, wrt: Sequence[str] | None
    ) -> tuple[Any, Pullback]:
        found = front is self.front and _tracer(front, self.trace_type).find(
            self.function, args, kwargs
        )
        if found and (wanted := _wanted(found[0], wrt, self.function, args, kwargs)):
            values = found[0].values(front, found[1])
            outputs, pullback = op_vjp(front, fused_op(), values, self.prefer, wanted)
            return found[0].result(outputs), pullback
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        tensors = {name: find_nested(self.is_tensor, x) for name, x in bound.arguments.items()}
        if strays := [name for name in wrt or () if not tensors.get(name)]:
            raise ArgumentValueError(f"vjp: 'wrt' names {strays[0]!r}, which is no tensor")
        moving = [wrt is None or name in wrt for name, found in tensors.items() for _ in found]
        return self._taped(FunctionTape(front, self.prefer), bound.args, bound.kwargs, moving)

    def _rehearsed(self, rehearsal: Rehearsal, args: Sequence[Any], kwargs: Keywords) -> Report:
        """Where no argument says that it needs a gradient, all are taken to."""
        assert rehearsal.backend.gpu
        tensors = find_nested(self.is_tensor, (args, kwargs))
        moving = [*map(self.needs_gradient, tensors)]
        front = RehearsalTape(rehearsal, self.prefer, self.needs_gradient)
        result, pullback = self._taped(
            front, args, kwargs, moving if any(moving) else [True] * len(moving)
        )
        forward = len(rehearsal.launches)
        outputs = map(rehearsal.spec, find_nested(self.is_tensor, result))
        with suppress(UnsupportedError):  # it has no backward pass
            pullback(*(x for x in outputs if x.dtype.inexact))
        launches = rehearsal.launches
        return Report(rehearsal.backend.gpu.arch, launches[:forward], launches[forward:])

    def _rehearsal(self, backend: Backend, device: str) -> Rehearsal:
        return Rehearsal(backend, device, self.front.spec)

    def explain(self, /, *args: Any, arch: str | None = None, **kwargs: Any) -> Report:
        """What a call on such tensors, or bc.Specs, would launch. It needs no GPU."""
        arch = arch or ("sm_90a" if backends.default_device() == "cpu" else None)
        return self._rehearsed(self._rehearsal(*precompile.target(None, arch)), args, kwargs)

    def precompile(self, /, *args: Any, arch: str | None = None, **kwargs: Any) -> Preloaded:
        """Compiles and loads both passes of such a call. With `arch` it only fills the cache."""
        backend, device = precompile.target(None, arch)
        if not backend.gpu:
            return Preloaded(0, 0)
        rehearsal = self._rehearsal(backend, device)
        self._rehearsed(rehearsal, args, kwargs)
        # With no gradient wanted, the forward pass saves nothing, and is another kernel.
        self._taped(RehearsalTape(rehearsal, self.prefer), args, kwargs, repeat(False))
        return precompile.compiled(backend, [*rehearsal.kernels])


@cache
def _tracer(front: Front, trace_type: type[Trace]) -> Tracer:
    return Tracer(front, trace_type, Fused)


def _wanted(
    cached: CachedTrace,
    wrt: Sequence[str] | None,
    function: Any,
    args: Sequence[Any],
    kwargs: Keywords,
) -> tuple[bool, ...]:
    """A flag for each tensor of the program, if its pullback is the function's own: one that takes
    a cotangent for each result, and gives the gradients of `wrt` in the order of the signature."""
    if (key := None if wrt is None else (*wrt,)) not in cached.wanted:
        bound = inspect.signature(function).bind(*args, **kwargs).arguments
        names = [name for name, x in bound.items() for _ in find_nested(has_dlpack, x)]
        in_order = not find_nested(has_dlpack, kwargs) and len(names) == len(cached.arguments)
        moving = [i for i, name in zip(cached.arguments, names) if wrt is None or name in wrt]
        tensors = [x for x in cached.sources if type(x) in (Hole, Spec)]
        flags = tuple(type(x) is Hole and x.index in moving for x in tensors)
        outputs = [x.index for x in leaves(cached.returns) if type(x) is Hole]
        alike = [x.index for x in compress(tensors, flags)] == moving
        alike &= outputs == [*range(len(outputs))] and {*(wrt or ())} <= {*names}
        alike &= len({*cached.arguments}) == len(cached.arguments)
        cached.wanted[key] = flags if in_order and alike else ()
    return cached.wanted[key]


def _is_traced(value: Any) -> bool:
    return isinstance(value, Traced)


def _is_number(value: Any) -> bool:
    return type(value) is float or type(value) is int


def as_fused(function: Any, prefer: Preference | None) -> Fused | None:
    """For a fused function or method. `prefer` replaces its own."""
    is_method = isinstance(function, MethodType)
    found = getattr(function.__func__, "fused", function.__func__) if is_method else function
    if not isinstance(found, Fused):
        return None
    plain = MethodType(found.function, function.__self__) if is_method else found.function
    return type(found)(plain, prefer or found.prefer)


def fuse_with(kind: Callable[..., Any], package: str) -> Callable[..., Any]:
    def fuse(function: Any = None, /, *, prefer: Preference | None = None) -> Any:
        """The function, with its ops run as few kernels in both passes. It is a decorator too."""
        return partial(kind, prefer=prefer) if function is None else kind(function, prefer)

    fuse.__module__, fuse.__qualname__ = package, "fuse"
    return fuse


fuse = fuse_with(Fused, "baracuda_core")
CORE.fused_type = Fused
