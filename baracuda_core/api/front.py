"""What the core and each adapter share: a function for every op, over the native call path."""

import linecache
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from baracuda_core import catalog
from baracuda_core.api.dispatching import Dispatching, misplaced, needs_preparing
from baracuda_core.api.dispatching import Values as Values
from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, BaracudaError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec, as_device
from baracuda_core.base.value import Counted, Value
from baracuda_core.catalog import signature
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import Leaves
from baracuda_core.catalog.surface import SUBMODULES, Surface, docstring
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.inference import as_value, bind, blame, infer
from baracuda_core.planning.namespace import Namespace, leaves, map_leaves
from baracuda_core.planning.selection import preference_within

# While a function is being fused, the last of these is offered each call of any front's ops, as
# (name, values, prefer, out). It returns NotImplemented to let the call run.
REDIRECTS: list[Callable[..., Any]] = []
# Likewise while a compiler steps through one. It rewrites a list that it saw change, which would
# lose what other threads put there.
INLINED: list[Callable[..., Any]] = []


class Front(Dispatching):
    """One framework's way into the core. A subclass says how its tensors are made and read."""

    surface: Surface
    fused_type: Any  # its subclass of `Fused`, for the ops that take functions

    def call_fused(self, function: Callable[..., Any], prefer: Any, /, *args: Any) -> Any:
        return self.fused_type(function, prefer)(*args)

    def spec(self, tensor: Any) -> Spec:
        raise NotImplementedError

    def default_device(self) -> Any:
        raise NotImplementedError

    def item(self, tensor: Any, name: str) -> Any:
        """Reads back what the parameter `name` takes as an int."""
        return tensor.item()

    def part(self, vector: Value, start: int, length: int) -> Value:
        """Of a result whose length was just read back. The device idles until this returns."""
        return vector.narrow(0, start, length)

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        """One entry for each of `op.results`, for arguments that are `prepared`."""
        results: list[Any] = self.dispatcher(op, saved)(*values, prefer, out)
        return results

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        values, made = self._prepared(op, values, prefer)
        if made and out is None:
            return op.public([value and value.data for value in made()])
        return op.public(self.results(op, values, prefer, False, out))

    def across_ranks(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        """No plan holds a transfer, so a parallel op's composite runs call by call."""
        *others, group = values
        infer(op, [*others, None], self.spec)  # a bad call fails before any rank waits for it
        ops = self.namespace(prefer)
        try:
            arguments = bind(op, values, Leaves(ops.wrap, lambda number: number))
            arguments.update(group=self.collectives(group, ops), ops=ops)
            result = op.composite(arguments)
        except BaracudaError as error:
            raise blame(op, error) from None
        if out is None:
            return result.data
        return self.call(catalog.find("astype"), (result.data, result.dtype), prefer, out)

    def collectives(self, group: Any, ops: "FrontOps") -> Any:
        """The framework's group as a `families.parallel.collectives.Collectives`."""
        return group

    def prepared(self, op: Op, values: Values, prefer: Preference | None) -> Values:
        """Settles what a plan cannot: the default device, a random key, a size from the data."""
        return self._prepared(op, values, prefer)[0]

    def _prepared(
        self, op: Op, values: Values, prefer: Preference | None
    ) -> tuple[Values, Callable[[], Sequence[Value | None]] | None]:
        """With a way to the results, if counting has done the op's work."""
        if not needs_preparing(op):
            return values, None
        named, made = dict(zip(op.names, values)), None
        generators = [parameter.name for parameter in op.of_type("Generator")]
        ops, size = self.namespace(prefer), op.entry.dynamic_size
        try:
            others = [None if name in generators else value for name, value in named.items()]
            bound = bind(op, others, Leaves(ops.wrap, lambda number: number))
            for name in misplaced(op, bound):
                bound[name] = _empty_like(ops, bound[name], bound["device"])
                named[name] = bound[name].data
            tensors = [v for v in leaves([*bound.values()]) if isinstance(v, Value)]
            first = min(tensors, key=lambda tensor: tensor.device == "cpu", default=None)
            device, beside = (first.device, first.data) if first else (bound.get("device"), None)
            if device is None:
                device = named["device"] = as_device(self.default_device())
            for name in generators:
                named[name] = (
                    self.random_key(named[name], device, beside) if op.is_stateful(bound) else None
                )
            if size and size.is_open(named[size.parameter]):
                counted = op.count({**bound, "op": op, "ops": ops})
                counted, finish = counted if isinstance(counted, Counted) else (counted, None)
                is_tensor = isinstance(counted, Value)
                found = self.item(counted.data, size.parameter) if is_tensor else counted
                named[size.parameter] = found
                if finish and type(found) is int:
                    made = partial(finish, partial(self.part, length=found))
        except BaracudaError as error:
            raise blame(op, error) from None
        return [named[name] for name in op.names], made

    def namespace(self, prefer: Preference | None) -> "FrontOps":
        return FrontOps(self, prefer)

    def body(self, op: Op, values: str) -> list[str]:
        """The lines of an op's function. `dispatch` and `general` are in scope."""
        dispatched = f"dispatch({values}prefer, out)"
        if not needs_preparing(op) and not self.framework:
            return [f"return {dispatched}"]
        # A generator is no tensor, and only the general path draws from one.
        tests = [f"{parameter.name} is None" for parameter in op.of_type("Generator")]
        tests.append(f"(result := {dispatched}) is not NotImplemented")
        return [f"return result if {' and '.join(tests)} else general(({values}), prefer, out)"]

    def scope(self, op: Op) -> dict[str, Any]:
        return {"dispatch": self.dispatcher(op), "general": partial(self.call, op)}

    def function(self, op: Op) -> Callable[..., Any]:
        parameters = self.surface.parameters(op)
        lines = signature.prologue(parameters)
        values = "".join(f"{name}, " for name in op.names)
        out = "out" if "out" in self.surface.keywords else None
        if "key" in self.surface.random_keywords and "key" not in op.names:
            lines += (f"if key is not None: {p.name} = key" for p in op.of_type("Generator"))
        if parameters[-1].name == "requires_grad":
            again = "".join(f"{p.name}={p.name}, " for p in parameters[:-1])
            lines.append(f"if requires_grad: return {op.name}({again}).requires_grad_()")
        offer = f"_made := _to[-1]({op.name!r}, ({values}), prefer, {out})"
        lines.append(f"if (_to := _inlined or _redirects) and ({offer}) is not NotImplemented:")
        lines.append("    return _made")
        if op.entry.collective:
            lines.append(f"if group is not None: return across_ranks(({values}), prefer, {out})")
        if op.entry.functions:  # which only a trace can call
            lines.append(f"return call_fused(positional, prefer, {values}{out})")
        else:
            lines += self.body(op, values)
        if "inplace" in op.names and "out" in self.surface.keywords:
            lines.insert(0, f"if inplace: out = {op.dynamic[0]}")
        source = f"def {op.name}({signature.declaration(parameters, lambda _: '')}):\n"
        source += "".join(f"    {line}\n" for line in lines)
        if op.entry.functions:
            named = "".join(f"{name}={name}, " for name in op.names) + "out=out" * bool(out)
            source += f"def positional({values}out):\n    return {op.name}({named})\n"
            source += "positional.takes_functions = True\n"
        filename = f"<{self.surface.module}.{op.name}>"
        linecache.cache[filename] = len(source), None, source.splitlines(True), filename
        scope = {**self.scope(op), "across_ranks": partial(self.across_ranks, op)}
        scope.update(_redirects=REDIRECTS, _inlined=INLINED)
        scope["call_fused"] = self.call_fused
        exec(compile(source, filename, "exec"), scope)
        function: Callable[..., Any] = scope[op.name]
        function.__module__, function.__doc__ = self.surface.module, docstring(op)
        function.__annotations__ = {p.name: self.surface.annotation(p) for p in parameters}
        synonyms = self.surface.synonyms(op)
        return _with_synonyms(function, synonyms) if synonyms else function

    def serve(self, module: dict[str, Any]) -> None:
        """Makes every op an attribute of a module, built at its first use."""

        def attribute(name: str) -> Any:
            if name in SUBMODULES:
                members = [n for n in catalog.names() if n.startswith(f"{name}_")]
                members = [n for n in members if not catalog.find(n).entry.serves]
                made: Any = SimpleNamespace(**{n.partition("_")[2]: attribute(n) for n in members})
            elif name in module:
                return module[name]
            elif name in self.surface.lazy_modules:
                made = import_module(f"{self.surface.module}.{name}")
            elif name.startswith("_") and name[1:] in catalog.names():  # also an internal op
                made = self.function(catalog.find(name[1:]))
            elif name.startswith("_"):
                raise AttributeError(f"module {self.surface.module!r} has no attribute {name!r}")
            else:
                try:
                    made = self.function(catalog.public(name))
                except ArgumentValueError as error:
                    raise AttributeError(f"{self.surface.module}: {error}") from None
            return module.setdefault(name, made)

        def listing() -> list[str]:
            own = (name for name in module if not name.startswith("_"))
            return sorted(
                {
                    *own,
                    *SUBMODULES,
                    *self.surface.lazy_modules,
                    *(op.name for op in catalog.listed()),
                }
            )

        module.update(__getattr__=attribute, __dir__=listing)


def _empty_like(ops: "FrontOps", x: Value, device: str) -> Value:
    order = geometry.memory_order(x.shape, x.strides)
    stored: Value = ops.empty([x.shape[d] for d in order], dtype=x.dtype, device=device)
    return stored.permute(*map(order.index, range(x.ndim)))


def _with_synonyms(function: Callable[..., Any], synonyms: dict[str, str]) -> Callable[..., Any]:
    @wraps(function)
    def respelt(*args: Any, **kwargs: Any) -> Any:
        for other in synonyms.keys() & kwargs.keys():
            if (own := synonyms[other]) in kwargs:
                raise ArgumentTypeError(f"{function.__name__}: '{other}' repeats '{own}'")
            kwargs[own] = kwargs.pop(other)
        return function(*args, **kwargs)

    return respelt


class FrontOps(Namespace):
    """Ops on a framework's tensors, wrapped as Values."""

    def __init__(self, front: Front, prefer: Preference | None) -> None:
        self.front, self.prefer = front, prefer

    def wrap(self, tensor: Any) -> Value:
        return as_value(self.front.spec(tensor), self, tensor)

    def preference_for(self, op: Op) -> Preference | None:
        return self.prefer and preference_within(op, self.prefer)

    def apply(self, op: Op, values: Values, saved: Saved, out: Any = None) -> list[Any]:
        arguments = flatten_arguments(op, values)
        values = arguments.filled([value.data for value in arguments.tensors])
        prefer = self.preference_for(op)
        values, out = self.front.prepared(op, values, prefer), map_leaves(lambda x: x.data, out)
        results = self.front.results(op, values, prefer, saved, out)
        wrapped: list[Any] = map_leaves(self.wrap, results[: len(op.results)])
        return wrapped
