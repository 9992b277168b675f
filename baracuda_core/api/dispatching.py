"""A front's native dispatchers, and the plans that it makes for them on a cache miss."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from baracuda_core import _native
from baracuda_core._native import Term
from baracuda_core.api import tuning
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import forks
from baracuda_core.base.errors import BaracudaError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec, View, ordinal_of
from baracuda_core.catalog import signature
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import Leaves
from baracuda_core.planning.blueprint import Blueprint, Seen, program_of
from baracuda_core.planning.inference import bind

Values = Sequence[Any]
# make(*arguments); the last arguments go by `keywords`.
Maker = tuple[Callable[..., Any], tuple[Any, ...], tuple[str, ...]]


class Dispatching:
    framework: _native.Framework | None = None

    def __init__(self) -> None:
        self._dispatchers: dict[tuple[Op, Saved | None], Callable[..., Any]] = {}

    def maker(self, spec: Spec) -> Maker | None:
        """How to allocate a result. None asks for a bc.Tensor."""
        raise NotImplementedError

    def view(self, base: Any, view: View) -> Any:
        raise NotImplementedError

    def random_key(self, generator: Any, device: str, beside: Any) -> Any:
        """Four fresh 32-bit words on `device`. `beside` is one of the call's tensors, or None."""
        raise NotImplementedError

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        """The general path, which any call may take."""
        raise NotImplementedError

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

    def own_preference(self, given: Any) -> Any:
        """The caller's. A front may give its dispatchers its framework's modes along with that."""
        return given

    def preference(self, given: Any) -> Preference:
        """The one to plan with."""
        return Preference() if given is None else given

    def resolve(self, op: Op, arguments: Values, described: Values) -> _native.Plan | None:
        """Called by the native dispatcher on a cache miss."""
        *values, given, out = arguments
        seen = seen_in(described)
        if not needs_preparing(op) or (keyed := self.keyed(op, values, seen)) is values:
            return self.eager_plan(op, values, seen, given, out)
        rest = self.own_preference(given), Term.argument(len(arguments) - 1)
        return keyed and _native.Plan(Term.call(self.direct, op, keyed, *rest))

    def eager_plan(
        self, op: Op, values: Values, seen: list[Seen], given: Any, out: Any
    ) -> _native.Plan | None:
        return self.planned(op, values, seen, given, out)

    def keyed(self, op: Op, values: Values, seen: Sequence[Seen]) -> Any:
        """`values` if they are prepared; else, if a random key is all that they lack, Terms that
        draw it; else None."""
        refs = [x.ref for x in seen]
        unbound = iter(refs)
        try:
            named = bind(op, values, Leaves(lambda _: next(unbound), lambda number: number))
        except BaracudaError:
            return None
        refs = refs[: len(refs) - len([*unbound])]  # without out=
        if not refs or op.is_unsized(named) or misplaced(op, named):
            return None
        if op.has_keys(named):
            return values
        if not op.is_stateful(named):
            return None
        generators = [parameter.name for parameter in op.of_type("Generator")]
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


@cache
def needs_preparing(op: Op) -> bool:
    return bool(op.entry.dynamic_size or op.of_type("Generator", "device"))


def misplaced(op: Op, arguments: dict[str, Any]) -> list[str]:
    """The tensors that only lend their layout, and are not on the device that is asked for."""
    names = op.entry.layout_only
    return [name for name in names if arguments["device"] not in (None, arguments[name].device)]


def seen_in(described: Values) -> list[Seen]:
    """The tensors of a call, from the native dispatcher's descriptions."""
    return [Seen(Ref.described(layout), *flags) for layout, *flags in described]
