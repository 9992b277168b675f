"""The backward pass of all the calls that share a plan. Once warm, it is one native run."""

from collections.abc import Sequence
from functools import cache, partial
from operator import eq
from typing import Any

from baracuda_core import _native
from baracuda_core._native import Term
from baracuda_core.api.dispatching import seen_in
from baracuda_core.api.front import Front, Values
from baracuda_core.backends.protocol import Refused
from baracuda_core.base import forks
from baracuda_core.base.errors import BaracudaError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import RUNTIME, STATIC
from baracuda_core.planning.blueprint import Blueprint
from baracuda_core.planning.deferred import Deferred
from baracuda_core.planning.flat import flatten, flatten_arguments
from baracuda_core.planning.gradients import Backward, Grads
from baracuda_core.planning.namespace import Namespace, leaves

_PARAMETERS = {
    "backward": STATIC,
    "ones": STATIC,
    "numbers": RUNTIME,
    "saved tensor": RUNTIME,
    "cotangent": RUNTIME,
    "prefer": STATIC,
}


class BackwardPass:
    """Positions count the flat arguments as the op reads them, then its flat results.

    `dispatch(*state, kept, cotangents, prefer)` gives the gradients of the arguments that were
    wanted, from those at the positions `outputs`, or else NotImplemented.
    """

    outputs: Sequence[int]

    def __init__(self, front: Front, blueprint: Blueprint) -> None:
        op, named = blueprint.call.op, blueprint.call.arguments
        arguments = flatten_arguments(op, [*named.values()])
        results = flatten(op.results, blueprint.results)
        specs = [*map(Spec.copied, arguments.tensors + results.tensors)]
        self.rule = Backward(op, arguments, results, specs, blueprint.wanted)
        inputs = zip(blueprint.inputs, blueprint.wanted)
        self.sources = {ref.slot: Spec.copied(ref) for ref, wanted in inputs if wanted}
        self.front, self.dispatch = front, _dispatcher(front, op)
        # The `ones` with which every gradient is the one cotangent itself: nothing need run.
        self.identities: set[tuple[bool, ...]] = set()
        self._numbers = [x for x in leaves(arguments.template) if isinstance(x, Number)]
        # A factor that is 1 by default, and is 1, is compiled in: add's pass then runs no kernel.
        factors = (named[p.name] for p in op.of_type("Scalar") if p.default == "1")
        self._factors: list[Any] = [
            x.index for x in factors if type(x) is Number and x.dtype.kind == "int"
        ]

    @property
    def state(self) -> tuple[Any, ...]:
        """What a call leaves for its backward pass, besides the tensors, as Terms."""
        ones = tuple(Term.call(eq, Term.number(index), 1) for index in self._factors)
        return self, ones, tuple(map(Term.number, range(len(self._numbers))))

    def gradients(self, ops: Namespace, rule: Backward, kept: Values, grads: Grads) -> Grads:
        arriving, count = dict(zip(self.outputs, grads)), len(rule.wanted)
        found = rule(ops, kept, [*map(arriving.get, range(count, len(rule.specs)))])
        totals = []
        for i, source in self.sources.items():
            # A second derivative reaches an argument's cast too, if the first pass read it.
            shares = [*filter(None, (found[i], arriving.get(i)))]
            totals.append(sum(shares[1:], shares[0]).to(source.dtype) if shares else None)
        return totals

    def call_by_call(
        self, numbers: Values, kept: Values, cotangents: Values, prefer: Preference | None
    ) -> tuple[Any, ...]:
        """The general path, whose calls can be traced and differentiated in turn."""
        ops = self.front.namespace(prefer)
        grads = [None if x is None else ops.wrap(x) for x in cotangents]
        found = self.gradients(ops, self.rule.with_numbers(numbers), kept, grads)
        return tuple(grad and grad.data for grad in found)

    def resolve(self, arguments: Values, described: Values) -> _native.Plan | None:
        _, ones, _, kept, cotangents, prefer = arguments
        known = {index: 1 for index, is_one in zip(self._factors, ones) if is_one}
        rule = self.rule.with_numbers([known.get(x.index, x) for x in self._numbers])
        with forks.held_off():
            try:
                ops = Deferred(rule.op.name, seen_in(described), self.front.preference(prefer))
                given = iter(ops.operands)
                held = [next(given).data for _ in kept]
                grads: list[Value | None] = [None if x is None else next(given) for x in cotangents]
                found = ops.plan(partial(self.gradients, ops, rule, held, grads))
            except (BaracudaError, Refused):
                return None  # the general path serves it, or raises
            if len(grads) == 1 and grads[0] and all(ref is grads[0].data for ref in found):
                self.identities.add(ones)
            return self.front.native_plan(rule.op, ops.builder, (*self.front.terms(found),))


def _resolve(arguments: Values, described: Values) -> _native.Plan | None:
    backward: BackwardPass = arguments[0]
    return backward.resolve(arguments, described)


@cache
def _dispatcher(front: Front, op: Op) -> Any:
    names, keyings = [*_PARAMETERS], [*_PARAMETERS.values()]
    made = _native.Dispatcher(op.name, names, keyings, [], _resolve, front.framework, False)
    return made.builtin()
