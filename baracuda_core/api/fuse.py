"""`fuse`: a function of ops as one plan, and its backward pass as another."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

from baracuda_core import backends
from baracuda_core.api import precompile
from baracuda_core.api import trace as traces
from baracuda_core.api.core_front import CORE
from baracuda_core.api.front import Front
from baracuda_core.api.precompile import Preloaded
from baracuda_core.api.precompile.rehearsal import Rehearsal
from baracuda_core.api.pullback import TapedFront, untaped
from baracuda_core.api.trace import Trace
from baracuda_core.api.traced import Traced
from baracuda_core.backends.protocol import Backend
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import find_nested, map_nested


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

    def __get__(self, instance: Any, _: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if traces.current():
            return self.function(*args, **kwargs)
        return self._run(self.front, args, kwargs)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, Spec) or hasattr(type(value), "__dlpack__")

    def _run(self, front: Front, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        numbers = find_nested(lambda x: isinstance(x, int), (args, kwargs))
        trace = self.trace_type(front, self.prefer, numbers)
        try:
            args, kwargs = map_nested(self.is_tensor, trace.traced, (args, kwargs))
            with traces.recording(trace):
                result = self.function(*args, **kwargs)
            made = iter(trace.results(find_nested(_is_traced, result)))
        finally:
            trace.close()
        return map_nested(_is_traced, lambda _: next(made), result)

    def _taped(
        self,
        front: TapedFront,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        wrt: Sequence[str] | None,
    ) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        if strays := [name for name in wrt or () if name not in bound.arguments]:
            raise ArgumentValueError(f"'wrt' names {strays[0]!r}, which is no argument")
        for name, value in bound.arguments.items():
            taped = partial(front.taped, source=wrt is None or name in wrt)
            bound.arguments[name] = map_nested(self.is_tensor, taped, value)
        result = self._run(front, bound.args, bound.kwargs)
        outputs = [*map(front.taped, find_nested(self.is_tensor, result))]
        return map_nested(self.is_tensor, untaped, result), front.pullback("vjp", outputs)

    def vjp(
        self, front: Front, args: Sequence[Any], kwargs: dict[str, Any], wrt: Sequence[str] | None
    ) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        return self._taped(TapedFront(front, self.prefer), args, kwargs, wrt)

    def _rehearsed(
        self, backend: Backend, device: str, args: Any, kwargs: Any
    ) -> tuple[Rehearsal, Report]:
        assert backend.gpu
        rehearsal = Rehearsal(backend, device, self.front.spec)
        result, pullback = self._taped(
            TapedFront(rehearsal, self.prefer, lambda x: x), args, kwargs, None
        )
        forward = len(rehearsal.launches)
        outputs = map(rehearsal.spec, find_nested(self.is_tensor, result))
        with suppress(UnsupportedError):  # it has no backward pass
            pullback(*(x for x in outputs if x.dtype.inexact))
        return rehearsal, Report(
            backend.gpu.arch, rehearsal.launches[:forward], rehearsal.launches[forward:]
        )

    def explain(self, /, *args: Any, arch: str | None = None, **kwargs: Any) -> Report:
        """What a call on such tensors, or bc.Specs, would launch. With `arch` it needs no GPU."""
        return self._rehearsed(*precompile.target(None, arch or _arch_if_absent()), args, kwargs)[1]

    def precompile(self, /, *args: Any, arch: str | None = None, **kwargs: Any) -> Preloaded:
        """Compiles and loads both passes of such a call. With `arch` it only fills the cache."""
        backend, device = precompile.target(None, arch)
        if not backend.gpu:
            return Preloaded(0, 0)
        return precompile.compiled(
            backend, [*self._rehearsed(backend, device, args, kwargs)[0].kernels]
        )


def _is_traced(value: Any) -> bool:
    return isinstance(value, Traced)


def _arch_if_absent() -> str | None:
    return "sm_90a" if backends.default_device() == "cpu" else None


def fuse_with(kind: type[Fused]) -> Callable[..., Any]:
    def fuse(function: Any = None, /, *, prefer: Preference | None = None) -> Any:
        """The function, with its ops run as few kernels in both passes. It is a decorator too."""
        return partial(kind, prefer=prefer) if function is None else kind(function, prefer)

    return fuse


fuse = fuse_with(Fused)
