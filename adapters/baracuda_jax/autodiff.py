"""An op's tangents come from a linear primitive, whose transpose is its backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from baracuda_core.planning.gradients import Backward, missing_gradients, missing_in_written
from baracuda_jax.arrays import as_array, spec_of, varying_axes, varying_over
from baracuda_jax.call import Call
from baracuda_jax.missing_gradients import MISSING
from baracuda_jax.primitive import PRIMITIVE

TANGENTS: Any = Primitive("baracuda_tangents")
TANGENTS.multiple_results = True


@dataclass(frozen=True, eq=False, repr=False)
class _Linear:
    """Its operands are what the rule keeps, then the tangents of the arguments that it wants."""

    call: Call
    rule: Backward
    live: dict[int, Any]  # the flat results that get a tangent, and its type

    def __repr__(self) -> str:
        return repr(self.call)


def _zero(array: Any) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _conjugated(array: Any) -> Any:
    """JAX's cotangents are the conjugates of PyTorch's, which the formulas follow."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def _refused(types: dict[int, Any], tangents: Sequence[Any], missing: dict[int, str]) -> Any:
    """A tangent of each type, whose use raises for the first argument that is `missing`."""
    first, message = next(iter(missing.items()))
    made = MISSING.bind(tangents[first], message=message, types=(*types.values(),)) if types else ()
    return dict(zip(types, made))


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[Any, Any]:
    arrays = [*map(as_array, arrays)]
    op, arguments = call.op, call.arguments(arrays)
    asked = [type(t) is not ad.Zero and spec_of(x).dtype.inexact for t, x in zip(tangents, arrays)]
    whole = replace(call, saved=call.saved or op.saved_for(arguments.owners, asked))
    made, results = PRIMITIVE.bind(*arrays, call=whole), whole.layout(arrays).results
    every = [*arrays, *made[: len(results.owners)]]
    specs = [*map(spec_of, every)]
    rule = Backward(op, arguments, results, specs, asked)
    hidden = [i for i, o in enumerate(results.owners) if o in op.entry.saved and not call.saved]
    live = {i: _zero(made[i]).aval for i, on in enumerate(rule.varying) if on and i not in hidden}
    found = {}
    if missing := missing_gradients(op, arguments, asked.__getitem__):
        found = _refused(live, tangents, missing)
    elif live and rule.needs:
        moving = [tangent for tangent, wanted in zip(tangents, rule.wanted) if wanted]
        operands = *(every[i] for i in rule.keeps), *moving
        found = dict(zip(live, TANGENTS.bind(*operands, linear=_Linear(call, rule, live))))
    if missing := missing_in_written(op, arguments, asked.__getitem__):
        written = [
            i for i in range(len(results.owners), len(made)) if spec_of(made[i]).dtype.inexact
        ]
        found |= _refused({i: _zero(made[i]).aval for i in written}, tangents, missing)
    shown = [i for i in range(len(made)) if i not in hidden]
    return [made[i] for i in shown], [found[i] if i in found else _zero(made[i]) for i in shown]


def _transposed(cotangents: Sequence[Any], *operands: Any, linear: _Linear) -> list[Any]:
    rule, ops = linear.rule, linear.call.front.namespace(linear.call.prefer)
    kept, tangents = operands[: len(rule.keeps)], operands[len(rule.keeps) :]
    arriving = {
        i: ops.wrap(_conjugated(as_array(cotangent)))
        for i, cotangent in zip(linear.live, cotangents)
        if type(cotangent) is not ad.Zero
    }
    if not arriving:
        return [None] * len(operands)
    grads = rule(ops, kept, [arriving.get(i) for i in range(len(rule.results.owners))])
    wanted = [grad for grad, is_wanted in zip(grads, rule.wanted) if is_wanted]
    return [None] * len(kept) + [
        varying_over(varying_axes([tangent.aval]), _conjugated(grad.data))
        if grad and isinstance(tangent, ad.UndefinedPrimal)
        else None
        for grad, tangent in zip(wanted, tangents)
    ]


def _tangents(*operands: Any, linear: _Linear) -> list[Any]:
    rule, ops = linear.rule, linear.call.front.namespace(linear.call.prefer)
    operands = (*map(as_array, operands),)
    kept, moving = operands[: len(rule.keeps)], map(ops.wrap, operands[len(rule.keeps) :])
    tangents = [next(moving) if wanted else None for wanted in rule.wanted]
    found = rule.tangents(ops, kept, tangents, [i in linear.live for i in range(len(rule.varying))])
    return [
        varying_over(varying_axes([aval]), tangent.data)
        if (tangent := found[i])
        else ad.zeros_like_aval(aval)
        for i, aval in linear.live.items()
    ]


def _tangents_jvp(operands: Sequence[Any], tangents: Sequence[Any], *, linear: _Linear) -> Any:
    moving = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}

    def of_moving(new: dict[int, Any]) -> list[Any]:
        return _tangents(*(new.get(i, old) for i, old in enumerate(operands)), linear=linear)

    return jax.jvp(of_moving, [{i: operands[i] for i in moving}], [moving])


def _tangents_mapped(operands: Sequence[Any], axes: Sequence[Any], *, linear: _Linear) -> Any:
    made = jax.vmap(partial(_tangents, linear=linear), tuple(axes))(*operands)
    return made, [0] * len(made)


ad.primitive_jvps[PRIMITIVE] = _jvp
TANGENTS.def_impl(_tangents)
TANGENTS.def_abstract_eval(lambda *_, linear: [*linear.live.values()])
ad.primitive_jvps[TANGENTS] = _tangents_jvp
ad.primitive_transposes[TANGENTS] = _transposed
batching.primitive_batchers[TANGENTS] = _tangents_mapped
mlir.register_lowering(TANGENTS, mlir.lower_fun(_tangents, multiple_results=True))
