"""The plan of an eager call, with all that autocast and autograd would do around it.

It is made once for each key. A warm call runs its plan, then hands the results to a node that only
holds them; the node's backward pass is one native run too.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from operator import getitem
from typing import Any

import torch
from torch.autograd import forward_ad

from baracuda_core import Preference, _native
from baracuda_core._native import Term
from baracuda_core.api.backward_pass import BackwardPass
from baracuda_core.api.front import Front, Values
from baracuda_core.base.spec import View
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import Leaves, constant
from baracuda_core.planning.blueprint import Blueprint, Seen
from baracuda_core.planning.flat import flatten, flatten_arguments
from baracuda_core.planning.gradients import advanced, missing_gradients, missing_in_written
from baracuda_core.planning.inference import Inferred
from baracuda_core.planning.namespace import leaves
from baracuda_torch import autocast, modes


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: tuple[Any, ...], *_: torch.Tensor) -> Any:
        ctx.state, ctx.prefer, ctx.to_save, outputs = made
        ctx.materialize_grads = False
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # as under compiled autograd
            return _uncompiled_backward(ctx, *grads)
        (backward, ones, numbers), kept = ctx.state, ctx.saved_tensors
        if ones in backward.identities:
            return None, *grads * len(backward.sources)
        found = NotImplemented
        if forward_ad._current_level < 0:
            settings = modes.settings(ctx.prefer)
            found = backward.dispatch(backward, ones, numbers, kept, grads, settings)
        if found is NotImplemented:
            found = backward.call_by_call(numbers, kept, grads, ctx.prefer)
        return None, *found


_uncompiled_backward = torch.compiler.disable(_Node.backward)


@cache
def _apply(op: Op) -> Callable[..., Any]:
    """A class for each op, so that profiles name it. The `apply` of its base in C++ skips what only
    torch.func needs."""
    node: Any = type(f"Baracuda{op.name.title().replace('_', '')}", (_Node,), {})
    apply: Callable[..., Any] = super(torch.autograd.Function, node).apply
    return apply


def plan(
    front: Front, op: Op, values: Values, seen: list[Seen], settings: Any, out: Any
) -> _native.Plan | None:
    """None leaves such calls to the general path."""
    prefer, wanted = front.preference(settings), [x.wanted for x in seen]
    if (out is not None and any(wanted)) or modes.lacks_determinism(op, prefer):
        return None
    if op.entry.view and out is None:
        if any(x.readonly for x in seen):  # a lazy conjugate, whose own strides were not seen
            return None
        refs = (x.ref for x in seen)
        if view := viewing(Inferred(op, values, Leaves(lambda _: next(refs), constant))):
            return _native.Plan(Term.call(view, Term.argument(0)))
    if out is None and autocast.is_on(op):
        values, dtypes = autocast.chosen(op, values, [x.ref for x in seen])
        seen = [x._replace(cast=dtype) for x, dtype in zip(seen, dtypes)]
    if not any(wanted):
        return front.planned(op, values, seen, prefer, out)
    flat = flatten_arguments(op, values)
    if missing_in_written(op, flat, wanted.__getitem__) or advanced(op, flat):
        return None
    if len({x.ref.device for x in seen}) > 1:
        return None
    blueprint = front.blueprint(op, values, seen, prefer, None, op.saved_for(flat.owners, wanted))
    outputs = zip(op.entry.outputs, blueprint.results)
    varying = any(x.dtype.inexact for n, xs in outputs for x in leaves(xs))
    if varying and missing_gradients(op, flat, wanted.__getitem__):
        return None
    returns = front.returned(op, blueprint)
    if op.differentiable and (node := _recording(front, blueprint, front.own_preference(settings))):
        returns = Term.call(getitem, (node, returns), 1)
    return front.native_plan(op, blueprint.builder, returns)


def _recording(front: Front, blueprint: Blueprint, prefer: Preference | None) -> Term | None:
    """Gives the results their history, in place."""
    call, backward = blueprint.call, BackwardPass(front, blueprint)
    rule, results = backward.rule, flatten(call.op.results, blueprint.results)
    every = [*(ref for _, ref in call.tensors), *results.tensors]
    casts = [i for i in backward.sources if every[i].slot != i and i in rule.keeps]
    varying = [
        i
        for i, (owner, varies) in enumerate(zip(results.owners, rule.varying), len(call.tensors))
        if varies and (owner in call.op.entry.outputs or i in rule.keeps)
    ]
    if not varying:
        return None
    backward.outputs = varying + casts
    kept, outputs = (
        (*front.terms([every[i] for i in at]),) for at in (rule.keeps, backward.outputs)
    )
    made = backward.state, prefer, kept, outputs if len(outputs) > 1 else outputs[0]
    return Term.call(_apply(call.op), made, *map(Term.slot, backward.sources))


def viewing(call: Inferred) -> Callable[[Any], Any] | None:
    """From the first argument to the result, if that is a view. It is PyTorch's own view op, so
    that autograd and the compiler know that the two share memory."""
    op, view = call.op, call.results[0]
    if not call.gives_views:
        return None
    several = op.parameters[0].variadic
    if isinstance(view, View) and view.is_all_of(call.tensors[0][1]) and not several:
        return lambda base: base
    function: Any = reduce(getattr, str(op.entry.reference).split(".")[1:], torch)
    given = [*op.parameters[1:]]
    while given and call.arguments[given[-1].name] is None:
        given.pop()
    args = [call.arguments[p.name] for p in given if not p.keyword_only]
    function = partial(
        function, **{p.name: call.arguments[p.name] for p in given if p.keyword_only}
    )
    return lambda base: function(*base) if several else function(base, *args)
