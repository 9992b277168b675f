"""What the core and each adapter share: a function for every op, over the native call path."""

import linecache
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from baracuda_core import _native, catalog
from baracuda_core._native import Term
from baracuda_core.api import tuning
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import forks
from baracuda_core.base.errors import ArgumentValueError, BaracudaError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec, View, as_device, ordinal_of
from baracuda_core.base.value import Counted, Value
from baracuda_core.catalog import signature
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import Leaves
from baracuda_core.catalog.surface import SUBMODULES, Surface, docstring
from baracuda_core.planning.blueprint import Blueprint, Seen, program_of
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.inference import as_value, bind, blame, infer
from baracuda_core.planning.namespace import Namespace, leaves, map_leaves
from baracuda_core.planning.selection import preference_within

Values = Sequence[Any]
# make(*arguments); the last arguments go by `keywords`.
Maker = tuple[Callable[..., Any], tuple[Any, ...], tuple[str, ...]]

# While a function is being fused, the last of these is offered each call of any front's ops, as
# (name, values, prefer, out). It returns NotImplemented to let the call run.
REDIRECTS: list[Callable[..., Any]] = []
# Likewise while a compiler steps through one. It rewrites a list that it saw change, which would
# lose what other threads put there.
INLINED: list[Callable[..., Any]] = []


class Front:
    """One framework's way into the core. A subclass says how its tensors are made and read."""

    surface: Surface
    framework: _native.Framework | None = None

    def __init__(self) -> None:
        self._dispatchers: dict[tuple[Op, Saved | None], Callable[..., Any]] = {}

    def spec(self, tensor: Any) -> Spec:
        raise NotImplementedError

    def maker(self, spec: Spec) -> Maker | None:
        """How to allocate a result. None asks for a bc.Tensor."""
        raise NotImplementedError

    def view(self, base: Any, view: View) -> Any:
        raise NotImplementedError

    def default_device(self) -> Any:
        raise NotImplementedError

    def random_key(self, generator: Any, device: str, beside: Any) -> Any:
        """Four fresh 32-bit words on `device`. `beside` is one of the call's tensors, or None."""
        raise NotImplementedError

    def item(self, tensor: Any) -> Any:
        return tensor.item()

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        """One entry for each of `op.results`, for arguments that are `prepared`."""
        results: list[Any] = self.dispatcher(op, saved)(*values, prefer, out)
        return results

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        """The general path, which any call may take."""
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
                found = self.item(counted.data) if isinstance(counted, Value) else counted
                named[size.parameter] = found
                made = partial(finish, found) if finish and type(found) is int else None
        except BaracudaError as error:
            raise blame(op, error) from None
        return [named[name] for name in op.names], made

    def namespace(self, prefer: Preference | None) -> "FrontOps":
        return FrontOps(self, prefer and prefer._replace(choice=None))

    def dispatcher(self, op: Op, saved: Saved | None = None) -> Callable[..., Any]:
        """(*values, prefer, out) -> all of `op.results`, for arguments that are `prepared`.

        With no `saved`, it is the one behind the op's function: it takes any arguments, and gives
        the public result, or NotImplemented for a call that must take the general path.
        """
        if (key := (op, saved)) not in self._dispatchers:
            resolve = self.resolve if saved is None else partial(self._resolve_listed, saved)
            self._dispatchers[key] = self.new_dispatcher(op, partial(resolve, op), saved is None)
        return self._dispatchers[key]

    def new_dispatcher(
        self, op: Op, resolve: Callable[..., _native.Plan | None], records: bool = False
    ) -> Callable[..., Any]:
        keyings = [*(p.keying for p in op.parameters), signature.STATIC, signature.RUNTIME]
        names = [*op.names, "prefer", "out"]
        mutates = [name in op.entry.mutates for name in names] if op.entry.mutates else []
        made = _native.Dispatcher(
            op.name, names, keyings, mutates, resolve, self.framework, records
        )
        return made.builtin()

    def direct(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        """As the op's function, for a call that no fused function is to see."""
        result = self.dispatcher(op)(*values, prefer, out)
        return self.call(op, values, prefer, out) if result is NotImplemented else result

    def preference(self, given: Any) -> Preference:
        """From what a dispatcher of this front was given for `prefer`."""
        return Preference() if given is None else given

    def resolve(self, op: Op, arguments: Values, described: Values) -> _native.Plan | None:
        """Called by the native dispatcher on a cache miss."""
        *values, prefer, out = arguments
        seen = seen_in(described)
        if not needs_preparing(op) or (keyed := self.keyed(op, values, seen)) is values:
            return self.planned(op, values, seen, prefer, out)
        return keyed and _native.Plan(Term.call(self.direct, op, keyed, prefer, last(arguments)))

    def keyed(self, op: Op, values: Values, seen: Sequence[Seen]) -> Any:
        """`values` if they are prepared; else, if a random key is all that they lack, Terms that
        draw it; else None."""
        refs, size = [x.ref for x in seen], op.entry.dynamic_size
        unbound = iter(refs)
        try:
            named = bind(op, values, Leaves(lambda _: next(unbound), lambda number: number))
        except BaracudaError:
            return None
        refs = refs[: len(refs) - len([*unbound])]  # without out=
        if not refs or (size and size.is_open(named[size.parameter])):
            return None
        generators = [parameter.name for parameter in op.of_type("Generator")]
        if all((named[name] is not None) == op.is_stateful(named) for name in generators):
            return values
        if not op.is_stateful(named):
            return None
        beside = min(range(len(refs)), key=lambda i: refs[i].device == "cpu")
        key = Term.call(self.random_key, None, refs[beside].device, Term.slot(beside))
        return [key if name in generators else Term.argument(i) for i, name in enumerate(op.names)]

    def _resolve_listed(
        self, saved: Saved, op: Op, arguments: Values, described: Values
    ) -> _native.Plan:
        *values, prefer, out = arguments
        blueprint = self.blueprint(op, values, seen_in(described), prefer, out, saved)
        return self.native_plan(op, blueprint.builder, self.terms(blueprint.results))

    def planned(
        self, op: Op, values: Values, seen: Sequence[Seen], prefer: Any, out: Any
    ) -> _native.Plan:
        blueprint = self.blueprint(op, values, seen, prefer, out, False)
        return self.native_plan(op, blueprint.builder, self.returned(op, blueprint))

    def blueprint(
        self, op: Op, values: Values, seen: Sequence[Seen], prefer: Any, out: Any, saved: Saved
    ) -> Blueprint:
        def plan_with(prefer: Preference | None) -> Blueprint:
            unseen = iter(seen)
            if getattr(prefer, "autotune", False):  # each draft gives the Refs its own slots
                unseen = (x._replace(ref=Ref.copied(x.ref)) for x in seen)
            return Blueprint(op, values, lambda _: next(unseen), prefer, out, saved)

        with forks.held_off():
            return tuning.tuned(plan_with, prefer)

    def terms(self, results: Any) -> Any:
        """For slots and Views of them, in nested lists."""
        if type(results) is list:
            return [self.terms(result) for result in results]
        if isinstance(results, View):
            return Term.call(self.view, Term.slot(results.base), results)
        return results and Term.slot(results.slot)

    def returned(self, op: Op, blueprint: Blueprint) -> Any:
        """The public result, as Terms."""
        public = op.public(self.terms(blueprint.results))
        return Term.call(type(public), *public) if hasattr(public, "_fields") else public

    def native_plan(self, op: Op, p: Builder, returns: Any) -> _native.Plan:
        with forks.held_off():
            program = program_of(op, p)
        plan = _native.Plan(returns, program, ordinal_of(p.device), p.written)
        for ref in p.slots[p.given :]:
            if maker := self.maker(ref):
                plan.add_result(*maker)
            else:
                plan.add_tensor(ref.shape, ref.strides, ref.dtype.code)
        return plan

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
        offer = f"_made := _to[-1]({op.name!r}, ({values}), prefer, {out})"
        lines.append(f"if (_to := _inlined or _redirects) and ({offer}) is not NotImplemented:")
        lines.append("    return _made")
        if op.entry.collective:
            lines.append(f"if group is not None: return across_ranks(({values}), prefer, {out})")
        lines += self.body(op, values)
        if "inplace" in op.names and "out" in self.surface.keywords:
            lines.insert(0, f"if inplace: out = {op.dynamic[0]}")
        source = f"def {op.name}({signature.declaration(parameters, lambda _: '')}):\n"
        source += "".join(f"    {line}\n" for line in lines)
        filename = f"<{self.surface.module}.{op.name}>"
        linecache.cache[filename] = len(source), None, source.splitlines(True), filename
        scope = {**self.scope(op), "across_ranks": partial(self.across_ranks, op)}
        scope.update(_redirects=REDIRECTS, _inlined=INLINED)
        exec(compile(source, filename, "exec"), scope)
        function: Callable[..., Any] = scope[op.name]
        function.__module__, function.__doc__ = self.surface.module, docstring(op)
        function.__annotations__ = {p.name: self.surface.annotation(p) for p in parameters}
        return function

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
        results = self.front.results(op, self.front.prepared(op, values, prefer), prefer, saved)
        wrapped: list[Any] = map_leaves(self.wrap, results[: len(op.results)])
        return wrapped


@cache
def needs_preparing(op: Op) -> bool:
    return bool(op.entry.dynamic_size or op.of_type("Generator", "device"))


def seen_in(described: Values) -> list[Seen]:
    """The tensors of a call, from the native dispatcher's descriptions."""
    return [Seen(Ref.described(layout), *flags) for layout, *flags in described]


def last(arguments: Values) -> Term:
    return Term.argument(len(arguments) - 1)
