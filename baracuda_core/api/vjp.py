"""`vjp` of one op, for fronts with no autograd of their own. Each pass is one native run."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from baracuda_core import _native
from baracuda_core._native import Term
from baracuda_core.api import pullback
from baracuda_core.api.backward_pass import BackwardPass
from baracuda_core.api.dispatching import needs_preparing, seen_in
from baracuda_core.api.front import Front, Values
from baracuda_core.api.generator import Generator
from baracuda_core.api.pullback import Wanted
from baracuda_core.backends.ref import Ref
from baracuda_core.base import forks
from baracuda_core.base.nested import find_nested
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import View
from baracuda_core.catalog.op import Op
from baracuda_core.planning.blueprint import Blueprint
from baracuda_core.planning.flat import flatten, flatten_arguments
from baracuda_core.planning.gradients import Backward, Grads, missing_gradients
from baracuda_core.planning.namespace import Namespace


def vjp(front: Front, op: Op, values: Values, prefer: Preference | None, wrt: Wanted) -> Any:
    """The result, and its pullback."""
    if needs_preparing(op) and Generator in map(type, values):
        values = front.prepared(op, values, prefer)
    made = _dispatcher(front, op)(*values, (prefer, wrt), None)
    return pullback.vjp(front, op, values, prefer, wrt) if made is NotImplemented else made


@cache
def _dispatcher(front: Front, op: Op) -> Callable[..., Any]:
    return front.new_dispatcher(op, partial(_resolve, front, op))


def _resolve(front: Front, op: Op, arguments: Values, described: Values) -> _native.Plan | None:
    *values, (prefer, wrt), _ = arguments
    seen, flat = seen_in(described), flatten_arguments(op, values)
    if needs_preparing(op) and (keyed := front.keyed(op, values, seen)) is not values:
        return keyed and _native.Plan(Term.call(vjp, front, op, keyed, prefer, wrt))
    wanted = [
        on and x.ref.dtype.inexact for x, on in zip(seen, pullback.asked_for(op, values, wrt))
    ]
    if missing_gradients(op, flat, wanted.__getitem__) or len({x.ref.device for x in seen}) > 1:
        return None
    seen = [x._replace(wanted=on) for x, on in zip(seen, wanted)]
    saved = any(wanted) and op.saved_for(flat.owners, wanted)
    blueprint = front.blueprint(op, values, seen, prefer, None, saved)
    backward, results = _Pullback(front, blueprint), flatten(op.results, blueprint.results)
    every, owners = blueprint.inputs + results.tensors, flat.owners + results.owners
    with forks.held_off():
        kept = [
            front.terms(every[i])
            if owners[i] in op.entry.saved
            else _copy(front, blueprint, every[i])
            for i in backward.rule.keeps
        ]
    pull = Term.call(partial, _pull, *backward.state, (*kept,), prefer)
    return front.native_plan(op, blueprint.builder, (front.returned(op, blueprint), pull))


def _copy(front: Front, blueprint: Blueprint, kept: Ref | View) -> Any:
    """Any library may overwrite an argument or an output without a trace."""
    ref: Ref = blueprint.call.viewed(kept) if isinstance(kept, View) else kept
    copy = blueprint.snapshot(distinct := pullback.without_repeats(ref))
    if distinct is ref:
        return front.terms(copy)
    return front.terms(
        View(ref.shape, ref.dtype, copy.broadcast_to(ref.shape).strides, 0, copy.slot)
    )


class _Pullback(BackwardPass):
    """It takes a cotangent for each floating-point output, and gives zeros where it has nothing."""

    def __init__(self, front: Front, blueprint: Blueprint) -> None:
        super().__init__(front, blueprint)
        rule, first = self.rule, len(self.rule.wanted)
        self.outputs = [
            i
            for i, owner in enumerate(rule.results.owners, first)
            if owner in rule.op.entry.outputs and rule.specs[i].dtype.inexact
        ]
        self._varying = [rule.varying[i - first] for i in self.outputs]

    def gradients(self, ops: Namespace, rule: Backward, kept: Values, grads: Any) -> Grads:
        outputs = [rule.specs[i] for i in self.outputs]
        pullback.check_cotangents(rule.op.name, grads, outputs)
        grads = [g.to(x.dtype) if on else None for g, x, on in zip(grads, outputs, self._varying)]
        found = zip(super().gradients(ops, rule, kept, grads), self.sources.values())
        return [grad or ops.full(x.shape, 0, dtype=x.dtype, device=x.device) for grad, x in found]


def _pull(
    backward: _Pullback, ones: Any, numbers: Values, kept: Values, prefer: Any, /, *cotangents: Any
) -> Sequence[Any]:
    given = find_nested(pullback.is_cotangent, cotangents)
    found: Sequence[Any] = backward.dispatch(backward, ones, numbers, kept, given, prefer)
    return backward.call_by_call(numbers, kept, given, prefer) if found is NotImplemented else found
