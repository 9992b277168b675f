"""The ops that take functions of scalars, such as flex_attention, within a trace."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from baracuda_core.api.exposure import exposed
from baracuda_core.api.front import Values
from baracuda_core.api.guards import StandIn
from baracuda_core.api.traced import Traced
from baracuda_core.api.users_line import users_line
from baracuda_core.base.dtypes import int64
from baracuda_core.base.errors import ArgumentTypeError, BaracudaError
from baracuda_core.base.preference import Preference
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import is_symbolic, is_tensor
from baracuda_core.planning.flat import map_tree
from baracuda_core.planning.inference import AS_THEY_ARE, Inferred, bind, blame
from baracuda_core.planning.namespace import Namespace
from baracuda_core.planning.scalars import Scalars


class ScalarFunctions:
    """What depends on such a function's parameters becomes nodes. All else stays in the trace."""

    def __init__(self, trace: Any) -> None:
        self.trace, self.scalars, self.is_running = trace, Scalars(), False

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        named = dict(zip(op.names, values))
        given = {name: named[name] for name in op.entry.functions if callable(named[name])}
        results = {name: self._returned(op, name, f, values[0]) for name, f in given.items()}
        return self.call_with(op, values, results, prefer, out)

    def parameters(self, op: Op, name: str, first: Any) -> list[Traced]:
        """For the function `name` of an op whose first argument is `first`."""
        like = op.parameters[0].bind(self.trace.own(op, [first])[0], AS_THEY_ARE)
        types, given = {"wide": like.dtype.wide, "int64": int64}, op.entry.functions[name].items()
        return [self._traced(self.scalars.parameter(n, types[t], like.device)) for n, t in given]

    def call_with(
        self, op: Op, values: Values, results: dict[str, Any], prefer: Preference | None, out: Any
    ) -> Any:
        """An op whose functions gave these `results` runs as its composite."""
        trace = self.trace
        named = dict(zip(op.names, trace.settled(op, trace.own(op, values), out is None)))
        ops = _Calls(trace, prefer)
        try:
            for name, x in results.items():
                if not (isinstance(x, int | float) or is_tensor(x) or is_symbolic(x)):
                    raise ArgumentTypeError(f"{name} returns {x!r}; it must return a scalar")
                named[name] = self.scalars.closure(trace.traced(x).value if is_tensor(x) else x)
            Inferred(op, [*named.values()])
            made = op.composite({**bind(op, [*named.values()], AS_THEY_ARE), "ops": ops})
        except BaracudaError as error:
            raise blame(op, error) from None
        return trace.deliver(op, op.public([ops.made[id(value)] for value in made]), out)

    def applied(self, op: Op, values: Values) -> Any:
        """The result of an op that depends on a parameter, and None for any other."""
        if not self.scalars.takes(values):
            return None
        return op.public(
            [*map(self._traced, _at_users_line(self.scalars.apply, op, values, False))]
        )

    def is_scalar(self, x: Traced) -> bool:
        return x.value.ops is self.scalars

    def element(self, x: Traced, axis: int, index: Traced | int) -> Traced:
        at = index.value if isinstance(index, Traced) else index
        return self._traced(_at_users_line(self.scalars.element, x.value, axis, at))

    def shown(self, tensor: Any) -> Any:
        """A closed-over tensor, which a running function may index."""
        return self.trace.traced(tensor) if self.is_running else tensor

    def _traced(self, value: Value) -> Traced:
        made: Traced = self.trace.traced_type(self.trace, value, False)
        return made

    def _returned(self, op: Op, name: str, function: Any, first: Any) -> Any:
        outer, self.is_running = self.is_running, True
        try:
            given = self.parameters(op, name, first)
            if type(function) is not StandIn:
                _require_arity(function, name, [*op.entry.functions[name]])
            return (function if self.trace.indexes_own else exposed(self.trace, function))(*given)
        except BaracudaError as error:
            raise blame(op, error) from None
        finally:
            self.is_running = outer


class _Calls(Namespace):
    """A composite's ops, as calls of the traced function's own."""

    def __init__(self, trace: Any, prefer: Preference | None) -> None:
        self.trace, self.prefer = trace, prefer
        self.made: dict[int, Traced] = {}  # by the id of its Value

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        trace = self.trace
        given = map_tree(
            lambda x: trace.traced_type(trace, x, True) if isinstance(x, Value) else x, values
        )
        results = [*leaves(trace.call(op, given, self.prefer, None))]
        self.made.update((id(x.value), x) for x in results)
        return [x.value for x in results]


def _at_users_line(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except BaracudaError as error:
        raise type(error)(f"{users_line()}: {error}") from None


def _require_arity(function: Any, name: str, parameters: list[str]) -> None:
    try:
        with suppress(ValueError):  # it has no signature
            inspect.signature(function).bind(*parameters)
    except TypeError:
        raise ArgumentTypeError(f"{name} must take ({', '.join(parameters)})") from None
